"""This module reads labels from one column of 0 and 1 for each class, or for each label of several."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from feal.data.labels import multilabel
from feal.data.sample_table import UNLABELLED_WORDS
from feal.data.tables.reader import Table, header_key
from feal.errors import InputError, abridged
from feal.schema import IGNORED, name_key

_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_BLANK = ("", "na", "n/a", "nan")
_UNKNOWN = (*_BLANK, "-1", "?")
"""CheXpert writes -1 for uncertain, and nothing for not mentioned."""
_STATES = multilabel.FLAGS | dict.fromkeys(_UNKNOWN, IGNORED)
_SEVERAL = "If a sample can have several of them, set data.task=multilabel."
_PREFIX = re.compile(r"(?i)(?:label|class|target|diagnosis|dx)[ _.=:-]+(?=.)")


def find(
    head: Table, free: list[str], classes: Sequence[str | int] | None, is_manifest: bool, gaps: bool = False
) -> list[str]:
    """Find the columns that may be classes. Among features, which may be one-hot, only names can tell.

    With `gaps`, a column may hold any word for a blank or unknown entry, or nothing else.
    """
    if classes:
        keys = {header_key(str(name)) for name in classes}
        named = [name for name in free if header_key(_class_of(name)) in keys]
        return named if len(named) == len(keys) and all(_is_flag(head, name, gaps) for name in named) else []
    chosen = [name for name in free if _PREFIX.match(name)] or (free if is_manifest else [])
    runs = [list(run) for is_flag, run in groupby(chosen, lambda name: _is_flag(head, name, gaps)) if is_flag]
    longest = max(runs, key=lambda run: sum(any(head.column(name)) for name in run), default=[])
    # An empty column at either end, such as one for remarks, is no label unless it is named as one.
    filled = [i for i, name in enumerate(longest) if _PREFIX.match(name) or any(head.column(name))]
    longest = longest[filled[0] : filled[-1] + 1] if filled else []
    return longest if len(longest) > 1 and (_states(head, longest, _STATES) == 1).any() else []


def labels(table: Table, columns: list[str], allow_none: bool) -> list[str]:
    marked = _states(table, columns, _FLAGS | {"": False}, _SEVERAL).astype(bool)
    counts = marked.sum(axis=0)
    listed = abridged(columns, 5)
    if (several := np.flatnonzero(counts > 1)).size:
        raise InputError(
            f"{table.where(several[0])} is marked in several of the columns {listed}. {_SEVERAL} Otherwise "
            "choose one column with data.label, or the classes' columns with data.classes."
        )
    if (none := np.flatnonzero(counts == 0)).size and not allow_none:
        raise InputError(
            f"{table.where(none[0])} is marked in none of the columns {listed}. If it is of another class, "
            "add a column for that; if it is unlabelled, list the classes in data.classes. " + _SEVERAL
        )
    names = ["" if name.casefold() in UNLABELLED_WORDS else _class_of(name) for name in columns]
    return [names[place] if count else "" for place, count in zip(marked.argmax(axis=0), counts, strict=True)]


def label_sets(table: Table, columns: list[str]) -> dict[str, list[str]]:
    """Return each row's `label`, and as `blanks` the labels whose cells are blank, both as `a|b`."""
    blanks = _states(table, columns, {word: word in _BLANK for word in _STATES})
    flags = {"label": _states(table, columns, _STATES), "blanks": blanks}
    return {role: multilabel.of_flags(flags[role].T, names_of(columns), table.source) for role in flags}


def names_of(columns: list[str]) -> list[str]:
    return list(map(_class_of, columns))


def _class_of(column: str) -> str:
    return column[prefix.end() :] if (prefix := _PREFIX.match(column)) else column


def _is_flag(table: Table, name: str, gaps: bool) -> bool:
    cells = set(table.column(name)) - {""}
    if gaps:
        return all(name_key(cell) in (*_FLAGS, *_UNKNOWN) for cell in cells)
    return bool(cells) and all(name_key(cell) in (*_FLAGS, "-1") for cell in cells)


def _states(table: Table, columns: list[str], words: Mapping[str, int], hint: str = "") -> np.ndarray:
    """Read the cells as numbers, (columns, rows)."""
    rows = []
    for name in columns:
        cells = table.column(name)
        flags = {cell: words.get(name_key(cell)) for cell in set(cells)}
        if wrong := [place for place, cell in enumerate(cells) if flags[cell] is None]:
            raise InputError(
                f"{table.where(wrong[0])}: the class column '{name}' should hold 0 or 1. {hint}".strip()
            )
        rows.append([flags[cell] for cell in cells])
    return np.array(rows, np.uint8)
