"""A run's CSV files, which repeat its records for people and spreadsheets.

A cycle appends its rows, since writing them all anew would take time quadratic in the number of cycles. A
resumed run does write them anew, so a power cut loses nothing.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from feal.errors import FealError
from feal.storage import records, store
from feal.storage.folders import RunFolder
from feal.storage.records import CycleRecord, RunRecord


def write(folder: RunFolder, run: RunRecord, cycles: list[CycleRecord]) -> None:
    """These cycles are all that the run has, if they start with the first, and otherwise its latest."""
    save = store.write_csv if cycles[0].cycle == 1 else append_csv
    omega = (
        (c.cycle, name, w) for c in cycles for name, w in zip(run.agreed.classes, c.omega or (), strict=False)
    )
    save(folder.path / "metrics.csv", records.METRIC_COLUMNS, records.metric_rows(run, cycles))
    save(folder.path / "costs.csv", records.COST_COLUMNS, records.cost_rows(run, cycles))
    save(folder.path / "omega.csv", ("cycle", "class", "omega"), omega)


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
        raise FealError(
            f"Could not write {path}: {error.strerror}. Nothing saved earlier is lost; "
            "mend this and run the same command again."
        ) from error
