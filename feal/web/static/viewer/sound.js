// A span of a recording: its spectrogram, with a line at the moment that is playing. A click goes to a moment.

import { element, shape } from "../dom.js";
import { button } from "./commands.js";
import * as fetching from "./fetching.js";
import { Timeline } from "./timeline.js";

// The seconds from one column of a spectrogram to the next.
const HOP = 0.032;
const HERTZ = [100, 250, 500, 1000, 2000, 4000];

const mels = (hertz) => Math.log10(1 + hertz / 700);

export async function loadSound({ span: [start, end], picture: [, columns], hertz }, { address, onProblem }) {
  const { src } = await fetching.image(`${address}/picture`);
  const audio = element("audio", { src: `${address}/sound`, preload: "none" });
  const spectrogram = shape("image", { href: src, preserveAspectRatio: "none" });
  const playhead = shape("line", { class: "playhead", y2: "100%" });
  const clock = element("output", { ariaLive: "off" });

  function follow() {
    const now = start + audio.currentTime;
    for (const name of ["x1", "x2"]) playhead.setAttribute(name, timeline.x(now));
    clock.value = `${now.toFixed(2)} s`;
    player.firstChild.data = audio.paused ? "Play" : "Pause";
  }

  function band(_, { height }) {
    const x = timeline.x(start + HOP / 2);
    const box = { x, height, width: timeline.x(start + HOP / 2 + columns * HOP) - x };
    for (const [name, value] of Object.entries(box)) spectrogram.setAttribute(name, value);
    follow();
    const marked = hertz ? [...HERTZ.filter((value) => value < 0.9 * hertz), hertz] : [];
    return {
      shapes: [spectrogram, playhead],
      marks: marked.map((value) => [height * (1 - mels(value) / mels(hertz)), `${value} Hz`]),
    };
  }

  function onTap(time) {
    audio.currentTime = Math.min(Math.max(time, start), end) - start;
    follow();
  }

  function animate() {
    follow();
    if (!audio.paused) requestAnimationFrame(animate);
  }

  const refused = (error) => error.name === "AbortError" || onProblem("The recording could not be played.");
  const play = () => (audio.paused ? audio.play().catch(refused) : audio.pause());
  const player = button("play", "Play", play);
  player.append(" ", element("kbd", {}, "Space"));
  audio.onplay = animate;
  const timeline = new Timeline({
    range: [start, end],
    unit: "Seconds into the recording",
    narrowest: 4 * HOP,
    bands: 1,
    band,
    onTap,
  });
  const span = element(
    "span",
    { className: "span" },
    `${start.toFixed(2)} to ${end.toFixed(2)} s of its recording`,
  );
  return {
    actions: { ...timeline.actions, play },
    main: [
      timeline.toolbar,
      timeline.element,
      element("div", { className: "footer" }, player, clock, span, audio),
    ],
    mount: () => timeline.mount(),
    unmount() {
      audio.pause();
      timeline.unmount();
    },
  };
}
