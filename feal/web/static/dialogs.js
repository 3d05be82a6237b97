// Questions to the reader, and the list of keys.

import { $, element } from "./dom.js";

const KEY_NAMES = {
  arrowleft: "←",
  arrowright: "→",
  arrowup: "↑",
  arrowdown: "↓",
  " ": "Space",
  escape: "Esc",
};

const nameOf = (key) => KEY_NAMES[key] ?? key[0].toUpperCase() + key.slice(1);

function closing(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }),
  );
}

// Asks before work is given up. Enter, Escape and the rest of a double click all keep it.
export async function agrees(question, action) {
  $("question-text").textContent = question;
  $("agree").textContent = action;
  $("agree").onclick = (event) => event.detail <= 1 && $("question").close("yes");
  $("keep").onclick = (event) => event.detail <= 1 && $("question").close();
  $("question").onmousedown = (event) => event.preventDefault(); // A click beside the buttons keeps the focus.
  return (await closing($("question"))) === "yes";
}

export async function askName() {
  while (!$("newcomer").value.trim()) await closing($("welcome"));
  return $("newcomer").value.trim();
}

export function showKeys(bindings) {
  const cap = (key) =>
    element(
      "kbd",
      {},
      key
        .split(/(?<=shift)\+/)
        .map(nameOf)
        .join(" "),
    );
  const rows = bindings.map(({ keys, does }) =>
    element("div", {}, element("dt", {}, ...keys.map(cap)), element("dd", {}, does)),
  );
  $("keys").replaceChildren(...rows);
  $("help").showModal();
}
