// The stage shows layers on a file's grid: upright, in true proportions, and wherever they are moved and zoomed to.

import { element } from "../dom.js";
import { STEPS } from "./commands.js";

// By EXIF orientation, where the grid's x and then its y point on the screen.
const TURNS = [
  null,
  [1, 0, 0, 1],
  [-1, 0, 0, 1],
  [-1, 0, 0, -1],
  [1, 0, 0, -1],
  [0, 1, 1, 0],
  [0, 1, -1, 0],
  [0, -1, -1, 0],
  [0, -1, 1, 0],
];
const SIDES = { R: "right", L: "left", A: "front", P: "back", S: "head", I: "feet" };
const LARGEST_PIXEL = 48;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Stage {
  #upright;
  #zoom = 1;
  #offset = [0, 0];
  #observer = new ResizeObserver(() => this.#place());
  onMoved = () => {};

  constructor({ picture: [height, width], pose: { aspect, turn, sides } }, ...layers) {
    Object.assign(this, { width, height });
    this.#upright = new DOMMatrix([...TURNS[turn], 0, 0]).scale(1, aspect).translate(-width / 2, -height / 2);
    this.grid = element("div", { className: "grid" }, ...layers);
    Object.assign(this.grid.style, { width: `${width}px`, height: `${height}px` });
    const marks = [...sides].map((letter, edge) => {
      const className = `side ${["left", "right", "top", "bottom"][edge]}`;
      return element("span", { className, role: "img", ariaLabel: `The patient's ${SIDES[letter]}` }, letter);
    });
    this.element = element("div", { className: "stage dark" }, this.grid, ...marks);
    this.actions = {
      zoomIn: () => this.zoom(1.5),
      zoomOut: () => this.zoom(1 / 1.5),
      fit: () => this.zoom(0),
      pan: (key) =>
        this.pinch(
          STEPS[key].map((step) => 60 * step),
          [0, 0],
          1,
        ),
    };
  }

  mount() {
    this.#observer.observe(this.element);
    this.#place();
  }

  unmount() {
    this.#observer.disconnect();
  }

  get centre() {
    return [this.element.clientWidth / 2, this.element.clientHeight / 2];
  }

  // The pixel at a place on the stage, as [column, row]. It may lie outside the grid.
  pixelAt([x, y]) {
    const point = this.matrix.inverse().transformPoint({ x, y });
    return [Math.floor(point.x), Math.floor(point.y)];
  }

  // How wide and high so many columns and rows are on the screen.
  extent(columns, rows, { a, b, c, d } = this.matrix) {
    return [Math.abs(a * columns + c * rows), Math.abs(b * columns + d * rows)];
  }

  zoom(factor, about = this.centre) {
    this.pinch(about, about, factor);
  }

  // Zooms by `factor`, and brings what was at `from` to `to`.
  pinch(from, to, factor) {
    const zoom = clamp(this.#zoom * factor, 1, Math.max(LARGEST_PIXEL / this.#fitting(), 4));
    this.#offset = this.centre.map(
      (centre, axis) => to[axis] - centre - ((from[axis] - centre - this.#offset[axis]) * zoom) / this.#zoom,
    );
    this.#zoom = zoom;
    this.#place();
  }

  #fitting() {
    const sides = this.extent(this.width, this.height, this.#upright);
    return Math.min(...this.centre.map((centre, axis) => (2 * centre) / sides[axis])) || 1;
  }

  // The further it is zoomed, the nearer its edges can be brought to the middle.
  #place() {
    const [scale, fitted] = [this.#fitting() * this.#zoom, this.#fitting()];
    const reach = this.extent(this.width, this.height, this.#upright).map(
      (side) => (side * (scale - fitted)) / 2,
    );
    this.#offset = this.#offset.map((offset, axis) => clamp(offset, -1.5 * reach[axis], 1.5 * reach[axis]));
    const [x, y] = this.centre.map((centre, axis) => centre + this.#offset[axis]);
    this.matrix = new DOMMatrix().translate(x, y).scale(scale).multiply(this.#upright);
    this.grid.style.transform = this.matrix.toString();
    this.grid.classList.toggle("magnified", scale > 2);
    this.onMoved();
  }
}
