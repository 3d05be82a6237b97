"""This module reads numbers as spreadsheets in different countries write them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from feal.maths.arrays import Array

MISSING = frozenset(["", "?", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "\\n", "-", "–", "—", "."])
_DRESSING = re.compile(r"\s*[$€£¥%]\s*|(?<=\d)[\s'’](?=\d{3}(?!\d))")


def _grammar(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"([1-9]\d{{0,2}}([{grouping}]\d{{2,3}})*[{grouping}]\d{{3}}|\d+)"
    return re.compile(rf"[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?", re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_PLAIN = {mark: rf"[+-]?[0-9]++(?:[{mark}][0-9]++)?+(?:[eE][+-]?[0-9]++)?+" for mark in _GRAMMARS}
_PLAIN_CELL = {mark: re.compile(plain) for mark, plain in _PLAIN.items()}
_PLAIN_COLUMN = {mark: re.compile(rf"(?:{plain}\0)*+") for mark, plain in _PLAIN.items()}


def plain_mark(cells: Iterable[str]) -> str:
    """Find a decimal mark under which all cells are bare numbers, or "", in one match for them all."""
    text = "\0".join([*cells, ""])
    return next((mark for mark, column in _PLAIN_COLUMN.items() if column.fullmatch(text)), "")


def has_fractions(cells: Iterable[str]) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for cell in cells)


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def _bare(cell: str) -> str:
    bare = _DRESSING.sub("", cell).replace("−", "-").replace("–", "-")
    return f"-{bare[1:-1]}" if bare.startswith("(") and bare.endswith(")") else bare


def marks_of(cell: str) -> str:
    """Return the decimal marks that make `cell` a number: both for `1,234` and `12`, neither for text."""
    bare = _bare(cell)
    return "".join(mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(bare))


def shown_marks(cells: Iterable[str]) -> set[str]:
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if mark := plain_mark(marked):
        return {mark} if any(marks_of(cell) == mark for cell in marked) else set()
    return {marks for cell in set(marked) if len(marks := marks_of(cell)) == 1}


def without(values: Array, codes: Sequence[float | str]) -> Array:
    if not codes:
        return values
    amounts = [_value(str(code), ".") for code in codes]
    return np.where(np.isin(values, np.array(amounts, values.dtype)), np.float32("nan"), values)


def parse(cells: Sequence[str], mark: str) -> tuple[Array, list[int]]:
    """Return the cells' values, NaN where missing, and the places of the cells that are not numbers."""
    text = "".join(cells)
    if "_" not in text and (mark == "." or "." not in text):
        with suppress(ValueError):
            values = np.fromiter(map(float, cells), np.float64, len(cells))
            return (np.where(np.isnan(values), np.nan, values) if "n" in text.lower() else values), []
    known = {cell: _value(cell, mark) for cell in set(cells)}
    wrong = [i for i, cell in enumerate(cells) if known[cell] is None]
    return np.array([known[cell] for cell in cells], dtype=np.float64), wrong


def _value(cell: str, mark: str) -> float | None:
    if _PLAIN_CELL[mark].fullmatch(cell):
        return float(cell.replace(",", "."))
    if is_missing(cell) or cell.casefold() == "none":
        return math.nan
    if not _GRAMMARS[mark].fullmatch(bare := _bare(cell)):
        return None
    return float(bare.replace("," if mark == "." else ".", "").replace(",", "."))
