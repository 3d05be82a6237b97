// The queue: which sample is shown, and what a key or a click does. The page moves on only once the server has saved.

import { Brush, colour } from "./brush.js";
import { drawCurve } from "./curve.js";
import * as slices from "./slices.js";
import { element, magnify, show } from "./stage.js";

const CLASS_KEYS = "123456789qwertyuiopadhjklxcvbnm";
const $ = (id) => document.getElementById(id);
const loaded = new Map();
let study, queue, item, brush;
let visited = [];
let paint = 1;
let marks = []; // In multi-label data, for each label: 0 is absent, 1 present and 2 not sure.
let busy = false;

const who = () => $("annotator").value.trim() || study.annotator;
const address = (path) => `sites/${$("site").value}/${path}?annotator=${encodeURIComponent(who())}`;
const picture = (preview, slice) => address(`samples/${preview.ticket}/${preview.slices ? `slices/${slice}` : "picture"}`);
const wanted = (entry) => !entry.done || ($("second").checked && !entry.mine && !entry.readings);
const draft = () => `${item.ticket} ${who()}`;

async function call(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error(`${body ? "Not saved: the" : "The"} server has stopped. Earlier answers are safe. Start feal annotate again, and open its new address.`);
  }
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  return response;
}

const json = async (path, body) => (await call(path, body)).json();

function complain(text) {
  $("problem").textContent = text ?? "";
  $("problem").hidden = !text;
}

// One thing at a time, so that a key can never answer for a sample that is not yet shown.
async function act(work) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  try {
    complain();
    await work();
  } catch (error) {
    complain(error.message);
  }
  document.body.ariaBusy = busy = false;
}

function load({ ticket }) {
  const fetchAll = async () => {
    const preview = await json(address(`samples/${ticket}`));
    const image = preview.picture && element("img", { src: picture(preview, Math.floor(preview.slices / 2)), alt: "The sample" });
    await image?.decode();
    return { preview, image };
  };
  if (!loaded.has(ticket)) loaded.set(ticket, fetchAll().catch((error) => Promise.reject(loaded.delete(ticket) && error)));
  if (loaded.size > 8) loaded.delete(loaded.keys().next().value);
  return loaded.get(ticket) ?? fetchAll();
}

function following() {
  const at = queue.items.findIndex((entry) => entry.ticket === item?.ticket);
  return [...queue.items.slice(at + 1), ...queue.items.slice(0, at + 1)].find(wanted);
}

function count() {
  $("progress").max = queue.items.length || 1;
  $("progress").value = queue.items.filter((entry) => !wanted(entry)).length;
  $("count").textContent = `${$("progress").value} of ${queue.items.length} done`;
}

async function open(next) {
  if (!next) return rest();
  count();
  const { preview, image } = await load(next);
  const saved = queue.masks && new Uint8Array(await (await call(address(`samples/${next.ticket}/mask`))).arrayBuffer());
  item = next;
  brush = queue.masks && new Brush(preview.slices ?? 1, preview.picture, saved, tool, keepDraft);
  if (brush) brush.restore(JSON.parse(sessionStorage.getItem(draft()) ?? "[]"));
  const said = item.label?.split("|") ?? [];
  marks = queue.classes.map((name) => (said.includes(name) ? 1 : 2 * said.includes(`${name}?`)));
  [$("labelling").hidden, $("resting").hidden, $("tools").hidden] = [false, true, !brush];
  $("sample").textContent = preview.row ? `Row ${preview.row} (id ${preview.id})` : preview.id;
  $("note").textContent = remarks(preview).filter(Boolean).join(" ");
  $("note").hidden = !$("note").textContent;
  $("back").disabled = !previous();
  offerClasses();
  show(preview, image, brush?.canvas, address(`samples/${item.ticket}/sound`));
  await slices.offer(preview.slices, image, (slice) => picture(preview, slice), brush, complain);
  if (following()) load(following()).catch(() => {});
}

const remarks = (preview) => [
  item.readings && `Readers disagree${brush ? "" : ` (${item.readings})`}. Your answer settles it.`,
  preview.guess && `The model guesses ${preview.guess}.`,
  preview.outline && !item.has_mask && "The mask starts from the model's guess.",
  item.mine && item.label === null && !item.has_mask && "You skipped this sample.",
];

function offerClasses() {
  const buttons = queue.classes.map((name, index) => {
    const key = keyOf(index);
    const button = element("button", { onclick: () => choose(index) }, ...(key ? [element("kbd", {}, key.toUpperCase())] : []), name);
    button.ariaPressed = brush ? index === paint : item.mine && item.label === name;
    if (queue.several) {
      button.ariaPressed = ["false", "true", "mixed"][marks[index]];
      button.append(element("span", { className: "state" }, ["", "present", "not sure"][marks[index]]));
    }
    button.hidden = !name.toLowerCase().includes($("filter").value.toLowerCase());
    if (brush && index) button.appendChild(element("span", { className: "swatch" })).style.background = `rgb(${colour(index)})`;
    return button;
  });
  $("classes").replaceChildren(...buttons);
  $("confirm").hidden = !queue.several;
  $("confirm-text").textContent = marks.some(Boolean) ? "Save these labels" : "None of these";
  $("filter").hidden = queue.classes.length < 12;
}

// In a mask the background comes first, and 0 erases.
const keyOf = (index) => (brush ? `0${CLASS_KEYS}` : CLASS_KEYS)[index];
const tool = () => ({ index: paint, size: Number($("size").value), fill: $("fill").checked });

