"""This is the one reader of tables with a header: manifests, features and annotators' answers."""

import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from feal.data.limits import MAX_COLUMNS
from feal.data.tables.rows import FileRows, Row
from feal.errors import InputError, did_you_mean

CHUNK_CELLS = 100_000
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


@lru_cache(maxsize=2 * MAX_COLUMNS)
def header_key(name: str) -> str:
    """Return a key that joins `Patient ID`, `patient_id` and `PatientId`, but not `x_1_11` and `x_11_1`."""
    words = re.sub(r"\s", "_", unicodedata.normalize("NFC", name).casefold())
    words = re.sub(r"(_|(?<=\w)-(?=\w))+", "_", words)
    return re.sub(r"(?<!\d)_|_(?!\d)", "", words)


@dataclass(frozen=True)
class Table:
    """A table holds each cell as typed, but for spaces around it. `rows` are the file's row numbers."""

    source: str
    header: list[str]
    cells: Sequence[Sequence[str]]
    """Column by column."""
    rows: Sequence[int]
    short_rows: int = 0
    """How many rows ended early, and were filled with empty cells."""
    separator: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def keys(self) -> dict[str, int]:
        return {header_key(name): i for i, name in enumerate(self.header)}

    def _place(self, name: str) -> int | None:
        return self.keys[name] if name in self.keys else self.keys.get(header_key(name))

    def find(self, *names: str) -> str | None:
        """Return the header, as typed, of the first of these columns that the table has."""
        return next((self.header[place] for place in map(self._place, names) if place is not None), None)

    def column(self, name: str) -> Sequence[str]:
        if (place := self._place(name)) is None:
            raise InputError(f"{self.source} has no column '{name}'. {did_you_mean(name, self.header)}")
        return self.cells[place]

    def where(self, index: int) -> str:
        return f"{self.source}, row {self.rows[index]}"


def read_table(path: Path, expect: Iterable[str] = ()) -> Table:
    """Read a whole table. Column names in `expect` help to tell its header from notes above it."""
    return next(read_chunks(path, expect, cells=None))


def read_chunks(
    path: Path, expect: Iterable[str] = (), cells: int | None = CHUNK_CELLS, keep_empty: bool = False
) -> Iterator[Table]:
    """Read a table in one or more pieces of about so many cells."""
    rows = iter(grid := FileRows(path, keep_empty))
    if not (head := list(itertools.islice(rows, 50))):
        raise InputError(f"{path} is empty.")
    filled = [row for row in head if any(row[1])]
    start = head.index(filled[_header_row(filled, set(map(header_key, expect)))])
    typed = head[start][1][: _extent(head[start][1])]
    names = _names(f"{path}, row {head[start][0]}", typed, head[start + 1 :])
    header = list(filter(None, names))
    body = (row for row in itertools.chain(head[start + 1 :], rows) if row[1] != head[start][1])
    size = cells and max(50, cells // len(names))
    chunk = list(itertools.islice(body, size))
    while True:
        short = sum(len(row) < len(names) for _, row in chunk)
        columns = list(zip(*(_fitted(path, row, len(names)) for row in chunk), strict=True))
        named = list(itertools.compress(columns or [()] * len(names), names))
        yield Table(str(path), header, named, [number for number, _ in chunk], short, grid.separator)
        if not (chunk := list(itertools.islice(body, size))):
            return


def _extent(cells: list[str]) -> int:
    return next(i for i in range(len(cells), 0, -1) if cells[i - 1])


def _header_row(head: list[Row], expected: set[str]) -> int:
    """Return the first row that is about as full as the rows below it; titles and notes are emptier."""
    width = statistics.median_high(_extent(cells) for _, cells in head[len(head) // 2 :])
    filled = [sum(map(bool, cells)) for _, cells in head]
    for i, (_, cells) in enumerate(head):
        known = len(expected.intersection(header_key(cell) for cell in cells if not _NUMBER.fullmatch(cell)))
        if known and filled[i] >= min(2, width) and (known > 1 or filled[i] > width / 2):
            return i
    full = (i for i, (_, cells) in enumerate(head) if _extent(cells) >= width and filled[i] > width / 2)
    return next(full, 0)


def _names(where: str, header: list[str], body: list[Row]) -> list[str]:
    """Return the header, with "" for columns to leave out: a saved index, and empty ones without a name."""
    if all(_NUMBER.fullmatch(name) for name in header if name):
        raise InputError(f"{where} holds numbers where the header should be. Add a row of column names.")
    names = list(header)
    for i, name in enumerate(header):
        if not name or re.fullmatch(r"Unnamed: \d+(\.\d+)?", name):
            values = [cells[i] for _, cells in body if i < len(cells) and cells[i]]
            is_index = not any(names[:i]) and all(value.isdigit() for value in values)
            names[i] = "" if is_index or not values else f"unnamed {i + 1}"
    counts = Counter(header_key(name) for name in names if name)
    if repeated := [name for name in names if name and counts[header_key(name)] > 1]:
        raise InputError(f"{where}: the header names '{repeated[0]}' twice. Rename or remove one.")
    return names


def _fitted(path: Path, row: Row, width: int) -> list[str]:
    number, cells = row
    if len(cells) == width:
        return cells
    if any(cells[width:]):
        raise InputError(
            f"{path}, row {number} has {_extent(cells)} cells under a header of {width}. "
            "Name every column, and put quotation marks around cells that hold the separator."
        )
    return cells[:width] + [""] * (width - len(cells))
