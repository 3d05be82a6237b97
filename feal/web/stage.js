// One sample, as a picture, a table or a plot. Text from the data only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const stage = document.getElementById("stage");
let picture = null;
let zoom = 1;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function show(preview, image, overlay, soundAddress) {
  picture = image && element("div", { className: "picture" }, image, ...(overlay ? [overlay] : []));
  stage.replaceChildren(picture ?? (preview.signal.length ? plot(preview.signal) : table(preview.fields)));
  stage.classList.toggle("dark", Boolean(picture));
  document.getElementById("zoom").hidden = !picture;
  document.getElementById("sound").replaceChildren(...(preview.span ? player(preview.span, soundAddress) : []));
  magnify(0);
}

// A factor of 0 fits the picture to the stage. What is in the middle stays there.
export function magnify(factor) {
  if (!picture) return;
  zoom = Math.min(Math.max(zoom * factor, 1), 32);
  const { naturalWidth: width, naturalHeight: height } = picture.firstChild;
  const middle = [(stage.scrollLeft + stage.clientWidth / 2) / stage.scrollWidth,
                  (stage.scrollTop + stage.clientHeight / 2) / stage.scrollHeight];
  const scale = zoom * Math.min(stage.offsetWidth / width, stage.offsetHeight / height);
  picture.style.width = `${Math.floor(width * scale)}px`;
  picture.style.height = `${Math.floor(height * scale)}px`;
  stage.scrollTo(middle[0] * stage.scrollWidth - stage.clientWidth / 2, middle[1] * stage.scrollHeight - stage.clientHeight / 2);
}

function table(fields) {
  const rows = fields.map(([name, value]) => element("tr", {}, element("th", {}, name), element("td", {}, value || "–")));
  return element("table", {}, ...rows);
}

// Each channel has a band and a scale to itself.
function plot(channels) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", `0 0 ${Math.max(channels[0].length - 1, 1)} ${channels.length}`);
  svg.setAttribute("preserveAspectRatio", "none");
  channels.forEach((values, band) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const points = values.map((value, x) => `${x},${band + 0.95 - (0.9 * (value - low)) / (high - low || 1)}`);
    svg.appendChild(document.createElementNS(SVG, "polyline")).setAttribute("points", points.join(" "));
  });
  return svg;
}

function player([start, end], src) {
  return [element("audio", { controls: true, src }), `${start.toFixed(2)} to ${end.toFixed(2)} s of its recording`];
}

new ResizeObserver(() => magnify(1)).observe(stage, { box: "border-box" });
stage.addEventListener("wheel", (event) => {
  if (!event.ctrlKey || !picture) return;
  event.preventDefault();
  magnify(event.deltaY < 0 ? 1.15 : 1 / 1.15);
}, { passive: false });