function keepDraft() {
  try {
    sessionStorage.setItem(draft(), JSON.stringify(brush.runs()));
  } catch {
    complain("The browser has no room for this unsaved mask, so save it before you reload.");
  }
}

function choose(index) {
  if (busy) return;
  if (queue.several) marks[index] = (marks[index] + 1) % 3;
  else if (brush) paint = index;
  else return answer({ label: queue.classes[index] });
  offerClasses();
}

const marked = () => queue.classes.flatMap((name, index) => [[], name, `${name}?`][marks[index]]).join("|") || "none";

const answer = (reply) => act(async () => {
  queue = await json(address(`samples/${item.ticket}`), { annotator: who(), ...reply });
  sessionStorage.removeItem(draft());
  await advance();
});

async function advance() {
  visited = [...visited.filter((ticket) => ticket !== item.ticket), item.ticket];
  await open(following());
}

function previous() {
  const at = visited.indexOf(item?.ticket);
  return queue.items.find((entry) => entry.ticket === visited.at(at < 0 ? -1 : at - 1) && at !== 0);
}

async function rest() {
  study = await json("study");
  const { running, text, share, error } = study.activity;
  const elsewhere = running ? -1 : await siteWithWork();
  queue = await json(address("queue"));
  item = null;
  count();
  [$("labelling").hidden, $("resting").hidden, $("activity").hidden] = [true, false, !running];
  $("headline").textContent = running ? "Training on your labels" : queue.items.some(wanted) ? "New samples are waiting." : "Nothing is left to label here.";
  $("sentences").replaceChildren(...(running ? [] : study.sentences).map((sentence) => element("li", {}, sentence)));
  drawCurve($("curve"), running ? null : study.curve);
  [$("share").value, $("doing").textContent] = [share, text];
  $("return").hidden = running || !previous();
  $("onward").hidden = running || (elsewhere < 0 && !study.can_run);
  $("onward-text").textContent = elsewhere < 0 ? "Start the next cycle" : `Go on with ${study.sites[elsewhere]}`;
  $("onward").onclick = () => act(() => (elsewhere < 0 ? json("run", {}).then(rest) : enter(elsewhere)));
  if (error) complain(error);
  if (running) setTimeout(watch, 400);
}

const watch = () => (busy ? setTimeout(watch, 400) : item || act(rest));

async function siteWithWork() {
  for (const site of study.sites.keys()) {
    const { items } = await json(`sites/${site}/queue?annotator=${encodeURIComponent(who())}`);
    if (items.some(wanted)) return site;
  }
  return -1;
}

async function enter(site = $("site").value) {
  $("site").value = site;
  sessionStorage.setItem("settings", JSON.stringify({ site: $("site").value, annotator: who(), second: $("second").checked }));
  document.activeElement.blur();
  queue = await json(address("queue"));
  visited = queue.items.filter((entry) => entry.mine).map((entry) => entry.ticket);
  item = null;
  await open(following());
}

const back = () => previous() && act(() => open(previous()));
const clicks = {
  back,
  return: back,
  skip: () => answer({}),
  later: () => act(advance),
  save: () => brush && answer({ mask: brush.runs() }),
  confirm: () => answer({ label: marked() }),
  undo: () => brush && slices.turnTo(brush.undo()),
  clear: () => brush.clear(),
  smaller: () => magnify(1 / 1.5),
  larger: () => magnify(1.5),
  fit: () => magnify(0),
};
const keys = {
  s: clicks.skip, arrowright: clicks.later, z: clicks.undo, "-": clicks.smaller, "+": clicks.larger, "=": clicks.larger,
  f: clicks.fit, g: () => $("fill").click(), "[": () => $("size").stepDown(), "]": () => $("size").stepUp(),
  enter: () => clicks[queue.several ? "confirm" : "save"](), arrowup: () => slices.scroll(-1), arrowdown: () => slices.scroll(1),
  " ": () => document.querySelector("audio")?.[document.querySelector("audio").paused ? "play" : "pause"](),
};

for (const [id, onclick] of Object.entries(clicks)) $(id).onclick = onclick;
for (const id of ["site", "annotator", "second"]) $(id).onchange = () => act(enter);
$("filter").oninput = offerClasses;
document.addEventListener("pointerup", (event) => event.target.closest("button, [type=checkbox], [type=range]") && setTimeout(() => document.activeElement.blur()));
document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isTyping = event.target.matches("select, input:not([type=checkbox], [type=range])");
  const pressesButton = event.target.matches("button, input") && (key === "enter" || key === " ");
  if (!queue || isTyping || pressesButton || (event.repeat && !["arrowup", "arrowdown"].includes(key)) || event.ctrlKey || event.metaKey) return;
  const index = queue.classes.findIndex((_, place) => keyOf(place) === key);
  const onward = key === "enter" && !$("onward").hidden && $("onward").onclick;
  const action = key === "arrowleft" ? back : !item ? onward : index < 0 ? keys[key] : () => choose(index);
  if (!action) return;
  event.preventDefault();
  action();
});

act(async () => {
  study = await json("study");
  const settings = JSON.parse(sessionStorage.getItem("settings") ?? "{}");
  document.title = `${($("title").textContent = study.title)} · feal annotate`;
  $("site").append(...study.sites.map((name, site) => new Option(name, site)));
  $("annotator").value = settings.annotator ?? study.annotator;
  $("second").checked = settings.second ?? false;
  await enter(settings.site in study.sites ? settings.site : Math.max(await siteWithWork(), 0));
});
