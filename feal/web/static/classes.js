// The buttons of the classes. One of them answers, marks one label of several, or chooses a brush.

import { $, element } from "./dom.js";
import { isTimely } from "./pace.js";
import { colour } from "./viewer/view.js";

const LETTERS = [..."qwertyuiopadfghjkzxcvbnm"]; // S and L are the page's own.
const MANY = 12;
const [ABSENT, PRESENT, UNSURE] = [0, 1, 2];
let keys = [];
let built;

// `choose(index, event)` gets each press. `taken` are the keys that the sample's view has.
export function offer({ classes, unknown, control }, taken, choose) {
  const draws = control === "brush";
  const names = unknown ? [...classes, unknown] : classes;
  keys = [...(draws ? "0" : ""), ..."123456789", ...LETTERS.filter((key) => !taken.includes(key))].slice(
    0,
    names.length,
  );
  $("filter").hidden = names.length < MANY;
  $("filter").value = "";
  // The buttons stay from sample to sample, so that the focus does too.
  const wanted = JSON.stringify([names, keys]);
  if (built !== wanted)
    $("classes").replaceChildren(...names.map((name, index) => button(name, index, draws)));
  built = wanted;
  for (const [index, each] of buttons().entries()) each.onclick = (event) => choose(index, event);
  $("filter").onkeydown = (event) => {
    const first = buttons().findIndex((each) => !each.hidden);
    const picks =
      event.key === "Enter" && $("filter").value && first >= 0 && !event.repeat && isTimely(event);
    if (!picks && event.key !== "Escape") return;
    $("filter").value = "";
    $("filter").blur();
    narrow();
    if (picks) choose(first, event);
  };
  narrow();
}

function button(name, index, draws) {
  const key = keys[index] ? [element("kbd", {}, keys[index].toUpperCase())] : [];
  const tag = element("span", { className: draws && index ? "swatch" : "tag" });
  if (draws && index) tag.style.background = `rgb(${colour(index)})`;
  return element("button", { value: name }, ...key, element("span", { className: "class" }, name), tag);
}

const buttons = () => [...$("classes").children];
export const classOfKey = (key) => keys.indexOf(key);

function narrow() {
  const typed = $("filter").value.toLowerCase();
  for (const each of buttons()) each.hidden = !each.value.toLowerCase().includes(typed);
}

// `look(index, name)` gives whether a button is pressed, and a word to show on it.
export function refresh(look) {
  for (const [index, each] of buttons().entries()) {
    const [pressed, word] = look(index, each.value);
    each.ariaPressed = pressed;
    each.lastElementChild.textContent = word ?? "";
  }
}

// Of several labels, each is absent, present or not sure. They are written as in "a|b?", or "none".
export function marksOf(label, classes) {
  const said = label?.split("|") ?? [];
  return classes.map((name) => (said.includes(name) ? PRESENT : said.includes(`${name}?`) ? UNSURE : ABSENT));
}

export const labelOf = (marks, classes) =>
  classes.flatMap((name, index) => [[], name, `${name}?`][marks[index]]).join("|") || "none";
export const nextMark = (mark) => (mark + 1) % 3;
export const lookOf = (mark) => [[false], [true, "present"], ["mixed", "not sure"]][mark] ?? [false];

$("filter").oninput = narrow;
