"""The UCR archive's layout: NAME_TRAIN and NAME_TEST, with a label and then a series on each row."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feal.data import cache
from feal.data.dataset import Account, Dataset, Request, sample_table
from feal.data.inputs import Signals
from feal.data.tables import numbers
from feal.data.tables.grids import Grid
from feal.data.tables.reader import header_key
from feal.data.tables.roles import USUAL
from feal.errors import InputError
from feal.maths.arrays import Array

_NAME = re.compile(r"(.+)_(TRAIN|TEST)(\.(tsv|txt|csv))?", re.IGNORECASE)


def is_ucr(path: Path) -> bool:
    """A table with a header may have such a name too, so the first row must be a series."""
    if not _NAME.fullmatch(path.name):
        return False
    label, *cells = next(_rows(path), (0, [""]))[1]
    is_header = header_key(label) in USUAL["label"]
    return not is_header and all(numbers.marks_of(cell) or numbers.is_missing(cell) for cell in cells)


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, cells in Grid(path):
        yield number, cells[0].split() if len(cells) == 1 else cells


def filled(series: Array, where: str) -> Array:
    """(C, L) with its gaps interpolated. It still ends in NaN where it ends early."""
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


def read(paths: list[Path], request: Request) -> Dataset:
    named = [_NAME.fullmatch(path.name) for path in paths]
    if len(titles := sorted({name[1] for name in named if name})) > 1:
        raise InputError(
            f"{paths[0].parent} holds both {titles[0]} and {titles[1]}. Give each its own folder."
        )
    # The archive has come as .tsv and as .txt, and some folders hold both.
    parts = {(n[2].lower() if n else ""): path for n, path in reversed(list(zip(named, paths, strict=True)))}
    parts = dict(sorted(parts.items(), reverse=True))
    length = request.like.shape[-1] if request.like else None
    missing = request.config.missing
    read_part = partial(_series, length=length, missing=missing)

    def build(writer: cache.Writer) -> dict[str, Any]:
        longest = max(_length(s) for part, path in parts.items() for _, _, s in read_part(path, part))
        samples: list[tuple[str, str, str, str, int]] = []
        for part, path in parts.items():
            for i, (row, label, series) in enumerate(read_part(path, part), 1):
                padded = np.full((1, 1, longest), np.nan, np.float32)
                padded[0, :, : series.shape[1]] = series[:, :longest]
                writer.add_inputs(padded)
                samples.append((f"{part}/{i}".lstrip("/"), label, part, str(path), row))
        return dict(zip(("id", "label", "split", "file", "row"), zip(*samples, strict=True), strict=True))

    used = list(parts.values())
    entry = cache.entry(["series", list(map(str, used)), length, missing], cache.stamp(used), build)
    table = sample_table(**entry.facts).drop(columns=[] if len(parts) > 1 else ["split"])
    title = titles[0] if titles else paths[0].stem
    account = Account(
        f"in {' and '.join(path.name for path in used)}",
        {"label": "each row's first cell", "split": "the files"},
    )
    return Dataset(title, table, Signals(entry.arrays["inputs"]), entry.arrays["digests"], account=account)


def _length(series: Array) -> int:
    return int((~np.isnan(series[0])).sum())


def _series(
    path: Path, part: str, length: int | None, missing: Sequence[float | str]
) -> Iterator[tuple[int, str, Array]]:
    """Row, label and values. New input for a model of `length` points may have a header, and no labels."""
    count = 0
    for place, (row, cells) in enumerate(_rows(path)):
        labelled = bool(part) or len(cells) - 1 == length
        label, cells = (cells[0], cells[1:]) if labelled else ("", cells)
        values, wrong = numbers.parse(cells, "," if "," in "".join(cells) else ".")
        may_be_header = not part and not place
        if may_be_header and (len(wrong) == len(cells) or cells == list(map(str, range(len(cells))))):
            continue
        if wrong:
            raise InputError(f"{path}, row {row}: '{cells[wrong[0]][:60]}' is not a number. Mend the row.")
        count += 1
        yield row, label, filled(numbers.without(values[None], missing), f"{path}, row {row}")
    if not count:
        raise InputError(f"{path} holds no series.")
