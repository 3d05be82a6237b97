// Answers that were given earlier: those that disagree, and a sample's history.

import { $, element } from "./dom.js";

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const wording = (given) =>
  given.has_mask ? "a mask" : (given.label?.replaceAll("|", ", ") ?? "skipped");
export const authorOf = (given) => given.reader || given.source;

// `show(given)` puts a mask on the sample, and `start` is the one that is there.
export function showGivens({ item, history, start }, show) {
  const row = (given) => {
    const time = given.time ? WHEN.format(new Date(given.time)) : "";
    const aside = element("small", {}, [given.settles && "verdict", time].filter(Boolean).join(", "));
    const words = element("span", {}, element("strong", {}, authorOf(given)), `: ${wording(given)}`, aside);
    const button = element("button", { ariaPressed: given.sequence === start?.sequence }, "Show");
    button.onclick = () => show(given);
    return element("li", {}, words, ...(given.has_mask ? [button] : []));
  };
  $("readings").replaceChildren(...item.readings.map(row));
  $("readings").hidden = !item.readings.length;
  $("history").lastElementChild.replaceChildren(...history.map(row).reverse());
  $("history").hidden = history.length <= item.readings.length;
}
