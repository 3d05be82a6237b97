// The screen between queues: how the study stands, and what can be done next.

import { atSite, call, overviews, post, session } from "./api.js";
import { drawCurve } from "./curve.js";
import { $, counted, element } from "./dom.js";
import { flush } from "./drafts.js";
import { act, isBusy, isDeliberate } from "./pace.js";
import * as sample from "./sample.js";
import { display, place, showCounts } from "./screens.js";

const [WHILE_RUNNING, WHILE_IDLE] = [400, 10_000]; // Milliseconds between looks at the server.
const OFFERS = { cycle: "Start the next cycle", refit: "Fit again", edits: "Apply the changes" };
let watching;

const samples = (count) => counted(count, "sample");

// `go` holds the ways to other screens. A queue that has ended says who holds its rest, and how to go `back`.
export async function showStudy(go, ended = {}) {
  await flush();
  const news = await look();
  sample.close();
  display("resting", "study");
  draw(news, go, ended);
}

async function look() {
  const [study, sites, problems] = await Promise.all([call("study"), overviews(), call(atSite("problems"))]);
  return { study, sites, problems };
}

function headline({ activity, offer, is_finished }, { open, disputed }, held) {
  if (activity.running) return "Training on your labels";
  if (held) return `${held} has the last samples.`;
  if (open) return `${samples(open)} ${open === 1 ? "is" : "are"} waiting.`;
  if (disputed) return `Readers disagree on ${samples(disputed)}.`;
  if (offer === "refit") return "Labels have changed since the last fit.";
  return is_finished && !offer ? "The study is finished." : "Nothing is left to label here.";
}

// Pairs of words and work, with the one that Enter takes first.
function actions({ study, sites }, go, ended, held) {
  const { open, disputed, skipped } = sites[session.site].counts;
  const elsewhere = sites.findIndex(
    ({ counts }, site) => site !== session.site && counts.open + counts.disputed,
  );
  const start = () => post("run").then(() => showStudy(go));
  return [
    open && !(held && ended.mode === "label") && [`Label ${samples(open)}`, () => go.work("label")],
    disputed &&
      !(held && ended.mode === "review") && [`Review ${samples(disputed)}`, () => go.work("review")],
    elsewhere >= 0 && [`Go on with ${session.sites[elsewhere]}`, () => go.site(elsewhere)],
    study.offer && [OFFERS[study.offer], start],
    held && ["Take them anyway", () => go.work(ended.mode, true)],
    skipped && [`Return to ${skipped} skipped`, go.skipped],
  ].filter(Boolean);
}

function draw(news, go, ended) {
  const { study, sites, problems } = news;
  const { running, error } = study.activity;
  const { counts } = sites[session.site];
  const held =
    { label: counts.open, second: counts.second, review: counts.disputed }[ended.mode] && ended.heldBy;
  const items = (texts) => (running ? [] : texts.map((text) => element("li", {}, text)));
  showCounts(sites[session.site]);
  showActivity(study.activity);
  $("headline").textContent = headline(study, counts, held);
  Object.assign($("failure"), { textContent: error ?? "", hidden: !error });
  $("sentences").replaceChildren(...items(study.sentences));
  $("notes").replaceChildren(...items([...study.notes, ...problems]));
  $("notes").hidden = !$("notes").children.length;
  drawCurve($("curve"), running ? null : study.curve);
  $("report").hidden = running || !study.has_report;
  showActions(running ? [] : actions(news, go, ended, held), !running && ended.back);
  watch(running, go, ended);
}

function showActions(offered, back) {
  const button = (id, words, key, work) => {
    const onclick = (event) => isDeliberate(event) && act(work);
    return element("button", { id, onclick }, words, ...(key ? [" ", element("kbd", {}, key)] : []));
  };
  const buttons = offered.map(([words, work], at) =>
    at ? button("", words, "", work) : button("onward", words, "Enter", work),
  );
  buttons[0]?.classList.add("main");
  if (back) buttons.push(button("return", "Back", "←", back));
  const focus = [...$("actions").children].indexOf(document.activeElement);
  $("actions").replaceChildren(...buttons);
  buttons[focus]?.focus();
}

function showActivity({ running, text, share }) {
  [$("activity").hidden, $("share").value, $("doing").textContent] = [!running, share, text];
}

// Other readers, a run and the experiment file all change what this screen should say.
function watch(running, go, ended) {
  clearTimeout(watching);
  const turn = setTimeout(() => update().catch(retry), running ? WHILE_RUNNING : WHILE_IDLE);
  const isWanted = () => place.screen === "resting" && watching === turn;
  watching = turn;

  async function update() {
    const activity = running && isWanted() && (await call("activity"));
    const news = isWanted() && !activity.running && !document.hidden && (await look());
    if (!isWanted()) return;
    if (activity.running) showActivity(activity);
    if (news && !isBusy()) draw(news, go, ended);
    else watch(running, go, ended);
  }

  function retry(error) {
    if (!isWanted()) return;
    Object.assign($("failure"), { textContent: error.message, hidden: false });
    watch(false, go, ended);
  }
}
