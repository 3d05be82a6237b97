"""What the files in a queue folder say, before any of it is believed."""

from collections.abc import Container, Iterator
from pathlib import Path

from feal.annotation import label_studio
from feal.annotation.statement import Statement
from feal.data import files
from feal.data.tables.reader import read_table
from feal.errors import InputError
from feal.schema import Schema
from feal.storage import store

MASKS = "masks"
_OTHER_SPREADSHEETS = (".xls", ".ods", ".numbers")


def answer_files(folder: Path) -> list[Path]:
    """Tables, JSON files, and a queue that a spreadsheet saved as text."""
    if not folder.is_dir():
        return []
    return [
        path
        for path in files.children(folder)
        if files.has_suffix(path, (*files.TABLES, *_OTHER_SPREADSHEETS, ".json")) or path.match("cycle-*.txt")
    ]


def read(path: Path, skip: str, schema: Schema) -> list[Statement]:
    """Every answer in a file. A row with no label says nothing."""
    if files.has_suffix(path, _OTHER_SPREADSHEETS):
        raise InputError(f"{path} cannot be read. Save it as .csv or .xlsx, and remove this file.")
    if files.has_suffix(path, (".json",)):
        return list(label_studio.answers(path, skip, schema))
    return [statement for statement in _rows(path, skip) if statement.text]


def _rows(path: Path, skip: str) -> Iterator[Statement]:
    table = read_table(path, expect=["id", "label", "ticket"])
    exported = table.find("annotation_id") is not None

    def cells(name: str) -> list[str]:
        return [store.unguard(cell) for cell in table.column(name)] if table.find(name) else [""] * len(table)

    # Label Studio leaves the column out where no task has a label.
    if not table.find("label") and not (exported and table.find("ticket")):
        raise InputError(
            f"{path} has no column 'label'. Give the column of answers that name, or move the file away."
        )
    if not table.find("ticket") and (exported or not table.find("id")):
        raise InputError(f"{path} does not say which samples it means. Keep the queue's column 'ticket'.")
    # In an export, `id` is Label Studio's own number for the task.
    names = "ticket", "sample" if exported else "id", "label", "was_cancelled", "annotator", "row"
    rows = zip(*map(cells, names), strict=True)
    for index, (ticket, sample, text, cancelled, reader, row) in enumerate(rows):
        said = skip if cancelled.casefold() == "true" else label_studio.in_cell(text, path)
        yield Statement(path.name, table.where(index), ticket, sample, said, reader=reader, row=row)


def named_masks(folder: Path, tickets: Container[str]) -> list[Statement]:
    """The files in `masks/` whose name is a ticket."""
    found = files.children(folder / MASKS) if (folder / MASKS).is_dir() else []
    return [
        Statement(MASKS, str(path), ticket, "", f"{MASKS}/{path.name}")
        for path in found
        if (ticket := files.stem(path.name).lower()) in tickets
    ]
