// The sample on the screen, and the answer that is being made for it.

import { atSample, call, post, session } from "./api.js";
import * as classes from "./classes.js";
import { agrees } from "./dialogs.js";
import { $ } from "./dom.js";
import * as drafts from "./drafts.js";
import { showGivens, wording } from "./givens.js";
import { act, complain, isDeliberate, isTimely } from "./pace.js";
import { showPanel } from "./panel.js";
import { KEYS, loadView } from "./viewer/view.js";

const RENEWAL = 60_000; // Milliseconds between reminders that the reader is still at a sample.
let paint = 1;
let ahead = null;

// `saved` is the answer that a new one would replace, and `start` the earlier mask that the brush began with.
// There is no `view` where the sample could not be loaded.
export let current = null;

const isEmpty = (runs) => !runs?.some(([index]) => index);
const viewOf = (address, start = null) =>
  loadView({
    address,
    start,
    draws: session.overview.control === "brush",
    paint: () => paint,
    onChange: edit,
    onProblem: complain,
  });

export function preload(ticket) {
  ahead = { address: atSample(ticket), view: viewOf(atSample(ticket)).catch(() => null) };
}

// A reader who `judges` sees all answers, and gives a verdict. So does one who comes back to a reviewed sample,
// since nothing else changes its label. One who `holds` a sample has it from the queue.
async function sheetOf(address, { judges, holds }) {
  const sheet = await call(`${address}/sheet`, { query: { blind: !judges } });
  if (!judges && !holds && sheet.item.reviewed) return sheetOf(address, { judges: true });
  return { ...sheet, settles: judges, saved: judges ? sheet.item.settled : sheet.item.mine };
}

async function pictureOf(address, start) {
  const mask = start ? `${address}/masks/${start.sequence}` : `${address}/mask`;
  const runs = session.overview.control === "brush" ? await call(mask) : null;
  const view = (ahead?.address === address && (await ahead.view)) || (await viewOf(address, runs));
  return { view, isEmpty: isEmpty(runs) };
}

// `options.reveal()` shows the screen once all is loaded, and `options.onward()` follows a saved answer.
export async function open(ticket, options, chosen = null) {
  await drafts.flush();
  const [address, { control }] = [atSample(ticket), session.overview];
  const sheet = await sheetOf(address, options);
  const { item, saved } = sheet;
  const edited = item.has_draft && !chosen;
  const start = edited ? null : [chosen, saved, ...item.readings].find((given) => given?.has_mask);
  const picture = await pictureOf(address, start).catch((error) => complain(error.message));
  const guess = item.readings.length ? null : picture?.view.preview.guess;
  const marks = classes.marksOf(sheet.draft ?? saved?.label ?? guess, session.overview.classes);
  close();
  current = { ...sheet, ...picture, address, options, control, start, edited, marks };
  mount();
}

function mount() {
  const { view, item, options } = current;
  options.reveal();
  $("sample").textContent = view?.preview.row ? `Row ${view.preview.row} (id ${item.id})` : item.id;
  $("sample").title = item.id;
  [$("view").hidden, $("failed").hidden] = [!view, Boolean(view)];
  const taken = viewKeys().flatMap(({ keys }) => keys);
  classes.offer(session.overview, taken, choose);
  showGivens(current, startAgain);
  showPanel(current, paint);
  view?.mount($("view"), $("tools"));
}

export function close() {
  current?.view?.unmount();
  $("view").replaceChildren();
  $("tools").replaceChildren();
  current = ahead = null;
}

export const viewKeys = () => current?.view?.keys ?? KEYS;

function content({ control, view, marks }) {
  return control === "brush"
    ? { mask: view.runs() }
    : { label: classes.labelOf(marks, session.overview.classes) };
}

export function edit() {
  const edited = Object.assign(current, { edited: true, isEmpty: false });
  const kept = drafts.keep(`${edited.address}/draft`, () => {
    const draft = content(edited);
    edited.isEmpty = isEmpty(draft.mask);
    return draft;
  });
  showPanel(current, paint);
  kept.then(() => current === edited && showPanel(current, paint)).catch((error) => complain(error.message));
}

export function choose(index, event) {
  if (!current?.view || !isTimely(event)) return;
  const { classes: names, unknown } = session.overview;
  if (current.control === "choice" || index === names.length) {
    if (isDeliberate(event)) answer({ label: names[index] ?? unknown });
  } else if (current.control === "choices") {
    current.marks[index] = classes.nextMark(current.marks[index]);
    edit();
  } else {
    paint = index;
    showPanel(current, paint);
  }
}

const isReady = (event) => current && !current.view?.drawing && isDeliberate(event);

export function save(event) {
  if (isReady(event) && current.view && current.control !== "choice") answer(content(current));
}

export async function skip(event) {
  if (!isReady(event)) return;
  const isDrawn = current.control === "brush" && (current.edited || current.saved?.has_mask);
  if (!isDrawn || (await agrees("Skipping this sample gives up its mask.", "Skip it"))) answer({});
}

const answer = (reply) =>
  act(async () => {
    const { address, settles, options } = current;
    const item = await drafts.replaceBy(() => post(`${address}/answer`, { body: { ...reply, settles } }));
    const dispute = item.state === "disputed" ? " Another reader disagrees, so it waits for review." : "";
    $("receipt").textContent = `Saved ${item.id}: ${wording(item.mine)}.${dispute}`;
    Object.assign(current, { item, saved: item.mine, start: null, edited: false });
    showPanel(current, paint);
    await options.onward();
  });

// Drops any edits, and shows the sample as it is saved, or with the earlier mask `start`.
export async function startAgain(start) {
  const { address, item, options, edited, control } = current;
  const isDrawn = edited && control === "brush";
  if (isDrawn && !(await agrees("Your changes to the mask are not saved.", "Discard them"))) return;
  act(async () => {
    if (edited) await drafts.replaceBy(() => call(`${address}/draft`, { method: "DELETE" }));
    await open(item.ticket, options, start);
  });
}

export const retry = () => act(() => open(current.item.ticket, current.options));

// Others are not given a sample while this reader holds it. A failure shows itself at the next answer.
export const hold = () => current?.options.holds && post(`${current.address}/hold`).catch(() => {});
setInterval(() => document.hidden || hold(), RENEWAL);
