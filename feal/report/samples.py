"""These topics show what the model made of single samples, and need the files in the sites' folders."""

import io
from collections.abc import Callable, Iterator
from operator import methodcaller
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from PIL import Image

from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.report import canvas, words
from feal.report.canvas import Drawing, Look
from feal.report.page import Figure, Gallery, Topic
from feal.report.results import Run
from feal.schema import IGNORED
from feal.storage import store
from feal.storage.folders import SiteFolder

MOST_SITES = 8
CHOSEN, OTHERS = Look(canvas.RED, "D", ""), Look("#7b8794", "o", "")
LEGEND = (("chosen", CHOSEN), ("rest of the pool", OTHERS))
MOST_OUTLINED = 6
GAP = 0.04
OUTLINES = {"truth": ("true", Look("#56b4e9", "")), "predicted": ("predicted", Look("#f0c800", "", "--"))}
Views = dict[str, Arrays]
"""By site, what it kept about some of its samples for the report, with their `ids`."""


def read(run: Run, file_of: Callable[[SiteFolder], Path], most: int) -> tuple[Views, str]:
    """Read the first sites' views of one kind, and a sentence on those that are left out."""
    views, damaged = {}, []
    files = {site: file_of(SiteFolder(run.folder.site(site))) for site in run.record.sites}
    for site, file in [(site, file) for site, file in files.items() if file.is_file()][:most]:
        try:
            arrays, header = store.read_arrays(file)
            views[site] = arrays | {"ids": np.array(header["ids"], object)}
        except store.DamagedFile as error:
            damaged.append(str(error))
    if not views:
        return {}, " ".join(damaged)
    partial = [f"{len(views)} of the {len(files)} sites are shown."] if len(views) < len(files) else []
    source = "This comes from the sites' own folders, and was never sent."
    return views, " ".join([source, *partial, *damaged])


def last_query(run: Run) -> Topic:
    # Once the pools are used up, a cycle has no query.
    for cycle in range(len(run.cycles), 1, -1):
        views, remark = read(run, methodcaller("query_view", cycle), MOST_SITES)
        if views:
            lead = f"The pools as the global model saw them when it chose cycle {cycle}'s labels. {remark}"
            return Topic("The last query", [*_figures(run, views)], lead, shows_samples=True)
        if remark:
            return Topic("The last query", [], remark)
    return Topic("The last query", [])


def _joined(views: Views, name: str) -> Array:
    return np.concatenate([view[name] for view in views.values()])


def _figures(run: Run, views: Views) -> Iterator[Figure | Gallery]:
    if run.record.evidential:
        yield _by_site(views, [view["aleatoric"] for view in views.values()], "Aleatoric uncertainty")
        yield _plane(views)
        if run.target.one_class:
            yield _dirichlets(_joined(views, "alpha").astype(float), run.record.agreed.classes)
    elif run.target.one_class:
        yield _by_site(views, [dirichlet.entropy(view["alpha"]) for view in views.values()], "Entropy")
    if rows := {site: _thumbnails(view) for site, view in views.items() if "thumbnails" in view}:
        reading = "Each site's first choices, in order. Point at one for its id."
        yield Gallery("What was chosen", reading, rows)


def _scatter(axes: Axes, x: Array, y: Array, chosen: Array) -> None:
    axes.plot(x[~chosen], y[~chosen], **OTHERS._asdict(), markersize=3, alpha=0.6, mew=0)
    axes.plot(x[chosen], y[chosen], **CHOSEN._asdict(), markersize=3.5, mew=0)


def _by_site(views: Views, values: list[Array], name: str) -> Figure:
    axes = canvas.panel(name)
    axes.grid(axis="x")
    # Multiples of the golden ratio spread the points evenly, with no random draw.
    heights = [row + 0.6 * (np.arange(len(v)) * 0.618 % 1 - 0.5) for row, v in enumerate(values)]
    _scatter(axes, np.concatenate(values), np.concatenate(heights), _joined(views, "chosen"))
    return Figure(
        "uncertainty-by-site",
        f"{name} at each site",
        "Each point is a sample: those chosen, and a random part of the rest. Further right, the model finds "
        "it more ambiguous. Rows that differ suggest that the sites' data differ.",
        canvas.finish(axes, LEGEND, canvas.name_rows(axes, list(views))),
    )


def _plane(views: Views) -> Figure:
    axes = canvas.panel("Aleatoric uncertainty", "Epistemic uncertainty")
    _scatter(axes, *(_joined(views, name) for name in ("aleatoric", "epistemic", "chosen")))
    return Figure(
        "epistemic-aleatoric",
        "Epistemic against aleatoric uncertainty",
        "To the right are ambiguous samples, and at the top those for which the model has little evidence. "
        "The marked points show which kind the strategy asked for.",
        canvas.finish(axes, LEGEND),
    )


def relative_density(alpha: Array, shares: Array) -> Array:
    """Give Dir(α)'s density at points (..., classes) inside the simplex, over its largest among them."""
    log = np.log(shares) @ (alpha - 1)
    return np.asarray(np.exp(log - log.max()))


