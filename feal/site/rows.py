"""Where ids are row numbers and rows have moved, a table for people gains the column `row`."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from feal.storage import store

COLUMN = "row"


def mark(file: Path, renumbered: Mapping[str, str]) -> None:
    """End each line of a CSV file with its sample's present row, or drop that column if none has moved."""
    if not file.exists():
        return
    with file.open("rb") as opened:
        is_marked = opened.readline().rstrip().endswith(f",{COLUMN}".encode())
    if not (is_marked or renumbered):
        return
    lines = csv.reader(io.StringIO(file.read_bytes().decode(), newline=""))
    header, *rows = ([*map(store.unguard, line[: -1 if is_marked else None])] for line in lines)
    if renumbered:
        at = header.index("id")
        # Lines from before a class was added are shorter than the header.
        rows = [[*row, *[""] * (len(header) - len(row)), renumbered.get(row[at], row[at])] for row in rows]
        header.append(COLUMN)
    store.write_csv(file, header, rows)
