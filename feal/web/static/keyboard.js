// The page's keys. None of them acts while it is held, with a modifier, or in a field.

import { classOfKey } from "./classes.js";
import { showKeys } from "./dialogs.js";
import { $ } from "./dom.js";
import { leaveSample } from "./list.js";
import { isBusy } from "./pace.js";
import { move } from "./queue.js";
import * as sample from "./sample.js";
import { place } from "./screens.js";

const FIELDS = "select, dialog, dialog *, input:not([type=checkbox], [type=range])";
const CONTROLS = "button, input, summary, a";

// On the screen between queues, a key stands for a button, if that is there.
const orAtRest = (id, work) => (event) => (place.screen === "resting" ? $(id)?.onclick(event) : work(event));
const BINDINGS = [
  { keys: ["enter"], does: "Save, or go on", work: orAtRest("onward", sample.save) },
  { keys: ["s"], does: "Skip a sample that cannot be labelled", work: sample.skip },
  { keys: ["arrowleft"], does: "Go back", work: orAtRest("return", () => move("back")) },
  { keys: ["arrowright"], does: "Leave a sample for later", work: () => move("forward") },
  { keys: ["/"], does: "Find one of many classes", work: () => $("filter").focus() },
  { keys: ["l"], does: "List the answers", work: () => $("to-list").click() },
  { keys: ["escape"], does: "Return to that list", work: leaveSample },
  { keys: ["?"], does: "Show these keys", work: help },
];

export function help() {
  showKeys([
    { keys: ["1", "2", "…"], does: "Choose a class" },
    ...BINDINGS,
    ...(sample.current ? sample.viewKeys() : []),
  ]);
}

// Some keyboards need Shift for digits and signs.
function isPlain({ key, altKey, ctrlKey, metaKey, shiftKey, repeat }) {
  return !(altKey || ctrlKey || metaKey || repeat || (shiftKey && !/^[\d/?]$/.test(key)));
}

function isForTheFocus({ target, key }) {
  const presses = target.matches(CONTROLS) && (key === "Enter" || key === " ");
  return target.matches(FIELDS) || presses || (target.matches("[type=range]") && key.startsWith("Arrow"));
}

document.addEventListener("keydown", (event) => {
  // A held Enter would press the focused button again for each sample.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (!event.key || isForTheFocus(event) || isBusy()) return;
  if (sample.current?.view?.key(event)) return event.preventDefault();
  const key = event.key.toLowerCase();
  const index = sample.current ? classOfKey(key) : -1;
  const work =
    index < 0 ? BINDINGS.find(({ keys }) => keys.includes(key))?.work : () => sample.choose(index, event);
  if (!work || !isPlain(event)) return;
  event.preventDefault();
  work(event);
});
document.addEventListener("keyup", (event) => sample.current?.view?.keyup?.(event));

// What was clicked or chosen gives the keys back to the page. What was reached by Tab keeps them.
const release = () => document.activeElement.blur();
const releaseUnlessField = () => document.activeElement.matches(FIELDS) || release();
document.addEventListener("click", (event) => event.detail && setTimeout(releaseUnlessField));
document.addEventListener("change", (event) => event.target.matches("select") && release());
$("view").addEventListener(
  "pointerdown",
  (event) => event.target.closest("label, input, select") || release(),
  true,
);
document.addEventListener("close", release, true);
