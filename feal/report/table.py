"""One table, as cells for the page, as plain text, as CSV and as LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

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


class Column(NamedTuple):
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


class Cell(NamedTuple):
    text: str
    key: float | None
    numeric: bool
    tone: str


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"

    name: str
    title: str
    reading: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    totals: Sequence[Sequence[Value]] = ()
    """Rows that stay at the foot when the others are sorted."""
    tones: dict[tuple[int, int], int] = field(default_factory=dict)
    """By (row, column): 1 for a real gain, -1 for a real loss."""
    folded: bool = False

    def cells(self, foot: bool = False) -> Iterator[list[Cell]]:
        for r, row in enumerate(self.totals if foot else self.rows):
            yield [
                Cell(
                    column.show(value),
                    value.mean if isinstance(value, Estimate) else None if isinstance(value, str) else value,
                    column.style != TEXT,
                    ("", "gain", "loss")[0 if foot else self.tones.get((r, c), 0)],
                )
                for c, (column, value) in enumerate(zip(self.columns, row, strict=True))
            ]

    def _shown(self) -> list[list[str]]:
        body = [[cell.text for cell in row] for row in (*self.cells(), *self.cells(foot=True))]
        return [[words.printable(column.title) for column in self.columns], *body]

    def text(self) -> str:
        lines = self._shown()
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        pads = [str.ljust if column.style == TEXT else str.rjust for column in self.columns]
        return "\n".join(
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)).rstrip()
            for line in lines
        )

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        header, *body = (" & ".join(c.translate(_LATEX) for c in line) + r" \\" for line in self._shown())
        if self.totals:
            body.insert(len(self.rows), r"\midrule")
        alignment = "".join("l" if column.style == TEXT else "r" for column in self.columns)
        lines = [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
        ]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def csv(self) -> tuple[list[str], list[list[object]]]:
        """The header and the unrounded rows. An estimate takes three columns."""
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
        return header, lines
