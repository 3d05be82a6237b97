"""Several topics use these kinds of chart. Each returns a finished drawing."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize, PowerNorm
from matplotlib.ticker import MaxNLocator

from feal.maths.arrays import Array
from feal.report import canvas, words
from feal.report.canvas import Drawing, Legend, Look
from feal.report.statistics import Estimate

MOST_MARKED = 25
MOST_WRITTEN = 200


class Trace(NamedTuple):
    """A trace is one line of a chart, with its band."""

    name: str
    """Empty for a line that the legend leaves out."""
    look: Look
    x: Array
    y: Array
    band: Array | None = None
    """The lower and the upper ends of the intervals, which are NaN where there is none."""


class Lines(NamedTuple):
    """These are the lines of one panel, with the titles of its axes."""

    series: Sequence[Trace]
    x: str
    y: str
    ceiling: Estimate | None = None
    """It is drawn across the panel."""
    limits: tuple[float, float] | None = None
    """Of a y that is a share. Without them, x is a count."""
    possible: tuple[float, float] = (0, 1)
    """Bands are cut to these scores, which a t interval may exceed."""

    def drawn(self) -> Drawing:
        axes = canvas.panel(self.x, self.y)
        return canvas.finish(axes, _plot(axes, self))


def side_by_side(panels: Sequence[tuple[str, Lines]]) -> Drawing:
    """Draw each titled panel in one figure, with one legend."""
    made: list[Axes] = []
    legend: dict[str, Look] = {}
    for title, lines in panels:
        made.append(axes := canvas.panel(lines.x, lines.y, made[0] if made else None))
        axes.set_title("\n".join(textwrap.wrap(words.short(title, 90), 34)), fontsize=12)
        legend |= _plot(axes, lines, ticks=4)
    return canvas.finish_grid(made, list(legend.items()))


def _plot(axes: Axes, lines: Lines, ticks: int = 6) -> Legend:
    series, _, _, ceiling, limits, possible = lines
    axes.grid(axis="y")
    for line in series:
        marked = line.look if len(line.x) <= MOST_MARKED else line.look._replace(marker="")
        axes.plot(line.x, line.y, **marked._asdict())
        if line.band is None:
            continue
        low, high = np.clip(line.band, *possible)
        if len(set(line.x[~np.isnan(low)])) > 1:
            axes.fill_between(line.x, low, high, color=line.look.color, alpha=0.13, linewidth=0)
        else:
            axes.vlines(line.x, low, high, color=line.look.color, alpha=0.4)
    legend = [(line.name, line.look) for line in series if line.name]
    if ceiling:
        legend.append(("all labels", Look(canvas.INK, "", ":")))
        axes.axhline(ceiling.mean, **legend[-1][1]._asdict(), linewidth=1.2)
    if limits:
        axes.set_ylim(limits)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    return legend


def intervals(rows: Sequence[tuple[str, Look, Estimate, bool]], x: str, zero: bool) -> Drawing:
    """Draw a point and its interval for each name. The point is filled where the row's flag is set."""
    axes = canvas.panel(x)
    axes.grid(axis="x")
    if zero:
        axes.axvline(0, color=canvas.GREY, linewidth=1, linestyle="--")
    for place, (_, look, estimate, filled) in enumerate(rows):
        if estimate.bounds:
            axes.plot(estimate.bounds, (place, place), color=look.color)
        face = look.color if filled else "white"
        axes.plot(estimate.mean, place, color=look.color, marker=look.marker, markersize=7, mfc=face)
    left = canvas.name_rows(axes, [row[0] for row in rows])
    return canvas.finish(axes, left=left, height=max(canvas.rows_height(len(rows)), canvas.HEIGHT))


def dots(names: Sequence[str], series: Sequence[tuple[str, Look, Array]], x: str, y: str) -> Drawing:
    """Draw a row for each name, with one share, from 0 to 1, of each series."""
    axes = canvas.panel(x, y)
    axes.grid()
    for _, look, values in series:
        size = 7 if len(names) <= 30 else 3
        axes.plot(values, range(len(names)), **look._replace(linestyle="")._asdict(), markersize=size)
    axes.set_xlim(-0.03, 1.03)
    legend = [(name, look._replace(linestyle="")) for name, look, _ in series]
    return canvas.finish(axes, legend, canvas.name_rows(axes, names), canvas.rows_height(len(names)))


def shades(
    values: Array,
    rows: Sequence[str],
    columns: Sequence[str],
    x: str,
    y: str,
    style: str,
    norm: Normalize | None = None,
    colours: str | Colormap = "Blues",
) -> Drawing:
    """Draw a grid that is darker where larger. A name in `columns` may stand for a block of several."""
    axes = canvas.panel(x, y)
    block = values.shape[1] // len(columns)
    # The square root keeps a rare class visible beside a common one.
    norm = norm or PowerNorm(0.5, 0, max(float(values.max()), 1e-9), clip=True)
    image = axes.imshow(values, cmap=colours, norm=norm, aspect="auto", interpolation="none")
    axes.spines[:].set_visible(False)
    left, height = canvas.name_rows(axes, rows), canvas.rows_height(len(rows))
    texts = {at: format(v, style) for at, v in np.ndenumerate(values[:30, :30]) if format(v, style) != "0"}
    room = (canvas.WIDTH - left - 14) / values.shape[1]
    written = values.size <= MOST_WRITTEN and max(values.shape) <= 30
    written = written and all(6 * len(text) + 2 <= room for text in texts.values())
    for (row, column), text in texts.items() if written else ():
        colour = "white" if np.mean(image.to_rgba(values[row, column])[:3]) < 0.55 else canvas.INK
        axes.text(column, row, text, ha="center", va="center", fontsize=10.5, color=colour)
    if not written:
        bar = axes.inset_axes((1.03, 0, 0.03, 1))
        axes.figure.colorbar(image, cax=bar, ticks=MaxNLocator(4), format="%.3g").outline.set_visible(False)
    right = 14 if written else 66
    if block > 1 and len(columns) <= 25:
        axes.vlines(np.arange(1, len(columns)) * block - 0.5, -0.5, len(rows) - 0.5, color="white", lw=3)
    places = range(0, len(columns), math.ceil(len(columns) / 16))
    names = [words.short(columns[place], 20) for place in places]
    longest = canvas.LETTER * max(map(len, names))
    upright = longest > (canvas.WIDTH - left - right) / len(places)
    axes.set_xticks([(p + 0.5) * block - 0.5 for p in places], names, rotation=90 * upright, color=canvas.INK)
    axes.tick_params(axis="x", length=0)
    return canvas.finish(axes, (), left, height, 30 + (longest if upright else 12), right)
