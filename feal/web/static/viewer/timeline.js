// Bands above one horizontal axis, which can be zoomed and moved along. Signals and recordings are drawn in them.

import { element, shape } from "../dom.js";
import { STEPS, zoomButtons } from "./commands.js";
import { follow, placeOf, wheelZoom } from "./gestures.js";

const [LEFT, RIGHT, TOP, BOTTOM, GAP] = [64, 28, 14, 48, 14];

// At most about `count` round numbers from `low` to `high`, no closer than `least`.
export function ticks(low, high, count, least = 0) {
  const rough = Math.max((high - low) / Math.max(count, 1), least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) =>
    Number(((first + at) * step).toPrecision(12)),
  );
}

export const written = (value) =>
  value && Math.abs(Math.log10(Math.abs(value))) > 6 ? value.toExponential() : String(value);

export class Timeline {
  #observer = new ResizeObserver(() => this.draw());

  // The axis runs over `range`, is named `unit`, has ticks at least `step` apart, and zooms down to `narrowest`.
  // `band(index, { first, last, width, height })` gives a band's `shapes`, its `name`,
  // and `marks` of [y, text] for its scale.
  constructor({ range, unit, step, narrowest, bands, band, onTap }) {
    Object.assign(this, { range, unit, step, narrowest, bands, band, shown: range });
    this.svg = shape("svg", { role: "img", "aria-label": "The sample" });
    this.element = element("div", { className: "stage timeline" }, this.svg);
    this.actions = {
      zoomIn: () => this.#zoom(2),
      zoomOut: () => this.#zoom(1 / 2),
      fit: () => this.#zoom(0),
      pan: (key) => this.#pinch([(STEPS[key][0] * this.#width) / 5], [0], 1),
    };
    this.toolbar = element("div", { className: "toolbar" }, zoomButtons(this.actions));
    const begin = ([x]) => ({
      move: (to, from) => this.#pinch(from, to, 1),
      end: (travel) => travel < 6 && onTap?.(this.#at(x)),
    });
    follow(this.element, begin, (from, to, factor) => this.#pinch(from, to, factor));
    this.element.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#pinch([event.deltaX], [0], 1);
        else this.#zoom(wheelZoom(event), placeOf(event, this.element));
      },
      { passive: false },
    );
  }

  mount() {
    this.#observer.observe(this.element);
    this.draw();
  }

  unmount() {
    this.#observer.disconnect();
  }

  // How far from the bands' left edge a value of the axis lies.
  x(value) {
    return (this.#width * (value - this.shown[0])) / (this.shown[1] - this.shown[0]);
  }

  draw() {
    const [[first, last], width] = [this.shown, this.#width];
    const floor = Math.max(this.element.clientHeight - BOTTOM, TOP + 1);
    const pitch = (floor - TOP + GAP) / this.bands;
    const height = Math.max(pitch - GAP, 0.8 * pitch);
    const across = ticks(first, last, width / 80, this.step);
    const bands = Array.from({ length: this.bands }, (_, index) => {
      const { shapes, marks, name = "" } = this.band(index, { first, last, width, height });
      return shape(
        "g",
        { class: "band", transform: `translate(${LEFT} ${TOP + index * pitch})` },
        shape("rect", { width, height }),
        ...across.map((value) => shape("line", { x1: this.x(value), x2: this.x(value), y2: height })),
        ...marks.flatMap(([y, text]) => [
          shape("line", { x1: -4, x2: width, y1: y, y2: y }),
          shape("text", { class: "y", x: -8, y: y + 4 }, text),
        ]),
        shape("svg", { width, height }, ...shapes),
        shape("text", { x: width + RIGHT / 2, y: height / 2 + 4 }, name),
      );
    });
    const labels = across.map((value) =>
      shape("text", { class: "x", x: LEFT + this.x(value), y: floor + 18 }, written(value)),
    );
    this.svg.replaceChildren(
      ...bands,
      ...labels,
      shape("text", { class: "unit", x: LEFT + width / 2, y: floor + 38 }, this.unit),
    );
  }

  get #width() {
    return Math.max(this.element.clientWidth - LEFT - RIGHT, 1);
  }

  #at(x) {
    return this.shown[0] + ((x - LEFT) / this.#width) * (this.shown[1] - this.shown[0]);
  }

  #zoom(factor, about = [LEFT + this.#width / 2]) {
    this.#pinch(about, about, factor);
  }

  #pinch([from], [to], factor) {
    const [start, end] = this.range;
    const length = Math.min(Math.max((this.shown[1] - this.shown[0]) / factor, this.narrowest), end - start);
    const first = Math.min(
      Math.max(this.#at(from) - ((to - LEFT) / this.#width) * length, start),
      end - length,
    );
    this.shown = [first, first + length];
    this.draw();
  }
}
