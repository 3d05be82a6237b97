"""This module reads manifests and rows of features, from one table or one for each site or split."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feal.config import plugins
from feal.data import cache, files
from feal.data.dataset import Account, Dataset, ReadRequest
from feal.data.inputs import Cells, Features
from feal.data.layouts import manifests, naming, toolkits
from feal.data.media import decoding
from feal.data.sample_table import sample_table
from feal.data.tables import features, one_hot, roles, spans
from feal.data.tables.reader import CHUNK_CELLS, Table, header_key, read_chunks
from feal.data.tables.roles import Roles
from feal.errors import InputError, listed
from feal.maths.arrays import Array
from feal.schema import name_key
from feal.schema.geometry import Row

_SETTINGS = {*roles.USUAL, "features", "ignore", "categorical", "missing", "decimal", "classes", "infer"}


@dataclass(frozen=True, eq=False)
class TableSource:
    """A source is a table that can be read again, in pieces of about so many cells."""

    name: str
    """Its site or split, where there are several tables."""
    finder: files.Finder
    chunks: Callable[[int], Iterator[Table]]
    path: Path | None = None
    is_among_files: bool = False
    """Whether it was found in a folder of images or recordings, which its ids may therefore name."""
    joined: tuple[Path, ...] = ()
    """The tables that gave it further columns."""

    @cached_property
    def head(self) -> Table:
        """The first rows, from which the columns' roles are told."""
        return next(self.chunks(CHUNK_CELLS))

    def roles(self, request: ReadRequest) -> Roles:
        return Roles(self.head, request, self.finder, self.is_among_files)


def source_of(path: Path, request: ReadRequest) -> TableSource:
    expect = [*roles.expected_names(request.config), *request.label_columns]
    expect += [column.name for column in getattr(request.like, "columns", ())]
    finder = files.Finder(path.parent, roles.NAMED_FILES)
    # New input gets a prediction for each row, whatever the row holds.
    keep_empty = bool(request.like and request.config.features)
    chunks = partial(read_chunks, path, expect, keep_empty=keep_empty)
    return TableSource(files.unzipped(path).stem, finder, chunks, path)


def read_files(paths: list[Path], request: ReadRequest, is_among_files: bool = False) -> Dataset:
    named = zip(paths, naming.table_names(paths), strict=True)
    sources = [replace(source_of(p, request), name=name, is_among_files=is_among_files) for p, name in named]
    return read_sources(sources, request)


def read_sources(sources: list[TableSource], request: ReadRequest) -> Dataset:
    paths = [source.path for source in sources if source.path]
    whole = Counter(one.name for one in sources if one.path and not naming.SHARD.fullmatch(one.path.name))
    if twins := [source.path for source in sources if whole[source.name] > 1]:
        raise InputError(f"{twins[0]} and {twins[1]} would be the same site. Keep one table for each site.")
    is_named = len(paths) == 1 and paths[0].stem.casefold() != "manifest"
    title = files.unzipped(paths[0]).stem if is_named else paths[0].parent.name
    return read(title, sources, [str(path) for path in paths], cache.stamp(paths), request)


def read_custom(reference: str, request: ReadRequest) -> Dataset:
    """Read the DataFrame that a user's function returns. Paths in it start from the function's folder."""
    file = plugins.split(reference)[0]
    reader = plugins.load(reference)
    try:
        frame = reader()
    except Exception as error:
        raise InputError(f"The reader {reference} failed: {type(error).__name__}: {error}") from error
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The reader {reference} should return a DataFrame, not {type(frame).__name__}.")
    frame = frame.reset_index(drop=not any(frame.index.names))
    return read_frame(frame, reference, file.stem, file.absolute().parent, request)


