"""This module reads a text, Excel or Parquet file as rows of text, whatever its encoding and separator."""

import csv
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime, time
from pathlib import Path
from typing import IO, Any

from feal.data import files
from feal.data.limits import MAX_COLUMNS, MAX_LINE_CHARACTERS, MAX_XLSX_BYTES
from feal.errors import InputError, clause
from feal.text import encoding_of

SEPARATORS = "\t;|,"
Row = tuple[int, list[str]]
_BATCH_CELLS = 2_000_000


class FileRows:
    """A file's rows come without the empty ones, each stripped and with its number in an editor."""

    def __init__(self, path: Path, keep_empty: bool = False) -> None:
        """With `keep_empty`, a row of empty cells counts, unless it is above the table or ends a sheet."""
        self.path, self._keep_empty = path, keep_empty
        self.separator = ""
        """A text file's, once a row has been read."""

    def __iter__(self) -> Iterator[Row]:
        path = self.path
        try:
            if not path.is_file():
                raise InputError(f"The table {path} does not exist, or is not a file.")
            empty: list[Row] = []
            begun = False
            for number, cells in self._rows():
                if len(cells) > MAX_COLUMNS:
                    raise InputError(f"{path}, row {number} has over {MAX_COLUMNS:,} columns, the limit.")
                if any(cells := list(map(str.strip, cells))):
                    yield from empty
                    yield number, cells
                    empty, begun = [], True
                elif cells and begun and self._keep_empty:
                    empty.append((number, cells))
            # A sheet ends in every row that was ever formatted.
            yield from () if path.suffix.lower() == ".xlsx" else empty
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    def _rows(self) -> Iterator[Row]:
        with self.path.open("rb") as file:
            start = file.read(8)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.path} is an old or encrypted Excel file. Save it as .xlsx or .csv.")
        if start.startswith(b"PK\x03\x04"):
            return _excel_rows(self.path)
        if start.startswith(b"PAR1\x15"):
            return _parquet_rows(self.path)
        is_zipped = start.startswith(b"\x1f\x8b")
        if encoding := encoding_of(_unpacked(self.path) if is_zipped else self.path.read_bytes()):
            return self._text(encoding, is_zipped)
        raise InputError(
            f"{self.path} is not a text table in UTF-8 or Windows-1252. Save it as .csv or .xlsx."
        )

    def _text(self, encoding: str, is_zipped: bool) -> Iterator[Row]:
        number = 0
        try:
            with (gzip.open if is_zipped else open)(self.path, "rt", encoding=encoding, newline="") as file:
                lines = _lines(file, self.path)
                head = list(_head(lines))
                if declared := re.fullmatch(r'"?sep=([^"\s]|\t)"?\s*', "".join(head[:1])):
                    head[0], self.separator = "", declared[1]
                else:
                    self.separator = max(SEPARATORS, key=lambda separator: _agreement(head, separator))
                reader = csv.reader(
                    itertools.chain(head, lines), delimiter=self.separator, skipinitialspace=True, strict=True
                )
                for cells in reader:
                    yield number + 1, cells
                    number = reader.line_num
        except UnicodeError:
            raise InputError(f"{self.path} is not valid {encoding} text. Save it as UTF-8.") from None
        except csv.Error as error:
            raise InputError(f"{self.path}, row {number + 1}: {error}. Check its quotation marks.") from None


def _unpacked(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_XLSX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is damaged or cut short. Copy or pack it again.") from None
    if len(content) > MAX_XLSX_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_XLSX_BYTES >> 30} GiB. Unpack it first.")
    return content


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"{path} has a line of {MAX_LINE_CHARACTERS:,} characters or more: not a table.")
        yield line.replace("\ufeff", "").replace("\u200b", "").rstrip("\x1a")


def _head(lines: Iterable[str]) -> Iterator[str]:
    size = 0
    for count, line in enumerate(lines):
        yield line
        if (size := size + len(line)) > 1 << 20 or count == 200:
            return


def _agreement(lines: list[str], separator: str) -> float:
    """Return the share of rows that `separator` cuts into the commonest number of cells, if several."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            widths[len(cells)] += bool(cells)
    total, uncut = widths.total(), widths.pop(1, 0)
    if uncut > widths.total() or not total:
        return 0.1 * (separator == ",")
    # Rows of differing lengths are still better explained by a separator than rows that it does not cut.
    return (max(widths.values()) + 2 * widths.total()) / total


def _excel_rows(path: Path) -> Iterator[Row]:
    openpyxl = files.library("openpyxl", path)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_XLSX_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_XLSX_BYTES >> 30} GiB. Save it as .csv.")
        content = io.BytesIO(path.read_bytes())
        with closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()
            tables = [sheet for sheet in sheets if _is_table(sheet.iter_rows(max_row=50, values_only=True))]
            if len(tables) > 1:
                names = ", ".join(f"'{sheet.title}'" for sheet in tables)
                raise InputError(f"{path} has tables on several sheets: {names}. Save the one meant alone.")
            for number, cells in enumerate((tables or sheets)[0].iter_rows(), 1):
                yield number, [_shown(cell.value, cell.number_format) for cell in cells]
    except InputError:
        raise
    except Exception as error:  # openpyxl lets the errors of its zip and XML parsers through.
        raise InputError(
            f"{path} is not a readable .xlsx workbook: {clause(error)}. Save it again."
        ) from None


def _is_table(rows: Iterable[tuple[object, ...]]) -> bool:
    return sum(sum(value is not None for value in row) > 1 for row in rows) > 1


def _shown(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value)).zfill(len(number_format or "") if set(number_format or "") == {"0"} else 0)
    return "" if value is None else str(value)


def _parquet_rows(path: Path) -> Iterator[Row]:
    """The header is row 0, so that the others have their own numbers."""
    pa, parquet = files.library("pyarrow", path), files.library("pyarrow.parquet", path)

    def lists_labels(field: Any) -> bool:
        is_list = pa.types.is_list(field.type) or pa.types.is_large_list(field.type)
        is_named = field.name.casefold() in ("label", "labels", "target", "findings")
        return is_list and is_named and not pa.types.is_nested(field.type.value_type)

    def cells(column: Any) -> list[str]:
        if pa.types.is_nested(column.type):
            return ["" if items is None else str(items) for items in column.to_pylist()]
        return list(column.cast(pa.string()).fill_null("").to_pylist())

    try:
        with parquet.ParquetFile(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            for field in file.schema_arrow:
                if pa.types.is_nested(field.type) and not lists_labels(field):
                    raise InputError(
                        f"{path}: column '{field.name}' holds lists or embedded files. Save one number or "
                        "word in each cell, and images as files."
                    )
            yield 0, names
            batches = file.iter_batches(max(1, _BATCH_CELLS // max(1, len(names))), columns=names)
            texts = (list(map(cells, batch.columns)) for batch in batches)
            yield from enumerate((list(row) for columns in texts for row in zip(*columns, strict=True)), 1)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {clause(error)}. Save it again.") from None
