// A signal, with a band and a scale for each channel. However long it is, no peak is lost.

import { shape } from "../dom.js";
import { button } from "./commands.js";
import * as fetching from "./fetching.js";
import { Timeline, ticks, written } from "./timeline.js";

// The places from `first` to `last` that give the same drawing as all would: the ends, and each column's extremes.
function outline(values, first, last, columns) {
  const places = [first];
  const each = Math.ceil((last - first + 1) / columns);
  for (let start = first; start <= last; start += each) {
    let [low, high] = [start, start];
    for (let at = start + 1; at <= Math.min(start + each - 1, last); at++) {
      if (values[at] < values[low]) low = at;
      if (values[at] > values[high]) high = at;
    }
    places.push(Math.min(low, high), Math.max(low, high));
  }
  return [...new Set(places).add(last)];
}

async function channelsOf({ signal, points }, address) {
  if (!points) return signal;
  const all = await fetching.numbers(`${address}/signal`, "float32");
  const kept = all.length / points[0];
  return Array.from({ length: points[0] }, (_, index) => all.subarray(index * kept, (index + 1) * kept));
}

export async function loadSignal(preview, { address }) {
  const channels = await channelsOf(preview, address);
  const kept = channels[0].length;
  const end = Math.max((preview.points?.[1] ?? kept) - 1, 1);
  const stride = end / Math.max(kept - 1, 1);

  // The number of the one channel that is shown, or 0 for all.
  let alone = 0;

  // Each band's scale fits the stretch that is shown.
  function band(place, { first, last, width, height }) {
    const index = alone ? alone - 1 : place;
    const values = channels[index];
    const places = outline(
      values,
      Math.floor(first / stride),
      Math.min(Math.ceil(last / stride), kept - 1),
      width,
    );
    const [low, high] = [Math.min, Math.max].map((extreme) => extreme(...places.map((at) => values[at])));
    const margin = 0.06 * (high - low || Math.abs(high) || 1);
    const y = (value) => (height * (high + margin - value)) / (high - low + 2 * margin);
    const points = places
      .map((at) => `${timeline.x(at * stride).toFixed(1)},${y(values[at]).toFixed(1)}`)
      .join(" ");
    const marked = height < 24 ? [] : ticks(low - margin, high + margin, Math.max(height / 45, 3));
    const marks = marked.map((value) => [y(value), written(value)]);
    return { shapes: [shape("polyline", { points })], marks, name: channels.length > 1 ? index + 1 : "" };
  }

  function channel() {
    alone = (alone + 1) % (channels.length + 1);
    chooser.firstChild.data = alone ? `Channel ${alone} of ${channels.length}` : "All channels";
    timeline.bands = alone ? 1 : channels.length;
    timeline.draw();
  }

  const timeline = new Timeline({
    range: [0, end],
    unit: "Time step",
    step: 1,
    narrowest: 8 * stride,
    bands: channels.length,
    band,
  });
  const chooser = channels.length > 1 && button("channel", "All channels", channel);
  if (chooser) timeline.toolbar.prepend(chooser);
  return {
    actions: { ...timeline.actions, ...(chooser && { channel }) },
    main: [timeline.toolbar, timeline.element],
    mount: () => timeline.mount(),
    unmount: () => timeline.unmount(),
  };
}
