"""All figures share the look that is set here. Lengths are in points.

Most figures are one narrow panel, so that two fit side by side on a desk and one stays legible on a phone.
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
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from feal.report import words

WIDTH, HEIGHT, LETTER, LINE = 440, 220, 6.8, 18
GRID_CELL = 300, 210
INK, GREY, FAINT = "#1f2933", "#6b7480", "#c5cbd3"
# Okabe and Ito's colours, with Tol's indigo in place of a yellow that vanishes on white.
COLOURS = BLUE, RED, *_ = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288"
MARKERS = "os^Dv"
FALLBACK_FONTS = "DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei"
"""A PDF embeds its letters. Those that the first font lacks come from any of these that is installed."""

_STYLE = {
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 12,
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "feal",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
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
Legend = Sequence[tuple[str, Look]]


class Drawing(NamedTuple):
    """A drawing is one figure in both of its formats."""

    svg: bytes
    pdf: bytes
    wide: bool


@contextmanager
def style() -> Iterator[None]:
    """Figures are made within this, so that a user's matplotlibrc changes nothing."""
    installed = fontManager.get_font_names()
    fonts = {"font.family": ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed)]}
    with matplotlib.style.context(["default", _STYLE | fonts]), warnings.catch_warnings():
        # In SVG the text stays text, and the reader's own fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def panel(x: str = "", y: str = "", beside: Axes | None = None) -> Axes:
    """Make a panel in a new figure, or in that of the panel `beside`."""
    axes = (beside.figure if beside else Figure(dpi=72)).add_axes((0, 0, 1, 1), xlabel=x, ylabel=y)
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


def finish(
    axes: Axes,
    legend: Legend = (),
    left: float = 66,
    height: float = HEIGHT,
    bottom: float = 42,
    right: float = 14,
) -> Drawing:
    """Lay out a figure of one panel, with these margins."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    bottom += _add_legend(figure, legend, WIDTH)
    total = height + bottom + 10
    axes.set_position((left / WIDTH, bottom / total, 1 - (left + right) / WIDTH, height / total))
    return _saved(figure, WIDTH, total)


def finish_grid(panels: Sequence[Axes], legend: Legend) -> Drawing:
    """Lay out one figure's panels in rows, each with room for a title, over one legend."""
    figure = panels[0].figure
    assert isinstance(figure, Figure)
    across = 2 if len(panels) in (2, 4) else 3
    rows, (wide, tall) = math.ceil(len(panels) / across), GRID_CELL
    top = 8 + LINE * (1 + max(axes.get_title().count("\n") for axes in panels))
    width, tall = across * wide, tall + top
    total = rows * tall + _add_legend(figure, legend, width)
    for place, axes in enumerate(panels):
        row, column = divmod(place, across)
        left, bottom = column * wide + 66, total - (row + 1) * tall + 46
        axes.set_position((left / width, bottom / total, (wide - 80) / width, (tall - top - 46) / total))
    return _saved(figure, width, total)


def _add_legend(figure: Figure, legend: Legend, width: float) -> float:
    """Put a legend of two or more names at the figure's foot, and return its height."""
    if len(legend) < 2:
        return 0
    # The space keeps matplotlib from hiding a name that begins with an underscore.
    names = [" " + words.short(name, 44) for name, _ in legend]
    widths = [40 + LETTER * len(name) for name in names]
    columns = max(1, len(names) if sum(widths) <= width else int(width // max(widths)))
    handles = [Line2D([], [], **look._asdict()) for _, look in legend]
    spacing: dict[str, Any] = {"handletextpad": 0.4, "columnspacing": 1.0, "borderaxespad": 0}
    figure.legend(handles, names, loc="lower center", ncols=columns, frameon=False, **spacing)
    return LINE * math.ceil(len(names) / columns) + 6


def _saved(figure: Figure, width: float, height: float) -> Drawing:
    """Neither file holds a date, so that the same results give the same bytes."""
    figure.set_size_inches(width / 72, height / 72)
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(svg.getvalue(), pdf.getvalue(), wide=width > WIDTH)
