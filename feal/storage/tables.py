"""A run's CSV files, which repeat its records for people and spreadsheets.

A cycle appends its rows, since writing them all anew would take time quadratic in the number of cycles. A
resumed run does write them anew, so a power cut loses nothing.
"""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from feal.storage import records, store
from feal.storage.folders import RunFolder
from feal.storage.records import CycleRecord, RunRecord


def write(folder: RunFolder, run: RunRecord, cycles: list[CycleRecord]) -> None:
    """Write the tables anew if these cycles start with the first, and otherwise append them."""
    save = store.write_csv if cycles[0].cycle == 1 else append_csv
    omega = (
        (c.cycle, name, w) for c in cycles for name, w in zip(run.agreed.classes, c.omega or (), strict=False)
    )
    save(folder.metrics, records.METRIC_COLUMNS, records.metric_rows(run, cycles))
    save(folder.costs, records.COST_COLUMNS, records.cost_rows(run, cycles))
    save(folder.omega, ("cycle", "class", "omega"), omega)


def append_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Add all of the rows, or none of them."""
    if not path.exists():
        store.write_csv(path, header, rows)
        return
    size, content = path.stat().st_size, store.csv_lines(rows)
    try:
        with path.open("ab") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        with suppress(OSError):
            os.truncate(path, size)
        raise store.unwritable(path, error) from error


def mark_rows(file: Path, renumbered: Mapping[str, str]) -> None:
    """End each line of a site's table with its sample's present `row`, or drop that column if none has moved.

    People need it where ids are row numbers, and the data has since been sorted or has grown.
    """
    if not file.exists():
        return
    with file.open("rb") as opened:
        is_marked = opened.readline().rstrip().endswith(b",row")
    if not (is_marked or renumbered):
        return
    lines = csv.reader(io.StringIO(file.read_bytes().decode(), newline=""))
    header, *rows = ([*map(store.unguard, line[: -1 if is_marked else None])] for line in lines)
    if renumbered:
        at = header.index("id")
        # Lines from before a class was added are shorter than the header.
        rows = [[*row, *[""] * (len(header) - len(row)), renumbered.get(row[at], row[at])] for row in rows]
        header.append("row")
    store.write_csv(file, header, rows)
