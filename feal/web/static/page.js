// The page begins here. It finds out who is labelling and where, and joins the screens.

import { atSite, overviews, post, session } from "./api.js";
import { askName } from "./dialogs.js";
import { $ } from "./dom.js";
import { flush } from "./drafts.js";
import { help } from "./keyboard.js";
import { showList, showWhich } from "./list.js";
import { recall, remember } from "./memory.js";
import { act, whenIdle } from "./pace.js";
import { move, work } from "./queue.js";
import * as sample from "./sample.js";
import { place } from "./screens.js";
import { showStudy } from "./study.js";

let visit;

const go = {
  work: (mode, anyway) => work(mode, (ended) => showStudy(go, ended), anyway),
  site: (site) => change({ site }, "label"),
  skipped: () => showWhich("skipped"),
};
const TABS = {
  label: () => go.work("label"),
  second: () => go.work("second"),
  review: () => go.work("review"),
  list: () => showList(),
  study: () => showStudy(go),
};

function become(changes) {
  const { reader, site } = Object.assign(session, changes);
  [$("annotator").value, $("site").value] = [reader, site];
  remember({ annotator: visit.annotator, reader, site: `${visit.title}/${session.sites[site]}` });
}

const release = () => post(atSite("release"));

async function change(changes, tab) {
  become({}); // The fields show what holds, should the change fail.
  await flush();
  await release();
  sample.close();
  $("receipt").textContent = "";
  become(changes);
  await TABS[tab]();
}

// A name may be typed in the middle of a sample, which then stays as it is, with all that is drawn on it.
function rename() {
  const [reader, { current }] = [$("annotator").value.trim(), sample];
  if (!reader || reader === session.reader) return become({});
  const stays = current && (current.edited || (place.tab === "label" && !current.saved));
  if (!stays) return act(() => change({ reader }, place.tab));
  release().catch(() => {}); // If this fails, the old name's hold soon ends by itself.
  become({ reader });
  sample.hold();
  if (current.edited) sample.edit();
}

async function begin() {
  visit = await post("visits");
  const kept = recall(visit.annotator);
  session.sites = visit.sites;
  $("title").textContent = visit.title;
  document.title = `${visit.title} · feal annotate`;
  $("site").append(...visit.sites.map((name, site) => new Option(name, site)));
  $("site").hidden = visit.sites.length < 2;
  session.reader = kept.reader ?? (visit.is_first ? visit.annotator : await askName());
  const sites = await overviews();
  const last = visit.sites.findIndex((name) => `${visit.title}/${name}` === kept.site);
  await go.site([last, ...sites.keys()].find((site) => sites[site]?.counts.open) ?? Math.max(last, 0));
}

for (const [tab, show] of Object.entries(TABS)) $(`to-${tab}`).onclick = () => act(show);
$("to-help").onclick = help;
$("site").onchange = () => {
  const site = Number($("site").value);
  whenIdle(() => act(() => change({ site }, place.tab === "list" ? "list" : "label")));
};
$("annotator").onchange = () => whenIdle(rename);
$("annotator").addEventListener("keydown", (event) => event.key === "Enter" && $("annotator").blur());
$("save").onclick = sample.save;
$("skip").onclick = sample.skip;
$("discard").onclick = () => sample.startAgain();
$("retry").onclick = sample.retry;
$("back").onclick = () => move("back");
$("later").onclick = () => move("forward");

act(begin);
