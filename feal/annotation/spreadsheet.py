"""Annotators' spreadsheets are read for answers, and their rows are edited in place."""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from feal.annotation import label_studio
from feal.annotation.answers import Submission
from feal.data.tables.reader import Table, header_key, read_table
from feal.data.tables.rows import FileRows
from feal.errors import InputError
from feal.storage import store
from feal.text import encoding_of


def submissions(path: Path, skip: str) -> Iterator[Submission]:
    """Read a table's answers. A row with no label says nothing."""
    table = _read(path)
    exported = table.find("annotation_id") is not None
    # Label Studio leaves the column out where no task has a label.
    if not table.find("label") and not (exported and table.find("ticket")):
        raise InputError(
            f"{path} has no column 'label'. Give the column of answers that name, or move the file away."
        )
    if not table.find("ticket") and (exported or not table.find("id")):
        raise InputError(f"{path} does not say which samples it means. Keep the queue's column 'ticket'.")
    # In an export, `id` is Label Studio's own number for the task.
    names = "ticket", "sample" if exported else "id", "label", "was_cancelled", "annotator", "row"
    for index, (ticket, sample, text, cancelled, reader, row) in enumerate(_cells(table, *names)):
        if said := skip if cancelled.casefold() == "true" else label_studio.in_cell(text, path):
            yield Submission(path.name, table.where(index), ticket, sample, said, reader=reader, row=row)


def _read(path: Path) -> Table:
    return read_table(path, expect=["id", "label", "ticket"])


def _cells(table: Table, *names: str) -> Iterator[tuple[str, ...]]:
    """Each row's cells in these columns, which are empty where the table lacks the column."""
    columns = (table.column(name) if table.find(name) else [""] * len(table) for name in names)
    return (tuple(map(store.unguard, cells)) for cells in zip(*columns, strict=True))


@dataclass(frozen=True)
class Spreadsheet:
    """A text table that is edited in place, and keeps the form in which a spreadsheet saved it.

    Rows are known by the number of their first line, as in `Table.rows`.
    """

    path: Path
    table: Table
    encoding: str

    @classmethod
    def read(cls, path: Path) -> "Spreadsheet | None":
        """Return None unless the file is a readable text table."""
        try:
            table = _read(path)
        except InputError:
            return None
        encoding = table.separator and encoding_of(path.read_bytes())
        return cls(path, table, encoding) if encoding else None

    def cells(self, *names: str) -> dict[int, tuple[str, ...]]:
        return dict(zip(self.table.rows, _cells(self.table, *names), strict=True))

    def remove(self, rows: set[int]) -> None:
        """The other rows stay as they were saved."""
        if rows:
            self._replace(dict.fromkeys(rows, ""))

    def put(self, name: str, values: Mapping[int, str]) -> None:
        """Fill in a column, which is added at the end if the table lacks it."""
        grid = dict(FileRows(self.path))
        top = max(row for row in grid if row < self.table.rows[0])
        keys = list(map(header_key, grid[top]))
        place = keys.index(name) if name in keys else max(map(len, grid.values()))
        texts = {}
        for row, value in {top: name, **values}.items():
            cells = grid[row] + [""] * (place + 1 - len(grid[row]))
            cells[place] = value
            csv.writer(line := io.StringIO(), delimiter=self.table.separator).writerow(cells)
            texts[row] = line.getvalue()
        self._replace(texts)

    def _replace(self, texts: Mapping[int, str]) -> None:
        content, starts = (
            self.path.read_bytes().decode(self.encoding),
            {row for row, _ in FileRows(self.path)},
        )
        mark = "\ufeff" * content.startswith("\ufeff")
        parts, is_kept = [mark], True
        for number, line in enumerate(io.StringIO(content.removeprefix(mark), newline=""), 1):
            is_kept = number not in texts if number in starts else is_kept
            parts.append(line if is_kept else texts.get(number, ""))
        store.write_bytes(self.path, "".join(parts).encode(self.encoding))
