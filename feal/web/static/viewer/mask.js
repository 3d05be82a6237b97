// A mask of class indices on a file's grid. Each slice is kept as runs of [class, length], and one also as pixels.

const UNDOS = 100;

function encoded(pixels) {
  const runs = [];
  for (let start = 0, at = 1; at <= pixels.length; at++) {
    if (at < pixels.length && pixels[at] === pixels[start]) continue;
    runs.push([pixels[start], at - start]);
    start = at;
  }
  return runs;
}

function bySlice(runs, area) {
  const slices = [];
  let room = 0;
  for (const [index, length] of runs) {
    for (let left = length; left > 0; ) {
      if (!room) slices.push([]);
      room ||= area;
      const taken = Math.min(left, room);
      slices.at(-1).push([index, taken]);
      [left, room] = [left - taken, room - taken];
    }
  }
  return slices;
}

export class Mask {
  // Edits that can be undone and redone, each as a slice and its runs.
  earlier = [];
  later = [];

  constructor(slices, [height, width], runs) {
    runs ??= [[0, slices * height * width]];
    if (runs.reduce((sum, [, length]) => sum + length, 0) !== slices * height * width) {
      throw new Error("The saved mask does not fit this sample.");
    }
    Object.assign(this, {
      height,
      width,
      slices: bySlice(runs, height * width),
      pixels: new Uint8Array(height * width),
    });
  }

  runs() {
    const runs = [];
    for (const [index, length] of this.slices.flat()) {
      if (runs.at(-1)?.[0] === index) runs.at(-1)[1] += length;
      else runs.push([index, length]);
    }
    return runs;
  }

  // This drops any change to the pixels that has not been committed.
  turnTo(slice) {
    this.slice = slice;
    let start = 0;
    for (const [index, length] of this.slices[slice]) {
      this.pixels.fill(index, start, start + length);
      start += length;
    }
  }

  // Makes one edit of the changes to the pixels, and tells whether there were any.
  commit() {
    const [before, now] = [this.slices[this.slice], encoded(this.pixels)];
    if (String(before) === String(now)) return false;
    if (this.earlier.push([this.slice, before]) > UNDOS) this.earlier.shift();
    this.later.length = 0;
    this.slices[this.slice] = now;
    return true;
  }

  // Moves one edit between `earlier` and `later`.
  travel(from, to) {
    const [slice, runs] = from.pop();
    to.push([slice, this.slices[slice]]);
    this.slices[slice] = runs;
    this.turnTo(this.slice);
  }

  // Paints each pixel within the brush's radii of the line between two pixels, and gives the box around them.
  stroke([x0, y0], [x1, y1], [rx, ry], index) {
    const around = (a, b, radius, limit) => [
      Math.max(Math.ceil(Math.min(a, b) - radius), 0),
      Math.min(Math.floor(Math.max(a, b) + radius) + 1, limit),
    ];
    const [[left, right], [top, bottom]] = [around(x0, x1, rx, this.width), around(y0, y1, ry, this.height)];
    const [dx, dy] = [(x1 - x0) / rx, (y1 - y0) / ry];
    for (let y = top; y < bottom; y++) {
      for (let x = left; x < right; x++) {
        const px = (x - x0) / rx;
        const py = (y - y0) / ry;
        const along = Math.min(Math.max((px * dx + py * dy) / (dx * dx + dy * dy || 1), 0), 1);
        if ((px - along * dx) ** 2 + (py - along * dy) ** 2 <= 1) this.pixels[y * this.width + x] = index;
      }
    }
    return [left, top, right, bottom];
  }

  // Paints the area of one class around a pixel, a row at a time. It does not pass between pixels' corners.
  flood([x, y], index) {
    const { pixels, width, height } = this;
    const open = x >= 0 && x < width && y >= 0 && y < height ? [y * width + x] : [];
    const replaced = pixels[open[0]];
    while (open.length && replaced !== index) {
      let left = open.pop();
      if (pixels[left] !== replaced) continue;
      let right = left + 1;
      while (left % width && pixels[left - 1] === replaced) left--;
      while (right % width && pixels[right] === replaced) right++;
      pixels.fill(index, left, right);
      for (const row of [-width, width]) {
        for (let at = left + row; at < right + row; at++) {
          if (pixels[at] === replaced && (at === left + row || pixels[at - 1] !== replaced)) open.push(at);
        }
      }
    }
  }
}
