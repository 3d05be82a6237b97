// The window: which of a scan's values are black and white. It is chosen from a list, typed, or dragged.

import { element } from "../dom.js";

// Each is a level and a width, in Hounsfield units.
const CT = {
  "Soft tissue": [40, 400],
  Lung: [-600, 1500],
  Bone: [400, 1800],
  Liver: [60, 160],
  Brain: [40, 80],
};
const [FIRST, CUSTOM] = ["Default", "Custom"];

// Hounsfield units mean the same in every scan, so a reader's choice holds for the next.
let chosenForCt = null;

// Rounds to a thousandth or so of `width`.
const rounded = (value, width) =>
  Number(value.toFixed(Math.min(Math.max(2 - Math.floor(Math.log10(width)), 0), 100)));

export class Contrast {
  #chosen = new Map();
  #list = element("select", { ariaLabel: "Window" });
  #level = element("input", { type: "number", step: "any" });
  #width = element("input", { type: "number", step: "any", min: 0 });

  constructor(onChange) {
    this.onChange = onChange;
    const labels = [element("label", {}, "Level ", this.#level), element("label", {}, "Width ", this.#width)];
    this.element = element("span", { className: "contrast" }, this.#list, ...labels);
    this.#list.onchange = () => {
      this.#choose(this.#list.value);
      this.#list.blur();
    };
    for (const field of [this.#level, this.#width]) {
      field.onchange = () => this.#type();
      field.addEventListener("keydown", ({ key }) => {
        if (key === "Enter" || key === "Escape") field.blur();
      });
    }
  }

  // Takes up a channel, in the window that it had last.
  use(channel) {
    if (channel === this.channel) return this.onChange();
    const [black, white] = channel.window;
    this.channel = channel;
    this.presets = { [FIRST]: [(black + white) / 2, white - black], ...(channel.is_ct && CT) };
    const custom = element("option", { hidden: true }, CUSTOM);
    this.#list.replaceChildren(...Object.keys(this.presets).map((name) => new Option(name)), custom);
    this.#choose(...((channel.is_ct ? chosenForCt : this.#chosen.get(channel)) ?? [FIRST]));
  }

  next() {
    const names = Object.keys(this.presets);
    this.#choose(names[(names.indexOf(this.#list.value) + 1) % names.length]);
  }

  // To the right is wider, and down is a higher level.
  drag([x0, y0]) {
    const { level, width } = this;
    return {
      move: ([x, y]) => {
        const wider = width * 2 ** ((x - x0) / 150);
        this.#choose(CUSTOM, [rounded(level + (width * (y - y0)) / 300, wider), rounded(wider, wider)]);
      },
    };
  }

  text(value) {
    return `${Number(value.toPrecision(6))}${this.channel.is_ct ? " HU" : ""}`;
  }

  #type() {
    const [level, width] = [this.#level.valueAsNumber, this.#width.valueAsNumber];
    this.#choose(CUSTOM, [Number.isFinite(level) ? level : this.level, width > 0 ? width : this.width]);
  }

  #choose(name, window = null) {
    [this.level, this.width] = window ?? this.presets[name];
    if (this.channel.is_ct) chosenForCt = [name, window];
    this.#chosen.set(this.channel, [name, window]);
    this.#list.value = name;
    [this.#level.value, this.#width.value] = window ?? [
      rounded(this.level, this.width),
      rounded(this.width, this.width),
    ];
    this.onChange();
  }
}
