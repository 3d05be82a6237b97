// The panel beside a sample says what is saved of it, what is not, and what Enter would save.

import * as classes from "./classes.js";
import { $, counted } from "./dom.js";
import { isWaiting } from "./drafts.js";
import { authorOf, wording } from "./givens.js";

const isSkip = (given) => Boolean(given) && given.label === null && !given.has_mask;

function remarks({ item, view, saved, settles, start }) {
  const { guess, outline } = view?.preview ?? {};
  const mayGuess = !item.readings.length && (!saved || isSkip(saved));
  return [
    item.readings.length > 0 && "Readers disagree. Your answer settles it.",
    item.state === "disputed" && !settles && "Another reader disagrees. This changes only your own answer.",
    settles && item.settled && `${authorOf(item.settled)}'s answer stands. Yours would replace it.`,
    isSkip(saved) && "It was skipped. An answer takes that back.",
    !saved && item.state === "skipped" && "Another reader skipped it.",
    item.held_by && item.state === "open" && `${item.held_by} is looking at it too.`,
    mayGuess && guess && `The model guesses ${wording({ label: guess })}.`,
    mayGuess && outline && !item.has_draft && !start && "The mask starts from the model's guess.",
  ];
}

// Gives a kind, for the colour, and its words.
function standing({ view, saved, edited, start, marks, control }) {
  if (edited) return ["unsaved", isWaiting() ? "Not saved" : "Not saved · draft kept"];
  if (start && start.sequence !== saved?.sequence)
    return ["unsaved", `${authorOf(start)}'s mask · not saved`];
  if (saved && !isSkip(saved)) return ["saved", control === "choice" ? `Saved: ${saved.label}` : "Saved"];
  const isSuggested = view?.preview.outline || (control === "choices" && marks.some(Boolean));
  if (isSuggested) return ["unsaved", "Suggested · not saved"];
  return saved ? ["skipped", "Skipped"] : [];
}

function look({ control, marks, saved, view, item }, paint) {
  if (control === "brush") return (index) => [index === paint, index ? "" : "erases"];
  if (control === "choices") return (index) => classes.lookOf(marks[index]);
  const guess = saved || item.readings.length ? null : view?.preview.guess;
  return (_, name) => [name === saved?.label, name === guess ? "guess" : ""];
}

export function showPanel(current, paint) {
  const { view, control, marks, isEmpty, edited } = current;
  const [kind, words] = standing(current);
  Object.assign($("state"), { className: kind ?? "", textContent: words ?? "", hidden: !kind });
  $("note").textContent = remarks(current).filter(Boolean).join(" ");
  $("note").hidden = !$("note").textContent;
  classes.refresh(look(current, paint));
  $("classes").inert = !view;
  $("saving").hidden = control === "choice" || !view;
  $("discard").disabled = !edited;
  // The count tells of marked labels that are scrolled out of sight.
  const marked = marks.filter(Boolean).length;
  if (control === "brush") $("save-text").textContent = isEmpty ? "Save as empty" : "Save the mask";
  else $("save-text").textContent = marked ? `Save ${counted(marked, "label")}` : "None of these";
}
