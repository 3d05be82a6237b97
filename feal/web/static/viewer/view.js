// A view shows one sample. It is loaded apart from the document, so the next can be ready before it is wanted.
// Text from the data only ever becomes a text node.

import { element } from "../dom.js";
import { COMMANDS, obey } from "./commands.js";
import * as fetching from "./fetching.js";
import { loadPicture } from "./picture.js";
import { loadSignal } from "./signal.js";
import { loadSound } from "./sound.js";

export { colour } from "./painter.js";
export const KEYS = Object.values(COMMANDS);

function loadRow({ fields }) {
  const pairs = fields.map(([name, cell]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, cell)),
  );
  return { actions: {}, main: [element("div", { className: "stage row" }, element("dl", {}, ...pairs))] };
}

function loaderFor({ span, picture, signal, points }) {
  if (picture) return span ? loadSound : loadPicture;
  return points || signal.length ? loadSignal : loadRow;
}

// `address` is the sample's. If the reader `draws`, the mask begins as the runs in `start`, or empty.
// `paint()` gives the class to paint with, and `onChange()` follows each edit. `onProblem(text)` is told of failures.
export async function loadView(options) {
  const preview = await fetching.json(options.address);
  const { actions, main, tools = [], painter, mount, unmount } = await loaderFor(preview)(preview, options);
  return {
    preview,
    keys: Object.keys(actions).flatMap((name) => COMMANDS[name] ?? []),
    mount(mainPlace, toolsPlace) {
      mainPlace.replaceChildren(element("div", { className: "view" }, ...main.filter(Boolean)));
      toolsPlace.replaceChildren(
        ...(tools.length ? [element("div", { className: "view-tools" }, ...tools)] : []),
      );
      mount?.();
    },
    unmount: () => unmount?.(),
    runs: () => painter.mask.runs(),
    get drawing() {
      return Boolean(painter?.drawing);
    },
    key: (event) => obey(event, actions, painter?.drawing),
  };
}
