// The painter shows a mask over the slice that is on the stage, and edits it.

import { element } from "../dom.js";
import { button, group } from "./commands.js";

const COLOURS = [
  [0, 230, 160],
  [255, 210, 0],
  [60, 160, 255],
  [255, 90, 200],
  [255, 120, 30],
  [170, 120, 255],
  [255, 70, 70],
  [190, 255, 60],
];
// In pixels of the file. They are odd, so that a brush has a pixel in its middle.
const SIZES = [1, 3, 5, 7, 9, 13, 17, 25, 33, 49, 65, 97, 129, 193, 257];
let chosenSize = null;

export const colour = (index) => COLOURS[(index - 1) % COLOURS.length];

// Each class's four bytes, as one number. The background is clear.
const BYTES = Array.from({ length: 256 }, (_, index) => (index ? [...colour(index), 255] : [0, 0, 0, 0]));
const PALETTE = new Uint32Array(new Uint8Array(BYTES.flat()).buffer);

export class Painter {
  drawing = false;
  #hover = null;
  #cursor = element("div", { className: "brush", hidden: true });
  #slider = element("input", { type: "range", min: 0, max: SIZES.length - 1 });
  #sizeText = element("output");

  // `scan` is null for a picture. `paint()` gives the class to paint with.
  constructor(mask, stage, scan, aspect, { paint, onChange }) {
    Object.assign(this, { mask, stage, scan, aspect, paint, onChange });
    this.canvas = element("canvas", { className: "mask", width: mask.width, height: mask.height });
    stage.grid.append(this.canvas);
    stage.element.append(this.#cursor, element("span", { className: "notice" }, "The mask is hidden"));
    this.actions = {
      size: (key) => this.#resize(Number(this.#slider.value) + (key === "[" ? -1 : 1)),
      undo: () => this.#travel(mask.earlier, mask.later),
      redo: () => this.#travel(mask.later, mask.earlier),
      hide: () => this.#hide(!this.isHidden),
    };
    this.#slider.oninput = () => this.#resize(Number(this.#slider.value));
    this.buttons = {
      undo: button("undo", "Undo", this.actions.undo),
      redo: button("redo", "Redo", this.actions.redo),
      hide: button("hide", "Hide the mask", this.actions.hide),
      clear: button("clear", mask.slices.length > 1 ? "Clear the slice" : "Clear", () =>
        this.#edit(() => mask.pixels.fill(0)),
      ),
    };
    const { undo, redo, hide, clear } = this.buttons;
    const [less, more] = ["[", "]"].map((key) => element("kbd", {}, key));
    const size = element("label", { className: "size" }, "Size", less, this.#slider, more, this.#sizeText);
    this.controls = [size, group(undo, redo), group(hide, clear)];
  }

  mount() {
    const usual = SIZES.findIndex((size) => size >= Math.max(this.mask.width, this.mask.height) / 50);
    this.#slider.value = chosenSize ?? (usual < 0 ? SIZES.length - 1 : usual);
    this.#sizeText.value = `${this.#size} px`;
    this.#hide(false);
    this.turn();
  }

  // Follows the scan to the slice that it shows.
  turn() {
    this.mask.turnTo(this.scan?.slice ?? 0);
    this.#draw();
    this.#offer();
  }

  // Shows the brush at a place on the stage, or nowhere.
  point(place = this.#hover) {
    this.#hover = place;
    this.#cursor.hidden = !place;
    if (!place) return;
    const [x, y] = this.stage.pixelAt(place);
    const centre = this.stage.matrix.transformPoint({ x: x + 0.5, y: y + 0.5 });
    const [width, height] = this.stage.extent(...this.#radii).map((radius) => Math.max(2 * radius, 3));
    const box = { left: centre.x - width / 2, top: centre.y - height / 2, width, height };
    for (const [name, value] of Object.entries(box)) this.#cursor.style[name] = `${value}px`;
    this.#cursor.classList.toggle("square", this.#size <= 3);
  }

  // Begins a stroke. Until it ends, the slice and the class stay as they are.
  brush(place) {
    const [index, radii] = [this.paint(), this.#radii];
    let last = this.stage.pixelAt(place);
    const { matrix } = this.stage;
    const move = (to) => {
      // If the layout shifts, the picture has moved under the pointer, and a line to it was never drawn.
      if (String(matrix) !== String(this.stage.matrix)) return;
      const from = last;
      last = this.stage.pixelAt(to);
      this.#draw(...this.mask.stroke(from, last, radii, index));
    };
    this.#hold(true);
    this.#hide(false);
    move(place);
    return {
      move,
      end: () => {
        this.#hold(false);
        this.#commit();
      },
      cancel: () => {
        this.#hold(false);
        this.turn();
      },
    };
  }

  // It fills when the pointer is lifted, since a finger may be the first of two.
  fill(place) {
    this.#hold(true);
    return {
      move() {},
      end: (travel) => {
        this.#hold(false);
        if (travel < 12) this.#edit(() => this.mask.flood(this.stage.pixelAt(place), this.paint()));
      },
      cancel: () => this.#hold(false),
    };
  }

  get #size() {
    return SIZES[this.#slider.value];
  }

  // The brush is round on the screen, also where pixels are not square.
  get #radii() {
    return [Math.min(this.aspect, 1), Math.min(1 / this.aspect, 1)].map(
      (share) => Math.max(share * this.#size, 1) / 2,
    );
  }

  #hold(drawing) {
    this.drawing = drawing;
    this.scan?.hold(drawing);
  }

  #resize(step) {
    this.#slider.value = step;
    chosenSize = this.#slider.value;
    this.#sizeText.value = `${this.#size} px`;
    this.point(this.#hover ?? this.stage.centre);
  }

  #hide(isHidden) {
    this.isHidden = this.stage.element.classList.toggle("unmasked", isHidden);
    this.buttons.hide.ariaPressed = isHidden;
  }

  // No edit is made unseen.
  #edit(change) {
    if (this.drawing) return;
    change();
    this.#hide(false);
    this.#draw();
    this.#commit();
  }

  #commit() {
    if (this.mask.commit()) this.onChange();
    this.#offer();
  }

  async #travel(from, to) {
    const edit = from.at(-1);
    if (edit && edit[0] !== this.mask.slice) await this.scan.turnTo(edit[0]);
    if (!edit || this.drawing || edit[0] !== this.mask.slice || edit !== from.at(-1)) return;
    this.mask.travel(from, to);
    this.#hide(false);
    this.#draw();
    this.#offer();
    this.onChange();
  }

  #offer() {
    this.buttons.undo.disabled = !this.mask.earlier.length;
    this.buttons.redo.disabled = !this.mask.later.length;
  }

  #draw(left = 0, top = 0, right = this.mask.width, bottom = this.mask.height) {
    if (left >= right || top >= bottom) return;
    const { pixels, width } = this.mask;
    const image = new ImageData(right - left, bottom - top);
    const words = new Uint32Array(image.data.buffer);
    for (let y = top, at = 0; y < bottom; y++) {
      for (let x = left; x < right; x++) words[at++] = PALETTE[pixels[y * width + x]];
    }
    this.canvas.getContext("2d").putImageData(image, left, top);
  }
}
