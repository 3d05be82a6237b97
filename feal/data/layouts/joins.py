"""This module joins a table of files with the labels, patients and split that other tables hold."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from feal.data.dataset import ReadRequest
from feal.data.layouts.tabular import TableSource
from feal.data.tables import identifiers, one_hot, roles
from feal.data.tables.reader import Table, header_key, read_table
from feal.errors import InputError
from feal.schema import name_key

MOST_TRIED = 10


def completed(source: TableSource, others: list[Path], request: ReadRequest) -> TableSource:
    for path in others[:MOST_TRIED]:
        try:
            other = read_table(path, roles.expected_names(request.config))
        except InputError:
            continue  # Not every text file beside the images is a table.
        if (keys := _keys(source.head, other)) and (added := _added(source, other, request)):
            source = _joined(source, other, keys, added)
    return source


def patient_column(head: Table, of_files: str = "") -> str | None:
    named = (name for name in head.header if identifiers.names_patients(name))
    usual = filter(None, map(head.find, roles.USUAL["group"]))
    return next((name for name in (*named, *usual) if name != of_files), None)


def _rows(table: Table, keys: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(map(name_key, table.column(key)) for key in keys), strict=True))


def _keys(head: Table, other: Table) -> list[str]:
    """Return the shared columns of ids, if they tell the other's rows apart and find most of this one's."""
    usual = set(map(header_key, (*roles.USUAL["path"], *roles.USUAL["group"], "study", "case", "name")))
    shared = [name for name in head.header if other.find(name)]
    keys = [name for name in shared if header_key(name) in usual or identifiers.is_named_as_ids(name)]
    if not keys:
        return []
    known = set(_rows(other, keys))
    is_found = 2 * sum(row in known for row in _rows(head, keys)) > len(head)
    return keys if is_found and len(known) == len(other) else []


def _added(source: TableSource, other: Table, request: ReadRequest) -> list[str]:
    head, config = source.head, request.config
    named = [*request.label_columns, *(getattr(config, role) for role in ("label", "site", "split", "group"))]
    added = [other.find(name) for name in named if name not in ("auto", "none")]
    plain = replace(request, label_columns=()).with_settings(**dict.fromkeys(roles.USUAL, "auto"))
    try:
        ours, theirs = (roles.Roles(t, plain, source.finder, is_among_files=True) for t in (head, other))
    except InputError:
        return [name for name in added if name and not head.find(name)]  # It has rivals for some role.
    if config.label == "auto" and not request.label_columns and not ours.has_labels:
        further = [name for name in other.header if not head.find(name)]
        flags = one_hot.find(other, further, config.classes, True, request.multilabel)
        added += [theirs.named["label"]] if "label" in theirs.named else flags
    if "split" not in ours.named:
        added.append(theirs.named.get("split"))
    added.append(patient_column(other))
    return [name for name in dict.fromkeys(added) if name and not head.find(name)]


def _joined(source: TableSource, other: Table, keys: list[str], added: list[str]) -> TableSource:
    path = Path(other.source)
    places = {row: place for place, row in enumerate(_rows(other, keys))}

    def chunks(cells: int) -> Iterator[Table]:
        for table in source.chunks(cells):
            found = [places.get(row) for row in _rows(table, keys)]
            more = [["" if at is None else column[at] for at in found] for column in map(other.column, added)]
            name = f"{table.source} joined with {path.name}"
            yield replace(table, source=name, header=[*table.header, *added], cells=[*table.cells, *more])

    return replace(source, chunks=chunks, joined=(*source.joined, path))
