// Scrolling through a volume. The brush turns only with the picture, so no stroke lands on a slice that is not shown.
const $ = (id) => document.getElementById(id);
let volume = null;

// `address(slice)` is a slice's picture, and `image` shows the middle one.
export function offer(slices, image, address, brush, complain) {
  volume = slices && { image, address, brush, complain };
  $("slices").hidden = !slices;
  if (!slices) return;
  $("slice").max = slices - 1;
  return turnTo(Math.floor(slices / 2));
}

export async function turnTo(wanted) {
  if (!volume) return;
  $("slice").value = wanted;
  const [shown, slice, next] = [volume, Number($("slice").value), new Image()];
  next.src = shown.address(slice);
  const arrived = await next.decode().then(() => true, () => shown.complain("That slice could not be loaded."));
  if (!arrived || shown !== volume || slice !== Number($("slice").value)) return;
  shown.image.replaceWith(Object.assign(next, { alt: shown.image.alt }));
  shown.image = next;
  if (shown.brush) shown.brush.turnTo(slice);
  $("slice-number").textContent = `Slice ${slice + 1} of ${Number($("slice").max) + 1}`;
}

export const scroll = (steps) => turnTo(Number($("slice").value) + steps);

$("slice").oninput = () => scroll(0);
$("stage").addEventListener("wheel", (event) => {
  if (!volume || event.ctrlKey || event.shiftKey || !event.deltaY) return;
  event.preventDefault();
  scroll(Math.sign(event.deltaY));
}, { passive: false });
