// The list of answers, from which any of them can be corrected.

import { atSample, atSite, call, session } from "./api.js";
import { $, counted, element } from "./dom.js";
import { flush } from "./drafts.js";
import { authorOf, wording } from "./givens.js";
import { act, whenIdle } from "./pace.js";
import { browse } from "./queue.js";
import * as sample from "./sample.js";
import { display, place, refreshCounts } from "./screens.js";

const NOTHING = {
  mine: "Your answers will be listed here.",
  skipped: "No sample has been skipped.",
  settled: "No sample has a label yet.",
};
let which = "mine";
let items = [];

// Gives at least `length` items, where there are so many.
async function load(length, found = []) {
  const query = {
    which,
    offset: found.length,
    label: (which !== "skipped" && $("class-filter").value) || undefined,
  };
  const page = await call(atSite("answers"), { query });
  const all = [...found, ...page.items];
  return page.items.length && all.length < Math.min(length, page.total)
    ? load(length, all)
    : { items: all, total: page.total };
}

function card(item, at) {
  const given = which === "settled" ? item.settled : item.mine;
  const flags = [
    item.has_draft && "unsaved edits",
    item.state === "disputed" && "disputed",
    item.reviewed && "reviewed",
    which === "settled" && given && authorOf(given),
  ];
  const button = element(
    "button",
    { onclick: () => act(() => browse(items, at, which === "settled", showList)) },
    element("img", { src: `${atSample(item.ticket)}/thumbnail`, alt: "", loading: "lazy" }),
    element("strong", {}, given && which !== "skipped" ? wording(given) : "skipped"),
    element("small", { className: "id", title: item.id }, item.id),
    element("small", { className: "flags" }, flags.filter(Boolean).join(" · ")),
  );
  button.classList.toggle("wanting", item.has_draft || item.state === "disputed");
  return element("li", {}, button);
}

function offerClasses() {
  const { classes, unknown, control } = session.overview;
  const names = [...classes, ...(control === "choices" ? ["none"] : []), ...(unknown ? [unknown] : [])];
  const filter = $("class-filter");
  const chosen = filter.value;
  filter.replaceChildren(
    new Option("All classes", ""),
    ...names.map((name) => new Option(name, name, false, name === chosen)),
  );
  filter.hidden = control === "brush" || which === "skipped";
}

async function fill(length, found) {
  const listing = await load(length, found);
  items = listing.items;
  for (const button of $("which").children) button.ariaPressed = button.value === which;
  $("cards").replaceChildren(...items.map(card));
  $("total").textContent = counted(listing.total, "sample");
  $("nothing").textContent =
    $("class-filter").value && which !== "skipped" ? "No answer has this class." : NOTHING[which];
  [$("nothing").hidden, $("more").hidden] = [items.length > 0, items.length >= listing.total];
}

// Coming back from the sample `ticket`, the list is as long as it was, and shows that sample.
export async function showList(ticket) {
  await flush();
  await refreshCounts();
  offerClasses();
  await fill(ticket ? items.length : 1);
  sample.close();
  display("list", "list");
  const at = items.findIndex((item) => item.ticket === ticket);
  if (at < 0) $("list").scrollTo(0, 0);
  else $("cards").children[at].scrollIntoView({ block: "nearest" });
}

export function showWhich(chosen) {
  which = chosen;
  return showList();
}

export const leaveSample = () =>
  place.tab === "list" && sample.current && act(() => showList(sample.current.item.ticket));

for (const button of $("which").children) button.onclick = () => act(() => showWhich(button.value));
$("class-filter").onchange = () => whenIdle(() => act(showList));
$("more").onclick = () => act(() => fill(items.length + 1, items));
