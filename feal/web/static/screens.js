// The header, and which of the screens below it is shown.

import { atSite, call, session } from "./api.js";
import { $ } from "./dom.js";

const TABS = ["label", "second", "review", "list", "study"];
export const place = { screen: null, tab: null };

export function display(screen, tab) {
  Object.assign(place, { screen, tab });
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== screen;
  for (const name of TABS) $(`to-${name}`).ariaCurrent = name === tab ? "page" : null;
}

export function showCounts(overview) {
  session.overview = overview;
  const { open, second, disputed, batch, changed } = overview.counts;
  for (const [tab, count] of Object.entries({ label: open, second, review: disputed })) {
    $(`to-${tab}`).lastElementChild.textContent = count || "";
    $(`to-${tab}`).hidden = !count && tab !== "label" && tab !== place.tab;
  }
  // Once the queue is empty, new labels wait for a fit, which is offered under Study.
  $("to-study").lastElementChild.textContent = changed && !open ? `${changed} new` : "";
  const all = Math.max(batch, open);
  Object.assign($("progress"), { max: all || 1, value: all - open });
  $("count").textContent = `${all - open} of ${all} done`;
}

export const refreshCounts = async () => showCounts(await call(atSite("queue")));
