"""A table can be written as cells for the page, as plain text, as CSV and as LaTeX."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from feal.report import words
from feal.report.statistics import Estimate, Spread

Value = str | float | Estimate | Spread | None

TEXT, WHOLE, SIGNED, P_VALUE = "s", ",.0f", "+.3f", "p"

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega"
)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": "{`}"}
    # After the \\ that ends a row, LaTeX would take these as its options.
    | {"[": "{[}", "*": "{*}"}
    | {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψω", _GREEK.split(), strict=True)}
    | {"±": r"$\pm$", "▲": r"$\uparrow$", "▼": r"$\downarrow$"}
)


class Heading(NamedTuple):
    """A heading gives a column's title, and the format of its numbers."""

    title: str
    style: str = ".3f"
    span: str = ""
    """A title above this column and the neighbours that share it. A table's first column has none."""

    def show(self, value: Value) -> str:
        if value is None:
            return "–"
        if isinstance(value, str):
            return words.printable(value)
        if isinstance(value, Estimate):
            return words.estimate(value, self.style)
        if isinstance(value, Spread):
            return words.estimate(Estimate(value.mean, value.deviation), self.style)
        if self.style == P_VALUE:
            return "<0.001" if value < 0.001 else f"{value:.3f}"
        return format(value, self.style)


@dataclass(frozen=True)
class Table:
    """A table holds unrounded values under headings, with a caption that says how to read it."""

    name: str
    title: str
    reading: str
    columns: Sequence[Heading]
    rows: Sequence[Sequence[Value]]
    totals: Sequence[Sequence[Value]] = ()
    """Rows that stay at the foot when the others are sorted."""
    tones: dict[tuple[int, int], int] = field(default_factory=dict)
    """By (row, column): 1 for a real gain, -1 for a real loss."""
    folded: bool = False
    bold: Collection[tuple[int, int]] = ()
    caveats: Sequence[str] = ()
    """They go into the exported files too, which are read without the page."""
    score: str = ""
    """What all its numbers are, if no heading says. It stands above them, and in a column of the CSV."""

    @property
    def spans(self) -> list[tuple[str, int]]:
        """The titles above the columns' own, each with the number of columns under it."""
        found = [(title, len(list(same))) for title, same in groupby(column.span for column in self.columns)]
        if len(found) == 1:
            return [("", 1), (self.score, len(self.columns) - 1)] if self.score else []
        return [(self.score, 1), *found[1:]]

    def _shown(self) -> list[list[str]]:
        body = [list(map(Heading.show, self.columns, row)) for row in (*self.rows, *self.totals)]
        return [[words.printable(column.title) for column in self.columns], *body]

    def text(self, width: float = math.inf) -> str:
        """Columns that do not fit the width go on below, beside the first again."""
        first, *others = (
            [(str.ljust if column.style == TEXT else str.rjust)(cell, max(map(len, cells))) for cell in cells]
            for column, cells in zip(self.columns, zip(*self._shown(), strict=True), strict=True)
        )
        blocks = [first]
        for cells in others:
            if blocks[-1] is not first and len(blocks[-1][0]) + 2 + len(cells[0]) > width:
                blocks.append(first)
            blocks[-1] = [f"{line}  {cell}" for line, cell in zip(blocks[-1], cells, strict=True)]
        return "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks)

    def latex(self) -> str:
        """Write a `tabular` for the booktabs package, under a comment that can serve as its caption."""
        cells = [list(map(_latex, line)) for line in self._shown()]
        for r, c in self.bold:
            cells[r + 1][c] = rf"\textbf{{{cells[r + 1][c]}}}"
        header, *body = (" & ".join(line) + r" \\" for line in cells)
        if self.totals:
            body.insert(len(self.rows), r"\midrule")
        alignment = "".join("l" if column.style == TEXT else "r" for column in self.columns)
        lines = [f"% {_latex(self.title)}. {_latex(self.reading)}"] if self.reading else []
        lines += [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *self._latex_spans(),
            header,
            r"\midrule",
        ]
        note = rf"\multicolumn{{{len(self.columns)}}}{{p{{0.9\linewidth}}}}"
        notes = [rf"{note}{{{_latex(text)}}} \\" for text in self.caveats]
        return "\n".join([*lines, *body, r"\bottomrule", *notes, r"\end{tabular}", ""])

    def _latex_spans(self) -> list[str]:
        if not self.spans:
            return []
        (corner, _), *spans = self.spans
        cells, rules, start = [_latex(corner)], "", 2
        for title, width in spans:
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex(title)}}}")
            rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}"
            start += width
        return [" & ".join(cells) + r" \\", rules]

    def csv(self) -> tuple[list[str], list[list[object]]]:
        """Give the header and the unrounded rows. An estimate or a spread takes several columns."""
        rows = [*self.rows, *self.totals]
        header: list[str] = []
        lines: list[list[object]] = [[] for _ in rows]
        for c, column in enumerate(self.columns):
            cells = [_parts(row[c], (r, c) in self.bold) for r, row in enumerate(rows)]
            suffixes = max(cells, key=len, default={"": None})
            header += [", ".join(filter(None, (column.span, column.title))) + suffix for suffix in suffixes]
            for line, cell in zip(lines, cells, strict=True):
                line += map(cell.get, suffixes)
        notes = {
            name: text
            for name, text in {"Score": self.score, "Caveat": " ".join(self.caveats)}.items()
            if text
        }
        return [*header, *notes], [[*line, *notes.values()] for line in lines]


def _parts(value: Value, best: bool) -> dict[str, object]:
    """Give a value's cells in a CSV file, by the ends of their columns' names."""
    if isinstance(value, Estimate):
        low, high = value.bounds or (None, None)
        return {"": value.mean, " low": low, " high": high}
    if isinstance(value, Spread):
        return {"": value.mean, " SD": value.deviation, " seeds": value.seeds, " best": best}
    return {"": value}


def _latex(text: str) -> str:
    # Two hyphens would be set as a dash.
    return re.sub("-(?=-)", "-{}", words.printable(text).translate(_LATEX)).replace("–", "--")
