"""The cells of Excel and Parquet files, as the text that a saved CSV file would hold."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any

from feal.data.limits import MAX_XLSX_BYTES
from feal.errors import InputError, clause

Row = tuple[int, list[str]]
_BATCH_CELLS = 2_000_000


def excel_rows(path: Path) -> Iterator[Row]:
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


def parquet_rows(path: Path) -> Iterator[Row]:
    """The header is row 0, so that the others have their own numbers."""
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError:
        raise InputError(f"Reading {path} needs pyarrow: pip install pyarrow.") from None
    try:
        with parquet.ParquetFile(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            for field in file.schema_arrow:
                if pa.types.is_nested(field.type) and not _lists_labels(field):
                    raise InputError(
                        f"{path}: column '{field.name}' holds lists or embedded files. Save one number or "
                        "word in each cell, and images as files."
                    )
            yield 0, names
            batches = file.iter_batches(max(1, _BATCH_CELLS // max(1, len(names))), columns=names)
            texts = (list(map(_cells, batch.columns)) for batch in batches)
            yield from enumerate((list(row) for columns in texts for row in zip(*columns, strict=True)), 1)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {clause(error)}. Save it again.") from None


def _lists_labels(field: Any) -> bool:
    import pyarrow as pa

    is_list = pa.types.is_list(field.type) or pa.types.is_large_list(field.type)
    is_named = field.name.casefold() in ("label", "labels", "target", "findings")
    return is_list and is_named and not pa.types.is_nested(field.type.value_type)


def _cells(column: Any) -> list[str]:
    import pyarrow as pa

    if pa.types.is_nested(column.type):
        return ["" if items is None else str(items) for items in column.to_pylist()]
    return list(column.cast(pa.string()).fill_null("").to_pylist())
