// Pointers become one drag at a time, or a pinch. Places are [x, y] in the surface's own CSS pixels.

// A finger that has moved less than this when a second one lands was the start of a pinch.
const SLIP = 24;

const distance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);
const middle = ([x0, y0], [x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];

export function placeOf(event, surface) {
  const { left, top } = surface.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

// The factor by which a turn of the wheel zooms. A touchpad's pinch comes as many small turns.
export const wheelZoom = ({ deltaY, deltaMode }) =>
  1.01 ** -Math.min(Math.max(deltaY * (deltaMode ? 20 : 1), -22), 22);

// `begin(place, event)` gives a drag: `{ move(to, from), end(travel), cancel() }`, of which only `move` is needed.
// `pinch(from, to, factor)` is told how the middle between two fingers has moved, and how they have spread.
export function follow(surface, begin, pinch) {
  const pointers = new Map();
  let drag = null;
  let travel = 0;

  function finish(keep) {
    const finished = drag;
    drag = null;
    if (keep) finished?.end?.(travel);
    else finished?.cancel?.();
  }

  function release(event) {
    if (pointers.delete(event.pointerId)) finish(event.type !== "pointercancel" || travel > SLIP);
  }

  surface.onpointerdown = (event) => {
    const isFinger = event.pointerType === "touch";
    // A hand may rest on the screen while a pen draws, and may have landed first.
    if (pointers.size && [...pointers.values()].some((other) => !other.isFinger)) return;
    finish(isFinger && travel > SLIP);
    if (!isFinger) pointers.clear();
    const place = placeOf(event, surface);
    pointers.set(event.pointerId, { place, isFinger, buttons: event.buttons });
    surface.setPointerCapture(event.pointerId);
    travel = 0;
    if (pointers.size === 1 && event.isPrimary) drag = begin(place, event);
  };

  surface.onpointermove = (event) => {
    const pointer = pointers.get(event.pointerId);
    if (!pointer) return;
    // With two buttons down, letting go of the first is only a move.
    if (!pointer.isFinger && !(event.buttons & pointer.buttons)) return release(event);
    const other = [...pointers.values()].find((one) => one !== pointer)?.place;
    const coalesced = (drag && event.getCoalescedEvents?.()) || [];
    for (const step of coalesced.length ? coalesced : [event]) {
      const [from, to] = [pointer.place, placeOf(step, surface)];
      pointer.place = to;
      travel += distance(from, to);
      drag?.move(to, from);
      if (pointers.size === 2)
        pinch(middle(from, other), middle(to, other), distance(to, other) / distance(from, other) || 1);
    }
  };

  surface.onpointerup = surface.onpointercancel = surface.onlostpointercapture = release;
  // Chromium would take a quick drag for a fling, and the next tap, on any button, for the end of that.
  surface.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
  surface.oncontextmenu = surface.onauxclick = (event) => event.preventDefault();
}
