// Unsaved work is sent to the server as a draft after each edit, so that it outlasts the tab and the server.

import { post } from "./api.js";

let waiting = null;
let sending = Promise.resolve();

async function send() {
  const draft = waiting;
  if (!draft) return;
  await post(draft.path, { body: draft.content() });
  if (waiting === draft) waiting = null;
}

// Drafts go one at a time, and only the newest of those that wait. One that failed is tried again.
export function flush() {
  sending = sending.catch(() => {}).then(send);
  return sending;
}

export function keep(path, content) {
  waiting = { path, content };
  return flush();
}

// An answer replaces its draft, which must therefore not arrive after it.
export async function replaceBy(request) {
  await flush().catch(() => {});
  const reply = await request();
  waiting = null;
  return reply;
}

export const isWaiting = () => waiting !== null;

window.addEventListener("beforeunload", (event) => isWaiting() && event.preventDefault());
