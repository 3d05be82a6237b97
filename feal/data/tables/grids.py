"""The cells of a text file or workbook, whatever its encoding and separator."""

import codecs
import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime, time
from pathlib import Path
from typing import IO

from feal.data.limits import MAX_COLUMNS, MAX_LINE_CHARACTERS, MAX_XLSX_BYTES
from feal.errors import InputError

Row = tuple[int, list[str]]
SEPARATORS = "\t;|,"


class Grid:
    """Yields each row that is not empty, with its number as an editor shows it and its cells stripped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.separator = ""
        """A text file's, once a row has been read."""

    def __iter__(self) -> Iterator[Row]:
        path = self.path
        try:
            if not path.is_file():
                raise InputError(f"The table {path} does not exist, or is not a file.")
            with path.open("rb") as file:
                start = file.read(4096)
            if start.startswith(b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or .csv.")
            is_workbook = start.startswith(b"PK\x03\x04")
            for number, cells in _workbook(path) if is_workbook else self._text(_encoding(path, start)):
                if len(cells) > MAX_COLUMNS:
                    raise InputError(f"{path}, row {number} has over {MAX_COLUMNS:,} columns, the limit.")
                if any(cells := list(map(str.strip, cells))):
                    yield number, cells
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    def _text(self, encoding: str) -> Iterator[Row]:
        number = 0
        try:
            with self.path.open(encoding=encoding, newline="") as file:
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


def _encoding(path: Path, start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    if even or odd:
        raise InputError(f"{path} is not a text table. Save it as .csv or .xlsx.")
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file, suppress(UnicodeDecodeError):
        while block := file.read(1 << 20):
            decoder.decode(block)
            if len(block) == 1 << 20 and not (b"\n" in block or b"\r" in block):
                break  # An endless line is refused soon enough; do not read it all first.
        return "utf-8-sig"
    return "cp1252"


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
    """The share of rows that `separator` cuts into the commonest number of cells, if that is several."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            widths[len(cells)] += bool(cells)
    total, uncut = widths.total(), widths.pop(1, 0)
    if uncut > widths.total() or not total:
        return 0.1 * (separator == ",")
    # Rows of differing lengths are still better explained by a separator than rows that it does not cut.
    return (max(widths.values()) + 2 * widths.total()) / total


def _workbook(path: Path) -> Iterator[Row]:
    try:
        import openpyxl
    except ImportError:
        raise InputError(f"Reading {path} needs openpyxl: pip install openpyxl.") from None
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
        raise InputError(f"{path} is not a readable .xlsx workbook: {error}. Save it again.") from None


def _is_table(rows: Iterable[tuple[object, ...]]) -> bool:
    return sum(sum(value is not None for value in row) > 1 for row in rows) > 1


def _shown(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value)).zfill(len(number_format or "") if set(number_format or "") == {"0"} else 0)
    return "" if value is None else str(value)
