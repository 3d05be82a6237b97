// A scan's true values, a slice at a time. `slice` is always the one on the canvas, whatever is on its way.

import { element } from "../dom.js";
import { button } from "./commands.js";
import { Contrast } from "./contrast.js";
import * as fetching from "./fetching.js";

export class Scan {
  #wanted;
  #loading = null;
  #wheel = 0;
  #label = element("span", { className: "slice-number" });
  onTurned = () => {};

  static async load(address, preview, onProblem) {
    const scan = new Scan(address, preview, onProblem);
    scan.values = await scan.#fetch(scan.#wanted);
    return scan;
  }

  constructor(address, { picture: [height, width], slices, channels }, onProblem) {
    Object.assign(this, { address, channels, onProblem, slices: slices ?? 1, channel: 0 });
    this.slice = Math.floor(this.slices / 2);
    this.#wanted = { slice: this.slice, channel: 0 };
    this.canvas = element("canvas", {
      className: "scan",
      width,
      height,
      role: "img",
      ariaLabel: "The sample",
    });
    this.contrast = new Contrast(() => this.#draw());
    this.slider = element("input", { type: "range", min: 0, max: this.slices - 1, ariaLabel: "Slice" });
    this.slider.oninput = () => this.turnTo(Number(this.slider.value));
    this.actions = { preset: () => this.contrast.next() };
    this.controls = [this.contrast.element];
    if (this.slices > 1) {
      this.actions.slice = (key) => this.step(key === "arrowup" ? -1 : 1);
      const [back, on] = [-1, 1].map((step) =>
        button(`step${step}`, step < 0 ? "‹" : "›", () => this.step(step)),
      );
      [back.ariaLabel, on.ariaLabel] = ["Previous slice", "Next slice"];
      this.footer = element("div", { className: "footer" }, this.#label, back, this.slider, on);
    }
    if (channels.length > 1) {
      this.actions.channel = () =>
        this.turnTo(this.#wanted.slice, (this.#wanted.channel + 1) % channels.length);
      this.channelButton = button("channel", "Channel", this.actions.channel);
      this.controls.push(this.channelButton);
    }
  }

  mount() {
    this.contrast.use(this.channels[this.channel]);
    this.#describe();
  }

  step(steps) {
    this.turnTo(Math.min(Math.max(this.#wanted.slice + steps, 0), this.slices - 1));
  }

  // A notch of a wheel is one slice, and so are many of a touchpad's small turns.
  scroll({ deltaY, deltaMode }) {
    this.#wheel += deltaY * (deltaMode ? 40 : 1);
    if (Math.abs(this.#wheel) < 40) return;
    this.step(Math.sign(this.#wheel));
    this.#wheel = 0;
  }

  // Resolves once that slice is shown, or has failed, or another is wanted and shown.
  turnTo(slice, channel = this.#wanted.channel) {
    if (!this.isHeld) this.#wanted = { slice, channel };
    this.slider.value = this.#wanted.slice;
    this.#loading ??= this.#catchUp().finally(() => (this.#loading = null));
    return this.#loading;
  }

  // While it is held, the slice stays. One that is on its way is dropped.
  hold(isHeld) {
    this.isHeld = isHeld;
    this.#wanted = { slice: this.slice, channel: this.channel };
    this.#describe();
  }

  valueAt([x, y]) {
    const { width, height } = this.canvas;
    return x >= 0 && x < width && y >= 0 && y < height ? this.contrast.text(this.values[y * width + x]) : "";
  }

  get #isBehind() {
    return this.#wanted.slice !== this.slice || this.#wanted.channel !== this.channel;
  }

  #fetch({ slice, channel }) {
    return fetching.numbers(
      `${this.address}/slices/${slice}?channel=${channel}`,
      this.channels[channel].dtype,
    );
  }

  async #catchUp() {
    while (this.#isBehind) {
      const asked = this.#wanted;
      const values = await this.#fetch(asked).catch(() => null);
      if (!this.#isBehind) break;
      if (values) {
        Object.assign(this, asked, { values });
        this.contrast.use(this.channels[this.channel]);
        this.onTurned();
      } else if (asked === this.#wanted) {
        this.onProblem(
          `Slice ${asked.slice + 1} could not be loaded, so slice ${this.slice + 1} is still shown.`,
        );
        this.#wanted = { slice: this.slice, channel: this.channel };
      }
      this.#describe();
    }
  }

  #describe() {
    this.slider.value = this.#wanted.slice;
    this.#label.textContent = `Slice ${this.slice + 1} of ${this.slices}`;
    if (this.channelButton)
      this.channelButton.firstChild.data = `Channel ${this.channel + 1} of ${this.channels.length}`;
  }

  #draw() {
    const {
      values,
      canvas,
      contrast: { level, width },
    } = this;
    const slope = (this.channels[this.channel].inverted ? -255 : 255) / width;
    this.pixels ??= new ImageData(canvas.width, canvas.height);
    const { data } = this.pixels;
    for (let at = 0, to = 0; at < values.length; at++, to += 4) {
      data[to] = data[to + 1] = data[to + 2] = 127.5 + (values[at] - level) * slope;
      data[to + 3] = 255;
    }
    canvas.getContext("2d").putImageData(this.pixels, 0, 0);
  }
}
