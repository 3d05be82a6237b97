"""Test images with their true and predicted outlines, beside maps of uncertainty."""

import numpy as np
from matplotlib.axes import Axes

from feal.maths.arrays import Array
from feal.report import canvas, samples
from feal.report.canvas import Look
from feal.report.page import Figure, Section
from feal.report.results import Run
from feal.schema import IGNORED

MOST_SITES = 6
GAP = 0.04
OUTLINES = {"truth": ("true", Look("#56b4e9", "")), "predicted": ("predicted", Look("#f0c800", "", "--"))}


def section(run: Run) -> Section:
    views, remark = samples.read(run, lambda site: site.outlines_view, MOST_SITES)
    if not views:
        return Section("Outlines", [], remark)
    evidential = run.record.evidential
    maps = {"aleatoric": "Aleatoric", "epistemic": "Epistemic"} if evidential else {"aleatoric": "Entropy"}
    ranges = {
        key: np.percentile(np.concatenate([view.arrays[key].ravel() for view in views.values()]), [1, 99])
        for key in maps
    }
    figures = [
        Figure(
            f"outlines-{number}",
            site,
            "Where the two outlines part, the maps should be bright.",
            _site(view, maps, ranges),
        )
        for number, (site, view) in enumerate(views.items(), 1)
    ]
    lead = (
        "Test images that show something, at even steps and whatever their score. In the maps, brighter is "
        f"more uncertain, on one scale for all sites. {remark}"
    )
    return Section("Outlines", figures, lead, shows_samples=True)


def _site(view: samples.View, maps: dict[str, str], ranges: dict[str, Array]) -> bytes:
    axes, images = canvas.panel(), view.arrays["images"]
    axes.set_axis_off()
    tall = images.shape[1] / images.shape[2]
    for row, image in enumerate(images):
        top = row * (tall + GAP)
        boxes = [(c * (1 + GAP), c * (1 + GAP) + 1, top + tall, top) for c in range(1 + len(maps))]
        picture = image if image.shape[-1] == 3 else image[..., :1].repeat(3, axis=-1)
        axes.imshow(picture, extent=boxes[0], aspect="auto", interpolation="none")
        for key, (_, look) in OUTLINES.items():
            _outline(axes, view.arrays[key][row], top, look)
        for key, box in zip(maps, boxes[1:], strict=True):
            low, high = ranges[key]
            values = view.arrays[key][row]
            axes.imshow(values, "magma", vmin=low, vmax=high, extent=box, aspect="auto", interpolation="none")
    titles = [
        "Outlines",
        *(f"{name}\n{ranges[key][0]:.3g} to {ranges[key][1]:.3g}" for key, name in maps.items()),
    ]
    across, down = len(titles) * (1 + GAP) - GAP, len(images) * (tall + GAP)
    unit = (canvas.WIDTH - 8) / across
    for column, title in enumerate(titles):
        axes.text(column * (1 + GAP) + 0.5, -32 / unit, title, ha="center", va="top")
    axes.set(xlim=(0, across), ylim=(down, -32 / unit))
    return canvas.svg(axes, list(OUTLINES.values()), left=4, right=4, bottom=0, height=down * unit + 32)


def _outline(axes: Axes, mask: Array, top: float, look: Look) -> None:
    """The padding closes an outline that meets the image's edge."""
    height, width = mask.shape
    x, y = ((np.arange(-1, size + 1) + 0.5) / width for size in (width, height))
    for value in np.setdiff1d(mask, (0, IGNORED)):
        inside = np.pad(mask == value, 1).astype(float)
        axes.contour(x, top + y, inside, [0.5], colors=look.color, linestyles=look.linestyle, linewidths=2)
