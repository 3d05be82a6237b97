"""This module reads the UCR archive's NAME_TRAIN and NAME_TEST, with a label and a series on each row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feal.data import cache
from feal.data.dataset import Account, Dataset, ReadRequest
from feal.data.inputs import Signals
from feal.data.sample_table import sample_table
from feal.data.tables import numbers
from feal.data.tables.reader import header_key
from feal.data.tables.roles import USUAL, id_columns
from feal.data.tables.rows import FileRows, Row
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema

_NAME = re.compile(r"(.+)_(TRAIN|TEST)(\.(tsv|txt|csv))?", re.IGNORECASE)


def is_ucr(path: Path) -> bool:
    """A table with a header may have such a name too, so the first row must be a series."""
    if not _NAME.fullmatch(path.name):
        return False
    label, *cells = next(_rows(path), (0, [""]))[1]
    is_header = header_key(label) in USUAL["label"]
    return not is_header and all(numbers.marks_of(cell) or numbers.is_missing(cell) for cell in cells)


def _rows(path: Path, keep_empty: bool = False) -> Iterator[Row]:
    for number, cells in FileRows(path, keep_empty):
        yield number, cells[0].split() if len(cells) == 1 else cells


def filled(series: Array, where: str, like: Schema | None = None) -> Array:
    """Interpolate the gaps of a series, (C, L). It still ends in NaN where it ends early.

    New input for a model of the schema `like` may be empty, and is then the training mean.
    """
    if like and len(like.mean) == len(series) and np.isnan(series).all():
        return np.array(like.mean, np.float32)[:, None].repeat(series.shape[1], axis=1)
    with np.errstate(over="ignore"):
        series = series.astype(np.float32)
    known = ~np.isnan(series)
    if np.isinf(series).any() or not known.any(axis=1).all():
        raise InputError(f"{where} holds an infinite value or no value at all. Mend or remove it.")
    steps = np.arange(np.flatnonzero(known.any(axis=0))[-1] + 1)
    for channel, present in zip(series, known, strict=True):
        if not present.all():
            channel[steps] = np.interp(steps, np.flatnonzero(present), channel[present])
    return series


def read(paths: list[Path], request: ReadRequest) -> Dataset:
    named = [_NAME.fullmatch(path.name) for path in paths]
    if len(titles := sorted({name[1] for name in named if name})) > 1:
        raise InputError(
            f"{paths[0].parent} holds both {titles[0]} and {titles[1]}. Give each its own folder."
        )
    # The archive has come as .tsv and as .txt, and some folders hold both.
    parts = {n[2].lower(): path for n, path in reversed(list(zip(named, paths, strict=True))) if n}
    parts = dict(sorted(parts.items(), reverse=True))
    missing = request.config.missing

    def build(writer: cache.Writer) -> dict[str, Any]:
        every = (series for path in parts.values() for _, _, series in _series(path, missing))
        longest = max(np.count_nonzero(~np.isnan(series)) for series in every)
        samples: list[tuple[str, str, str, str, int]] = []
        for part, path in parts.items():
            for i, (row, label, series) in enumerate(_series(path, missing), 1):
                padded = np.full((1, 1, longest), np.nan, np.float32)
                padded[0, :, : series.shape[1]] = series[:, :longest]
                writer.add_inputs(padded)
                samples.append((f"{part}/{i}", label, part, str(path), row))
        return dict(zip(("id", "label", "split", "file", "row"), zip(*samples, strict=True), strict=True))

    used = list(parts.values())
    entry = cache.entry(["series", list(map(str, used)), missing], cache.stamp(used), build)
    table = sample_table(**entry.facts).drop(columns=[] if len(parts) > 1 else ["split"])
    taken = {"label": "each row's first cell", "split": "the files"}
    account = Account(f"in {' and '.join(path.name for path in used)}", taken)
    signals = Signals(entry.arrays["inputs"])
    return Dataset(titles[0], table, signals, entry.arrays["digests"], account=account)


def _series(path: Path, missing: Sequence[float | str]) -> Iterator[tuple[int, str, Array]]:
    for row, (label, *cells) in _rows(path):
        where = f"{path}, row {row}"
        yield row, label, filled(_values(cells, missing, where), where)


def _values(cells: list[str], missing: Sequence[float | str], where: str) -> Array:
    values, wrong = numbers.parse(cells, "," if "," in "".join(cells) else ".")
    if wrong:
        raise InputError(f"{where}: '{cells[wrong[0]][:60]}' is not a number. Mend the row.")
    return numbers.without(values[None], missing)


def read_new_file(path: Path, request: ReadRequest) -> Dataset:
    """Read a table of series for a trained model, with or without a header."""
    rows = list(_rows(path, keep_empty=True))
    first = rows[0][1] if rows else []
    rest = first[1:] or first
    counts = any(cells == list(map(str, range(len(cells)))) for cells in (first, rest))
    has_words = not any(numbers.marks_of(cell) or numbers.is_missing(cell) for cell in rest)
    is_header = counts or has_words or bool(_roles(first, request))
    return read_new(str(path), first if is_header else [], rows[is_header:], request)


def _roles(header: list[str], request: ReadRequest) -> list[int]:
    """Return the columns that are no points of a series. The first is the ids, if any is."""
    names = [*id_columns(request), *(name for usual in USUAL.values() for name in usual)]
    places = {header_key(name): place for place, name in enumerate(header)}
    return [places[key] for key in dict.fromkeys(map(header_key, names)) if key in places]


def read_new(name: str, header: list[str], rows: Iterable[Row], request: ReadRequest) -> Dataset:
    """Without named columns for them, a row that is one cell too long starts with a label."""
    assert request.like
    roles, ids, found = _roles(header, request), [], []
    has_ids = bool(roles) and header_key(header[roles[0]]) in map(header_key, id_columns(request))
    for place, (row, cells) in enumerate(rows, 1):
        ids.append([*cells, *[""] * len(header)][roles[0]] if has_ids else str(place))
        points = [cell for i, cell in enumerate(cells) if i not in roles]
        points = points[len(points) - 1 == request.like.shape[-1] :]
        values = _values(points or [""], request.config.missing, where := f"{name}, row {row}")
        found.append(filled(values, where, request.like))
    if not found:
        raise InputError(f"{name} holds no series.")
    padded = np.full((len(found), 1, max(series.shape[1] for series in found)), np.nan, np.float32)
    for target, series in zip(padded, found, strict=True):
        target[:, : series.shape[1]] = series
    return Dataset(Path(name).stem, sample_table(id=ids), Signals(padded), cache.row_digests(padded))
