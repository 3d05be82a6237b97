"""All figures share the look that is set here. Lengths are in points.

Every figure is one narrow panel, so that two fit side by side on a desk and one stays legible on a phone.
Margins are worked out from the text's length, since matplotlib's layout engines draw everything twice.
"""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from feal.report import words

WIDTH, HEIGHT, LETTER, LINE = 440, 220, 6.8, 18
INK, GREY, FAINT = "#1f2933", "#6b7480", "#c5cbd3"
# Okabe and Ito's colours, with Tol's indigo in place of a yellow that vanishes on white.
COLOURS = BLUE, RED, *_ = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288"
MARKERS = "os^Dv"

_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 12,
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "feal",
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9ecef",
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
}


class Look(NamedTuple):
    """A look is the colour, marker and dashes of one line."""

    color: str
    marker: str = "o"
    linestyle: str = "-"

    @classmethod
    def number(cls, index: int) -> "Look":
        """Neighbours differ in shape as well as in colour."""
        dashes = ("-", "-.", ":")[index // len(COLOURS) % 3]
        return cls(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)], dashes)


BASELINE = Look(GREY, "o", "--")


@contextmanager
def style() -> Iterator[None]:
    """Figures are made within this, so that a user's matplotlibrc changes nothing."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The text stays text, and the reader's own fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def panel(x: str = "", y: str = "") -> Axes:
    axes = Figure(dpi=72).add_axes((0, 0, 1, 1), xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    return axes


def name_rows(axes: Axes, names: Sequence[str], most: int = 30) -> float:
    """Name the rows from the top, or every so many of them, and return the margin that the names need."""
    places = range(0, len(names), math.ceil(len(names) / most))
    shown = [words.short(names[place], 28) for place in places]
    axes.set_yticks(places, shown, color=INK)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.5, -0.5)
    return 14 + LETTER * max(map(len, shown)) + (LINE if axes.get_ylabel() else 0)


def rows_height(rows: int) -> float:
    return min(max(rows * 22, 110), 440)


def svg(
    axes: Axes,
    legend: Sequence[tuple[str, Look]] = (),
    left: float = 66,
    height: float = HEIGHT,
    bottom: float = 42,
    right: float = 14,
) -> bytes:
    figure = axes.figure
    assert isinstance(figure, Figure)
    legend = legend if len(legend) > 1 else ()
    # The space keeps matplotlib from hiding a name that begins with an underscore.
    names = [" " + words.short(name, 44) for name, _ in legend]
    widths = [40 + LETTER * len(name) for name in names]
    columns = max(1, len(names) if sum(widths) <= WIDTH else int(WIDTH // max(widths)))
    bottom += LINE * math.ceil(len(names) / columns) + (6 if legend else 0)
    total = height + bottom + 10
    figure.set_size_inches(WIDTH / 72, total / 72)
    axes.set_position((left / WIDTH, bottom / total, 1 - (left + right) / WIDTH, height / total))
    if legend:
        handles = [Line2D([], [], **look._asdict()) for _, look in legend]
        spacing: dict[str, Any] = {"handletextpad": 0.4, "columnspacing": 1.0, "borderaxespad": 0}
        figure.legend(handles, names, loc="lower center", ncols=columns, frameon=False, **spacing)
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return content.getvalue()
