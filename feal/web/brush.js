// A mask of class indices, and the canvas on which one slice of it is painted. An image has one slice.

const COLOURS = [[0, 230, 160], [255, 210, 0], [60, 160, 255], [255, 90, 200], [255, 120, 30], [255, 255, 255]];
const UNDOS = 30;

export const colour = (index) => COLOURS[(index - 1) % COLOURS.length];

export class Brush {
  // `tool()` gives the class, the size in hundredths of the longer side, and whether to fill.
  constructor(slices, [height, width], start, tool, onChange) {
    Object.assign(this, { height, width, onChange, earlier: [] });
    this.whole = start.length ? start : new Uint8Array(slices * height * width);
    this.canvas = Object.assign(document.createElement("canvas"), { height, width });
    let last = null;
    this.canvas.onpointerdown = (event) => {
      this.remember();
      if (tool().fill) return this.flood(this.place(event), tool().index);
      this.canvas.setPointerCapture(event.pointerId);
      this.stroke((last = this.place(event)), last, tool());
    };
    this.canvas.onpointermove = (event) => last && this.stroke(last, (last = this.place(event)), tool());
    this.canvas.onpointerup = this.canvas.onpointercancel = () => {
      last = null;
      onChange();
    };
    this.turnTo(0);
  }

  turnTo(slice) {
    this.slice = slice;
    this.mask = this.whole.subarray(slice * this.height * this.width, (slice + 1) * this.height * this.width);
    this.draw();
  }

  // Pairs of a class and a length.
  runs() {
    const [runs, whole] = [[], this.whole];
    for (let start = 0, at = 1; at <= whole.length; at++) {
      if (at < whole.length && whole[at] === whole[start]) continue;
      runs.push([whole[start], at - start]);
      start = at;
    }
    return runs;
  }

  restore(runs) {
    runs.reduce((start, [index, length]) => this.whole.fill(index, start, start + length) && start + length, 0);
    this.draw();
  }

  // Gives the slice that it has changed.
  undo() {
    const [slice, mask] = this.earlier.pop() ?? [this.slice, this.mask];
    this.whole.set(mask, slice * mask.length);
    this.draw();
    this.onChange();
    return slice;
  }

  clear() {
    this.remember();
    this.mask.fill(0);
    this.draw();
    this.onChange();
  }

  remember() {
    this.earlier = [...this.earlier.slice(1 - UNDOS), [this.slice, this.mask.slice()]];
  }

  place(event) {
    const box = this.canvas.getBoundingClientRect();
    return [((event.clientX - box.left) * this.width) / box.width, ((event.clientY - box.top) * this.height) / box.height];
  }

  // Every pixel whose middle is within the brush's radius of the line.
  stroke([x0, y0], [x1, y1], { index, size }) {
    const radius = Math.max((size * Math.max(this.width, this.height)) / 200, 0.75);
    const within = (a, b, limit) => [Math.max(Math.floor(Math.min(a, b) - radius), 0), Math.min(Math.ceil(Math.max(a, b) + radius), limit)];
    const [[left, right], [top, bottom]] = [within(x0, x1, this.width), within(y0, y1, this.height)];
    const [dx, dy] = [x1 - x0, y1 - y0];
    for (let y = top; y < bottom; y++) {
      for (let x = left; x < right; x++) {
        const [px, py] = [x + 0.5 - x0, y + 0.5 - y0];
        const along = Math.min(Math.max((px * dx + py * dy) / (dx * dx + dy * dy || 1), 0), 1);
        if (Math.hypot(px - along * dx, py - along * dy) <= radius) this.mask[y * this.width + x] = index;
      }
    }
    if (left < right && top < bottom) this.draw(left, top, right, bottom);
  }

  flood([x, y], index) {
    const open = [Math.floor(y) * this.width + Math.floor(x)];
    const replaced = this.mask[open[0]];
    while (open.length && replaced !== index && replaced !== undefined) {
      const at = open.pop();
      if (this.mask[at] !== replaced) continue;
      this.mask[at] = index;
      open.push(at - this.width, at + this.width);
      if (at % this.width) open.push(at - 1);
      if ((at + 1) % this.width) open.push(at + 1);
    }
    this.draw();
  }

  draw(left = 0, top = 0, right = this.width, bottom = this.height) {
    const pixels = new ImageData(right - left, bottom - top);
    for (let y = top, at = 0; y < bottom; y++) {
      for (let x = left; x < right; x++, at += 4) {
        const index = this.mask[y * this.width + x];
        if (!index) continue;
        pixels.data.set(colour(index), at);
        pixels.data[at + 3] = 255;
      }
    }
    this.canvas.getContext("2d").putImageData(pixels, left, top);
  }
}
