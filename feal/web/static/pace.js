// The page does one thing at a time, and takes an answer only for what a person has had time to see.

import { $ } from "./dom.js";

const GLANCE = 300; // Milliseconds. A press that comes sooner was meant for the screen before.
let busy = false;
let seenAt = 0;
let glance;

export function complain(text) {
  $("problem").textContent = text ?? "";
  $("problem").hidden = !text;
}

// Does work that changes the screen, unless other such work is under way.
export async function act(work) {
  if (busy) return;
  clearTimeout(glance);
  document.body.ariaBusy = busy = true;
  try {
    complain();
    await work();
  } catch (error) {
    complain(error.message);
  }
  await new Promise(requestAnimationFrame);
  busy = false;
  seenAt = performance.now() + GLANCE;
  glance = setTimeout(() => document.body.setAttribute("aria-busy", "false"), GLANCE);
}

export const isBusy = () => busy;

// A changed field is never dropped as a press is, since it would go on showing what does not hold.
export const whenIdle = (work) => (busy ? requestAnimationFrame(() => whenIdle(work)) : work());

// An event is judged by when it was made, since it may have waited while the page was at work.
export const isTimely = (event) => !busy && event.timeStamp >= seenAt;

// The second click of a double click is no decision of its own, however late it comes.
export const isDeliberate = (event) => isTimely(event) && event.detail <= 1;
