// The learning curve: a score against the labels spent, within the band of its 95% intervals.

import { element, shape } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [640, 200, 48, 616, 10, 172];

export function drawCurve(figure, curve) {
  figure.hidden = !curve;
  if (!curve) return;
  const { title, points } = curve;
  const [first, last] = [points[0].labels, points.at(-1).labels];
  const floor = Math.min(Math.floor(10 * Math.min(...points.map((p) => p.low ?? p.value))) / 10, 0.9);
  const x = (labels) => LEFT + ((RIGHT - LEFT) * (labels - first)) / (last - first || 1);
  const y = (score) => TOP + ((BOTTOM - TOP) * (1 - score)) / (1 - floor);
  const along = (chosen, key) => chosen.map((p) => `${x(p.labels)},${y(p[key])}`);
  const banded = points.filter((p) => p.low !== null);
  const caption = `${title} against the labels of all sites${banded.length ? ", with its 95% intervals" : ""}`;
  const chart = shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": caption },
    ...[floor, (floor + 1) / 2, 1].flatMap((score) => [
      shape("line", { x1: LEFT, x2: RIGHT, y1: y(score), y2: y(score) }),
      shape("text", { x: LEFT - 10, y: y(score) + 4, "text-anchor": "end" }, score.toFixed(2)),
    ]),
    ...[first, last].map((labels) =>
      shape("text", { x: x(labels), y: HEIGHT - 8, "text-anchor": "middle" }, labels),
    ),
    shape("polygon", { points: [...along(banded, "high"), ...along(banded, "low").reverse()].join(" ") }),
    shape("polyline", { points: along(points, "value").join(" ") }),
    ...points.map((p) =>
      shape(
        "circle",
        { cx: x(p.labels), cy: y(p.value), r: 4 },
        shape("title", {}, `${p.labels} labels: ${p.text}`),
      ),
    ),
  );
  figure.replaceChildren(chart, element("figcaption", {}, caption));
}
