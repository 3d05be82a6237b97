// An image or a scan on a stage, with its tools. This module decides what a drag and the wheel do.

import { element } from "../dom.js";
import { button, group, zoomButtons } from "./commands.js";
import * as fetching from "./fetching.js";
import { follow, placeOf, wheelZoom } from "./gestures.js";
import { Mask } from "./mask.js";
import { Painter } from "./painter.js";
import { Scan } from "./scan.js";
import { Stage } from "./stage.js";

// What the main button or one finger can do, as buttons of which one is pressed.
function toolbox(stage, labels) {
  const box = { buttons: {}, actions: {} };
  for (const [name, label] of Object.entries(labels)) {
    box.actions[name] = () => {
      box.tool = stage.element.dataset.tool = name;
      for (const [other, made] of Object.entries(box.buttons)) made.ariaPressed = other === name;
    };
    box.buttons[name] = button(name, label, box.actions[name]);
  }
  Object.values(box.actions)[0]();
  return box;
}

export async function loadPicture(preview, options) {
  const { address, draws, start, onProblem } = options;
  const scan = preview.channels.length ? await Scan.load(address, preview, onProblem) : null;
  const image = scan ? null : await fetching.image(`${address}/picture`);
  const mask = draws ? new Mask(preview.slices ?? 1, preview.picture, start) : null;
  const stage = new Stage(preview, image ?? scan.canvas);
  const surface = stage.element;
  const painter = mask && new Painter(mask, stage, scan, preview.pose.aspect, options);
  const box = toolbox(stage, {
    ...(mask && { brush: "Brush", fill: "Fill" }),
    move: "Move",
    ...(scan && { window: "Window" }),
  });
  const readout = surface.appendChild(element("output", { className: "readout", ariaLive: "off" }));
  surface.classList.toggle("drawn-on", draws);

  const drags = {
    brush: (place) => painter.brush(place),
    fill: (place) => painter.fill(place),
    move: () => ({ move: (to, from) => stage.pinch(from, to, 1) }),
    window: (place) => scan.contrast.drag(place),
  };
  // On a Mac, a click with Control is the right button.
  function toolFor({ button: pressed, ctrlKey }) {
    if (pressed === 0 && !ctrlKey) return box.tool;
    return scan && (pressed === 2 || ctrlKey) ? "window" : "move";
  }
  follow(
    surface,
    (place, event) => drags[toolFor(event)](place),
    (from, to, factor) => stage.pinch(from, to, factor),
  );

  let hover = null;
  function point(place = hover) {
    hover = place;
    readout.value = place && scan ? scan.valueAt(stage.pixelAt(place)) : "";
    painter?.point(place);
  }
  for (const type of ["pointerdown", "pointermove"])
    surface.addEventListener(type, (event) => point(placeOf(event, surface)));
  surface.onpointerleave = () => point(null);
  stage.onMoved = point;
  if (scan) {
    scan.onTurned = () => {
      painter?.turn();
      point();
    };
  }

  surface.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      if (painter?.drawing) return;
      if (scan?.footer && !event.ctrlKey && !event.metaKey) scan.scroll(event);
      else stage.zoom(wheelZoom(event), placeOf(event, surface));
    },
    { passive: false },
  );

  const { brush, fill, move, window: contrast } = box.buttons;
  const dragging = scan ? [group(...(mask ? [] : [move]), contrast), ...scan.controls] : [];
  return {
    painter,
    actions: { ...stage.actions, ...scan?.actions, ...painter?.actions, ...((scan || mask) && box.actions) },
    main: [
      element("div", { className: "toolbar" }, ...dragging, zoomButtons(stage.actions)),
      surface,
      scan?.footer,
    ],
    tools: painter ? [group(brush, fill, move), ...painter.controls] : [],
    mount() {
      for (const part of [stage, scan, painter]) part?.mount();
    },
    unmount() {
      stage.unmount();
      scan?.hold(false);
    },
  };
}
