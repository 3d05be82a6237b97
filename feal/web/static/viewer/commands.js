// What can be done to a view, and by which keys. Each part of a view gives the functions for those that it knows.

import { element } from "../dom.js";

export const COMMANDS = {
  zoomIn: { keys: ["+", "="], does: "Zoom in" },
  zoomOut: { keys: ["-"], does: "Zoom out" },
  fit: { keys: ["f"], does: "Fit the whole sample" },
  pan: {
    keys: ["shift+arrowleft", "shift+arrowright", "shift+arrowup", "shift+arrowdown"],
    does: "Move the view",
  },
  slice: { keys: ["arrowup", "arrowdown"], does: "Next or previous slice" },
  preset: { keys: ["w"], does: "Next window" },
  channel: { keys: ["c"], does: "Next channel" },
  brush: { keys: ["b"], does: "Drag to paint" },
  fill: { keys: ["g"], does: "Click to fill an enclosed area" },
  move: { keys: ["m"], does: "Drag to move the view" },
  size: { keys: ["[", "]"], does: "Smaller or larger brush" },
  undo: { keys: ["z"], does: "Undo" },
  redo: { keys: ["shift+z"], does: "Redo" },
  hide: { keys: ["h"], does: "Hide or show the mask" },
  play: { keys: [" "], does: "Play or pause" },
};

// A held key repeats only these.
const REPEATING = ["zoomIn", "zoomOut", "pan", "slice", "size"];

export const STEPS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

// Runs the action for a key, unless the view is `busy`, and tells whether the key has one.
export function obey(event, actions, busy) {
  const key = event.key.toLowerCase();
  const isTyped = event.getModifierState("AltGraph") || (event.altKey && "[]".includes(key));
  if (!isTyped && (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z"))) return false;
  if (key === " " && event.target.matches("button")) return false;
  const named = (text) => Object.keys(actions).find((name) => COMMANDS[name]?.keys.includes(text));
  const name = (event.shiftKey && named(`shift+${key}`)) || named(key);
  if (name && !busy && (!event.repeat || REPEATING.includes(name))) actions[name](key);
  return Boolean(name);
}

// A button that shows the key of its command, if that is a letter.
export function button(name, label, onclick) {
  const [key] = COMMANDS[name]?.keys ?? [];
  const made = element(
    "button",
    { type: "button", title: COMMANDS[name]?.does ?? "", onclick: () => onclick() },
    label,
  );
  if (/^[a-z]$/.test(key)) made.append(" ", element("kbd", {}, key.toUpperCase()));
  made.dataset.command = name;
  return made;
}

export const group = (...children) => element("span", { className: "group" }, ...children);

export function zoomButtons({ zoomOut, fit, zoomIn }) {
  const [smaller, larger] = [button("zoomOut", "−", zoomOut), button("zoomIn", "+", zoomIn)];
  [smaller.ariaLabel, larger.ariaLabel] = [smaller.title, larger.title];
  return group(smaller, button("fit", "Fit", fit), larger);
}
