// Which sample comes next: from the queue, from those just seen, or from a list of answers.

import { atSite, call, post, session } from "./api.js";
import { $ } from "./dom.js";
import { flush } from "./drafts.js";
import { act } from "./pace.js";
import * as sample from "./sample.js";
import { display, place, refreshCounts } from "./screens.js";

// What Back and the right arrow do for the sample that is shown.
let moves = {};

function show(item, tab, options, { back, forward, forwardText = "Next" }) {
  const reveal = () => {
    display("labelling", tab);
    moves = { back, forward };
    [$("back").disabled, $("later-text").textContent] = [!back, forwardText];
    $("progress").parentElement.hidden = tab !== "label";
  };
  return sample.open(item.ticket, { ...options, reveal });
}

export function move(direction) {
  if (place.screen === "labelling" && moves[direction] && !sample.current?.view?.drawing)
    act(moves[direction]);
}

// Works through one of the server's queues: "label", "second" or "review". `rest({ heldBy, back })` follows
// when nothing is left, or only what others hold, unless the reader has asked for that `anyway`.
export async function work(mode, rest, anyway = false) {
  const judges = mode === "review";
  const trail = mode === "label" ? (await call(atSite("answers"))).items.reverse() : [];
  const visitTo = (at) => trail[at] && (() => revisit(at));

  async function advance(after) {
    await flush();
    // A mask takes minutes, so no second one is kept from the other readers.
    const count = session.overview.control === "brush" ? 1 : 2;
    const [[item, next]] = await Promise.all([
      post(atSite("next"), { query: { mode, after, count } }),
      refreshCounts(),
    ]);
    if (!item || (item.held_by && !anyway))
      return rest({ mode, heldBy: item?.held_by, back: visitTo(trail.length - 1) });
    const onward = () => {
      const seen = trail.findIndex(({ ticket }) => ticket === item.ticket);
      if (seen >= 0) trail.splice(seen, 1);
      trail.push(item);
      return advance(item.ticket);
    };
    const back = visitTo(trail.findLastIndex(({ ticket }) => ticket !== item.ticket));
    await show(item, mode, { judges, holds: true, onward }, { back, forward: onward, forwardText: "Later" });
    if (item.held_by) sample.hold();
    if (next) sample.preload(next.ticket);
  }

  // A correction leads back to the sample that was waiting.
  function revisit(at) {
    const onward = () => advance();
    return show(
      trail[at],
      mode,
      { judges, onward },
      { back: visitTo(at - 1), forward: visitTo(at + 1) ?? onward },
    );
  }

  await refreshCounts();
  await advance();
}

// Steps through the `items` of a list. A saved answer leads back to it, by `toList(ticket)`.
export function browse(items, at, judges, toList) {
  const onward = () => toList(items[at].ticket);
  const step = (to) => (items[to] ? () => browse(items, to, judges, toList) : onward);
  return show(items[at], "list", { judges, onward }, { back: step(at - 1), forward: step(at + 1) });
}
