"""A manifest of recordings may give each row a start and an end. The row's sample is then that span."""

import math
import re

import numpy as np
import pandas as pd

from feal.data.media import audio
from feal.data.sample_table import put, where
from feal.data.tables import numbers
from feal.data.tables.reader import Table
from feal.errors import InputError

_PAIRS = ("start", "end"), ("start", "stop"), ("begin", "end"), ("onset", "offset")
_UNITS = ("", " time", " s", " sec", " seconds", " (s)", " time (s)")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_ESCAPE = "To read whole recordings, list the two columns in data.ignore."
_FILES_TRIED, _SLACK = 20, 0.05


def columns(head: Table, free: list[str]) -> dict[str, str]:
    """Find the columns of the start and the end among those that are `free`, if they hold times."""
    for start, end in ((head.find(a + unit), head.find(b + unit)) for a, b in _PAIRS for unit in _UNITS):
        if start and end and {start, end} <= {*free}:
            cells = [cell for name in (start, end) for cell in head.column(name)[:100] if cell]
            if 2 * sum(not math.isnan(_seconds(cell)) for cell in cells) > len(cells):
                return {"start": start, "end": end}
    return {}


def parsed(table: pd.DataFrame, ids_are_files: bool, notes: list[str]) -> pd.DataFrame:
    """Turn the cells of `start` and `end` into seconds. A blank stands for that end of the recording."""
    if "start" not in table:
        return table
    starts = np.array([_seconds(cell) if cell else 0 for cell in table["start"]], float)
    ends = np.array([_seconds(cell) if cell else math.inf for cell in table["end"]], float)
    if (wrong := ~((starts >= 0) & (starts < ends))).any():
        raise InputError(f"{where(table, wrong)} should have a start and a later end, in seconds. {_ESCAPE}")
    tried = np.flatnonzero(starts > 0)[:_FILES_TRIED]
    are_cut = np.abs([audio.duration(table["path"].iloc[i]) - (ends[i] - starts[i]) for i in tried]) < _SLACK
    if 2 * are_cut.sum() > len(tried):
        notes.append("Each recording is as long as its row's span, so it is taken to have been cut already.")
        return table.drop(columns=["start", "end", "recording"])
    if ids_are_files:
        spans = zip(table["id"], starts, ends, strict=True)
        put(
            table,
            "id",
            [f"{file}#{start:.10g}-{end:.10g}".removesuffix("#0-inf") for file, start, end in spans],
        )
    put(table, "start", starts)
    put(table, "end", ends)
    return table


def _seconds(cell: str) -> float:
    """Read `83.5`, `83,5` or `1:23.5`, and give NaN for anything else."""
    if clock := _CLOCK.fullmatch(cell):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    return float(cell.replace(",", ".")) if numbers.plain_mark([cell]) else math.nan
