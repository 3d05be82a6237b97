"""A table can be written as cells for the page, as plain text, as CSV and as LaTeX."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from feal.report import words
from feal.report.statistics import Estimate

Value = str | float | Estimate | None

TEXT, WHOLE, SIGNED, P_VALUE = "s", ",.0f", "+.3f", "p"

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # After the \\ that ends a row, LaTeX would take these as its options.
    | {"[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "ω": r"$\omega$", "–": "--", "▲": r"$\uparrow$", "▼": r"$\downarrow$"}
)


class Heading(NamedTuple):
    """A heading gives a column's title, and the format of its numbers."""

    title: str
    style: str = ".3f"

    def show(self, value: Value) -> str:
        if value is None:
            return "–"
        if isinstance(value, str):
            return words.printable(value)
        if isinstance(value, Estimate):
            return words.estimate(value, self.style)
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
        """Write a `tabular` for the booktabs package."""
        cells = [[cell.translate(_LATEX) for cell in line] for line in self._shown()]
        for r, c in self.bold:
            cells[r + 1][c] = rf"\textbf{{{cells[r + 1][c]}}}"
        header, *body = (" & ".join(line) + r" \\" for line in cells)
        if self.totals:
            body.insert(len(self.rows), r"\midrule")
        alignment = "".join("l" if column.style == TEXT else "r" for column in self.columns)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
        note = rf"\multicolumn{{{len(self.columns)}}}{{p{{0.9\linewidth}}}}"
        notes = [rf"{note}{{{words.printable(text).translate(_LATEX)}}} \\" for text in self.caveats]
        return "\n".join([*lines, r"\bottomrule", *notes, r"\end{tabular}", ""])

    def csv(self) -> tuple[list[str], list[list[object]]]:
        """Give the header and the unrounded rows. An estimate takes three columns."""
        rows = [*self.rows, *self.totals]
        header: list[str] = []
        lines: list[list[object]] = [[] for _ in rows]
        for c, column in enumerate(self.columns):
            wide = any(isinstance(row[c], Estimate) for row in rows)
            header += [column.title + suffix for suffix in (("", " low", " high") if wide else ("",))]
            for line, row in zip(lines, rows, strict=True):
                if isinstance(value := row[c], Estimate):
                    line += [value.mean, *(value.bounds or (None, None))]
                else:
                    line += [value, None, None] if wide else [value]
        if self.caveats:
            return [*header, "Caveat"], [[*line, " ".join(self.caveats)] for line in lines]
        return header, lines