def _dirichlets(alpha: Array, classes: list[str]) -> Figure:
    epistemic = dirichlet.epistemic(alpha)
    order = np.argsort(epistemic)
    examples = {"Most certain": order[0], "Median": order[len(order) // 2], "Least certain": order[-1]}
    axes = canvas.panel()
    axes.set(xlim=(0, 3.9), ylim=(-0.55, 1.35))
    axes.set_axis_off()
    corners = np.array([(0, 0), (1, 0), (0.5, 0.866)])[: len(classes)]
    for place, (title, row) in enumerate(examples.items()):
        top, left = np.argsort(-alpha[row], kind="stable")[:3], 0.15 + 1.3 * place
        shown = alpha[row, top]
        if len(top) == 2:
            x = np.linspace(0.002, 0.998, 250)
            density = 0.866 * relative_density(shown, np.stack([1 - x, x], axis=-1))
            axes.fill_between(left + x, density, color=canvas.BLUE, alpha=0.5)
        else:
            y, x = np.meshgrid(*2 * [(np.arange(96) + 0.5) / 96], indexing="ij")
            shares = np.stack([1 - x - y / 2, x - y / 2, y], axis=-1)
            inside, density = shares.min(axis=-1) > 0, np.full(x.shape, np.nan)
            density[inside] = relative_density(shown, shares[inside])
            box = (left, left + 1, 0, 0.866)
            axes.imshow(density, "Blues", vmin=0, vmax=1, extent=box, origin="lower", aspect="auto")
        axes.add_patch(Polygon(corners + np.array([left, 0]), fill=False, edgecolor=canvas.GREY))
        axes.plot(*(dirichlet.mean(shown[None])[0] @ corners + (left, 0)), "o", color=canvas.RED)
        for (across, up), index in zip(corners, top, strict=True):
            name = words.short(classes[index], 16 if up else 9)
            at = left + 0.5 + 0.76 * (across - 0.5), up + (0.05 if up else -0.16)
            axes.text(*at, name, ha="center", fontsize=11, color=canvas.GREY)
        axes.text(left + 0.5, 1.2, title, ha="center")
        axes.text(left + 0.5, -0.42, "α " + ", ".join(map(_rounded, shown)), ha="center", fontsize=10)
    return Figure(
        "dirichlets",
        "Three samples' Dirichlet distributions",
        f"The model's belief about the probabilities of a sample's {len(corners)} likeliest classes, with "
        "the mean as a dot, in order of epistemic uncertainty. Mass in a corner is a firm prediction; mass "
        "spread wide is a lack of evidence.",
        canvas.finish(axes, left=4, right=4, bottom=4, height=210),
    )


def _rounded(alpha: float) -> str:
    return f"{alpha:.0f}" if 10 <= alpha < 1e5 else f"{alpha:.2g}"


def _thumbnails(view: Arrays) -> list[tuple[str, bytes]]:
    return list(zip(view["ids"], map(_png, view["thumbnails"]), strict=False))


def _png(pixels: Array) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels if pixels.shape[-1] == 3 else pixels[..., 0]).save(content, "PNG")
    return content.getvalue()


def outlines(run: Run) -> Topic:
    views, remark = read(run, lambda site: site.outlines_view, MOST_OUTLINED)
    if not views:
        return Topic("Outlines", [], remark)
    evidential = run.record.evidential
    maps = {"aleatoric": "Aleatoric", "epistemic": "Epistemic"} if evidential else {"aleatoric": "Entropy"}
    pixels = {key: np.concatenate([view[key].ravel() for view in views.values()]) for key in maps}
    ranges = {key: np.percentile(values, [1, 99]) for key, values in pixels.items()}
    reading = "Where the two outlines part, the maps should be bright."
    figures = [
        Figure(f"outlines-{number}", site, reading, _outlined(view, maps, ranges))
        for number, (site, view) in enumerate(views.items(), 1)
    ]
    lead = (
        "Test images that show something, at even steps and whatever their score. In the maps, brighter is "
        f"more uncertain, on one scale for all sites. {remark}"
    )
    return Topic("Outlines", figures, lead, shows_samples=True)


def _outlined(view: Arrays, maps: dict[str, str], ranges: dict[str, Array]) -> Drawing:
    axes, images = canvas.panel(), view["images"]
    axes.set_axis_off()
    tall = images.shape[1] / images.shape[2]
    for row, image in enumerate(images):
        top = row * (tall + GAP)
        boxes = [(c * (1 + GAP), c * (1 + GAP) + 1, top + tall, top) for c in range(1 + len(maps))]
        picture = image if image.shape[-1] == 3 else image[..., :1].repeat(3, axis=-1)
        axes.imshow(picture, extent=boxes[0], aspect="auto", interpolation="none")
        for key, (_, look) in OUTLINES.items():
            _outline(axes, view[key][row], top, look)
        for key, box in zip(maps, boxes[1:], strict=True):
            low, high = ranges[key]
            values = view[key][row]
            axes.imshow(values, "magma", vmin=low, vmax=high, extent=box, aspect="auto", interpolation="none")
    titles = ["Outlines"]
    titles += [f"{name}\n{ranges[key][0]:.3g} to {ranges[key][1]:.3g}" for key, name in maps.items()]
    across, down = len(titles) * (1 + GAP) - GAP, len(images) * (tall + GAP)
    unit = (canvas.WIDTH - 8) / across
    for column, title in enumerate(titles):
        axes.text(column * (1 + GAP) + 0.5, -32 / unit, title, ha="center", va="top")
    axes.set(xlim=(0, across), ylim=(down, -32 / unit))
    return canvas.finish(axes, list(OUTLINES.values()), left=4, right=4, bottom=0, height=down * unit + 32)


def _outline(axes: Axes, mask: Array, top: float, look: Look) -> None:
    """The padding closes an outline that meets the image's edge."""
    height, width = mask.shape
    x, y = ((np.arange(-1, size + 1) + 0.5) / width for size in (width, height))
    for value in np.setdiff1d(mask, (0, IGNORED)):
        inside = np.pad(mask == value, 1).astype(float)
        axes.contour(x, top + y, inside, [0.5], colors=look.color, linestyles=look.linestyle, linewidths=2)
