"""Changing some rows of a text table that feal wrote, in whatever form a spreadsheet has since saved it."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from feal.data.tables.grids import Grid
from feal.data.tables.reader import Table, header_key, read_table
from feal.errors import InputError
from feal.storage import store
from feal.text import encoding_of


@dataclass(frozen=True)
class Sheet:
    """Rows are known by the number of their first line, as in `Table.rows`."""

    path: Path
    table: Table
    encoding: str

    @classmethod
    def read(cls, path: Path) -> "Sheet | None":
        """None unless the file is a readable text table."""
        try:
            table = read_table(path, expect=["id", "label", "ticket"])
        except InputError:
            return None
        encoding = table.separator and encoding_of(path.read_bytes())
        return cls(path, table, encoding) if encoding else None

    def cells(self, *names: str) -> dict[int, tuple[str, ...]]:
        """Each row's cells in these columns, which are empty where the table lacks the column."""
        table = self.table
        columns = (table.column(name) if table.find(name) else [""] * len(table) for name in names)
        return {row: tuple(map(store.unguard, own)) for row, *own in zip(table.rows, *columns, strict=True)}

    def remove(self, rows: set[int]) -> None:
        """The other rows stay as they were saved."""
        if rows:
            self._replace(dict.fromkeys(rows, ""))

    def put(self, name: str, values: Mapping[int, str]) -> None:
        """Fill in a column, which is added at the end if the table lacks it."""
        grid = dict(Grid(self.path))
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
        content, starts = self.path.read_bytes().decode(self.encoding), {row for row, _ in Grid(self.path)}
        mark = "\ufeff" * content.startswith("\ufeff")
        parts, is_kept = [mark], True
        for number, line in enumerate(io.StringIO(content.removeprefix(mark), newline=""), 1):
            is_kept = number not in texts if number in starts else is_kept
            parts.append(line if is_kept else texts.get(number, ""))
        store.write_bytes(self.path, "".join(parts).encode(self.encoding))