def read_frame(frame: pd.DataFrame, name: str, title: str, folder: Path, request: ReadRequest) -> Dataset:
    """`name` is what messages call it. Paths in it start from `folder`."""
    header = [str(column) for column in frame.columns]
    if len(set(map(header_key, header))) < len(header) or not header:
        raise InputError(f"{name} should give columns with different names.")

    def chunks(cells: int) -> Iterator[Table]:
        size = max(50, cells // len(header))
        for start in range(0, max(1, len(frame)), size):
            part = frame.iloc[start : start + size]
            text = [cells_of(values, request.config.decimal) for _, values in part.items()]
            yield Table(name, header, text, range(start + 1, start + 1 + len(part)))

    content = [_hashes(values) for _, values in frame.items()]
    source = TableSource(name, files.Finder(folder, roles.NAMED_FILES), chunks)
    return read(title, [source], [name], cache.digest(header, *content), request)


def _hashes(values: "pd.Series[Any]") -> Array:
    is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    hashed = values.to_numpy() if is_plain else np.array(cells_of(values), object)
    return np.asarray(pd.util.hash_array(hashed))


def cells_of(values: "pd.Series[Any]", decimal: str = ".") -> list[str]:
    cells = ["" if gap else str(value).strip() for value, gap in zip(values, values.isna(), strict=True)]
    if decimal != ",":
        return cells
    is_amount = (isinstance(value, float | np.floating) for value in values)
    return [cell.replace(".", ",") if amount else cell for cell, amount in zip(cells, is_amount, strict=True)]


def read(
    title: str, sources: list[TableSource], subject: list[str], version: str, request: ReadRequest
) -> Dataset:
    if empty := [source.head for source in sources if not len(source.head)]:
        raise InputError(f"{empty[0].source} has a header but no rows.")
    config, tables = request.config, _Tables(sources, request)
    unlabelled = {source: found for source, found in tables.roles.items() if not found.has_labels}
    # A competition keeps its test labels, so its table of test samples is of no use.
    useless = [source for source in unlabelled if naming.side(source.name)[0] == "test"]
    if useless and len(unlabelled) < len(sources):
        return read_sources([source for source in sources if source not in useless], request)
    if unlabelled and config.classes is None and config.label != "none" and config.task != "segmentation":
        raise next(iter(unlabelled.values())).no_labels()
    if all("path" in found.named for found in tables.roles.values()):
        return tables.as_manifest(title)
    if request.model_input and not isinstance(request.model_input, Row):
        name = sources[0].head.source
        raise InputError(f"{name} has no column of files for the model. Name it with data.path.")
    return tables.as_features(title, subject, version)


class _Tables:
    """The tables of one data set are read together, each with the roles of its columns."""

    def __init__(self, sources: list[TableSource], request: ReadRequest) -> None:
        self._sources, self._request = sources, request
        self._heads = [source.head for source in sources]
        self.roles = {source: source.roles(request) for source in sources}
        self._found = list(self.roles.values())
        self._notes = list(dict.fromkeys(note for found in self._found for note in found.notes))

    def as_manifest(self, title: str) -> Dataset:
        request, config, labels = self._request, self._request.config, self._label_names()
        ids_are_files = not any("id" in found.named for found in self._found)
        table = spans.parsed(self._samples(of_files=True), ids_are_files, self._notes)
        table = manifests.without_repeats(table)
        if config.infer and not request.like:
            table = manifests.one_row_each(table, self._heads[0], request, self._notes)
        path, maps = self._sources[0].path, list[Path]()
        if "mask" in table and path and config.task != "classification" and not request.like:
            request, maps = toolkits.with_colour_map(path.parent, request)
            labels = list(map(str, request.config.classes or ())) if maps else labels
        dataset = decoding.read(title, table, request, self._notes, self._account([]))
        return replace(dataset, classes=labels).noting(maps)

    def as_features(self, title: str, subject: list[str], version: str) -> Dataset:
        request, labels = self._request, self._label_names()
        like = request.like and [(column.name, column.categories is None) for column in request.like.columns]
        named = [[found.named, found.maybe_patients, found.class_columns] for found in self._found]
        settings = [request.config.model_dump(include=_SETTINGS), like, request.trained_with, named, labels]
        entry = cache.entry(["table", subject, settings], version, self._encode)
        headers = {header_key(name): name for head in self._heads for name in head.header}
        facts, typed = entry.facts, [headers.get(key, "") for key in entry.facts["names"]]
        inputs = Features(
            entry.arrays["inputs"],
            facts["names"],
            facts["categories"],
            headers=typed,
            spellings=facts["typed"],
            decimals=facts.get("decimals", []),
            as_typed=partial(self._as_typed, set(facts["names"]), self._stamp()),
        )
        table, notes = sample_table(**facts["samples"]), self._notes + facts["notes"]
        account = self._account(typed)
        return Dataset(title, table, inputs, entry.arrays["digests"], None, notes, labels, account=account)

    def _stamp(self) -> str | None:
        try:
            return cache.stamp(path for one in self._sources for path in (one.path, *one.joined) if path)
        except OSError:
            return None

    def _as_typed(self, used: set[str], stamp: str | None, rows: Array) -> list[Cells] | None:
        """Read some rows again for annotators. In a table that has changed since, they may be others."""
        if stamp != self._stamp():
            return None
        found, first = dict[int, Cells](), 0
        for source, columns in self.roles.items():
            shown = columns.shown(used)
            for table in source.chunks(CHUNK_CELLS):
                for row in rows[(rows >= first) & (rows < first + len(table))].tolist():
                    found[row] = [(name, table.column(name)[row - first]) for name in shown]
                if (first := first + len(table)) > rows.max():
                    return [found[row] for row in rows.tolist()]
        return None

    def _label_names(self) -> list[str] | None:
        """Name the labels, if each has a column. A table that lacked one would seem to call it absent."""
        labelled = [found for found in self._found if found.has_labels and self._request.multilabel]
        named = {found.head.source: one_hot.names_of(found.class_columns) for found in labelled}
        if len({frozenset(map(name_key, names)) for names in named.values()}) > 1:
            raise InputError(f"{listed(named)} have different label columns. Give them the same.")
        return next(iter(named.values()), None) or None

    def _account(self, used: list[str]) -> Account:
        sources, taken, known = self._sources, dict.fromkeys(("site", "split"), "the tables' names"), {*used}
        for found in self._found:
            taken |= found.taken()
            known.update(found.named.values(), found.class_columns, found.maybe_patients)
        place = listed(source.path.name if source.path else source.name for source in sources)
        if joined := list(dict.fromkeys(path for source in sources for path in source.joined)):
            place += f" joined with {listed(path.name for path in joined)}"
        read = [str(path) for path in (*joined, *(source.path for source in sources if source.joined))]
        unused = {f"'{name}'": 0 for head in self._heads for name in head.header if name not in known}
        columns = [f"column{'s' * (len(unused) > 1)} {listed(unused)}"] if unused else []
        samples = f"in {place}" if used else f"named by {taken['path']} of {place}"
        return Account(samples, taken, columns, read)

    def _samples(self, each: Callable[[Table], None] | None = None, of_files: bool = False) -> pd.DataFrame:
        """List the samples of all tables, and call `each` on every piece."""
        parts, counts, are_several = [], Counter[str](), len(self._sources) > 1
        by_name = naming.sites_and_splits([source.name for source in self._sources])
        for (source, found), said in zip(self.roles.items(), by_name, strict=True):
            for table in source.chunks(CHUNK_CELLS):
                if each:
                    each(table)
                part = found.samples(table, counts[source.name] + 1)
                counts[source.name] += len(table)
                if are_several and said["split"] and not {"id", "path"} & found.named.keys():
                    part["id"] = said["split"] + "/" + part["id"]
                if are_several:
                    part = part.assign(**{role: v for role, v in said.items() if v and role not in part})
                if of_files:
                    part = manifests.resolved(part, source.finder, source.name, found.named["path"])
                parts.append(part)
        table = pd.concat(parts, ignore_index=True).astype(object).fillna("")
        is_split = of_files and are_several and "split" in table
        if is_split and table.duplicated([role for role in ("site", "id") if role in table]).any():
            table["id"] = table["split"] + "/" + table["id"]  # Each split numbers its files from the start.
        return table

    def _encode(self, writer: cache.Writer) -> dict[str, Any]:
        config, like, heads = self._request.config, self._request.like, self._heads
        if like:
            coders, notes = features.match(heads, like, config), list[str]()
        else:
            reserved = {key for found in self._found for key in found.reserved}
            coders, notes = features.choose(heads, reserved, config)
        marks, short = {head.source: features.decimal_marks(head, coders, config) for head in heads}, []

        def encode(table: Table) -> None:
            writer.add_inputs(np.stack([c.encode(table, marks[table.source]) for c in coders], axis=1))
            short.append(table.short_rows)

        samples = self._samples(encode)
        if like:
            notes += features.lacking(heads, like, samples["file"].value_counts().to_dict())
        if count := sum(short):
            notes.append(
                f"{count} rows have fewer cells than the header; their last values count as missing."
            )
        return {
            "samples": {name: samples[name].tolist() for name in samples if name not in ("path", "mask")},
            "names": [coder.key for coder in coders],
            "categories": {coder.key: list(coder.codes) for coder in coders if coder.is_text},
            "typed": {coder.key: list(coder.typed.values()) for coder in coders if coder.is_text},
            "decimals": sorted({mark for coder in coders for mark in coder.marks.values()}),
            "notes": notes,
        }
