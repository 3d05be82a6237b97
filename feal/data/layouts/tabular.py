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
from feal.data.inputs import Features
from feal.data.layouts import manifests, naming, toolkits
from feal.data.media import decoding
from feal.data.sample_table import sample_table
from feal.data.tables import features, one_hot, roles
from feal.data.tables.reader import CHUNK_CELLS, Table, header_key, read_chunks
from feal.errors import InputError, listed
from feal.maths.arrays import Array
from feal.schema import name_key

_SETTINGS = {*roles.USUAL, "features", "ignore", "categorical", "missing", "decimal", "classes", "infer"}


@dataclass(frozen=True)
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


def source_of(path: Path, request: ReadRequest) -> TableSource:
    expect = [*roles.expected_names(request.config), *request.label_columns]
    expect += [column.name for column in getattr(request.like, "columns", ())]
    finder = files.Finder(path.parent, roles.NAMED_FILES)
    # New input gets a prediction for each row, whatever the row holds.
    keep_empty = bool(request.like and request.config.features)
    return TableSource(
        files.unzipped(path).stem, finder, lambda cells: read_chunks(path, expect, cells, keep_empty), path
    )


def read_files(paths: list[Path], request: ReadRequest, is_among_files: bool = False) -> Dataset:
    named = zip(paths, naming.table_names(paths), strict=True)
    sources = [replace(source_of(p, request), name=name, is_among_files=is_among_files) for p, name in named]
    return read_sources(sources, request)


def read_sources(sources: list[TableSource], request: ReadRequest) -> Dataset:
    paths = [source.path for source in sources if source.path]
    whole = Counter(
        source.name for source in sources if source.path and not naming.SHARD.fullmatch(source.path.name)
    )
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
    return np.asarray(
        pd.util.hash_array(values.to_numpy() if is_plain else np.array(cells_of(values), object))
    )


def cells_of(values: "pd.Series[Any]", decimal: str = ".") -> list[str]:
    """Return a column as a file with this decimal mark would hold it."""
    cells = ["" if gap else str(value).strip() for value, gap in zip(values, values.isna(), strict=True)]
    if decimal != ",":
        return cells
    is_amount = (isinstance(value, float | np.floating) for value in values)
    return [cell.replace(".", ",") if amount else cell for cell, amount in zip(cells, is_amount, strict=True)]


def read(
    title: str, sources: list[TableSource], subject: list[str], version: str, request: ReadRequest
) -> Dataset:
    heads = [source.head for source in sources]
    if empty := [head for head in heads if not len(head)]:
        raise InputError(f"{empty[0].source} has a header but no rows.")
    config = request.config
    found = [roles.Roles(h, request, s.finder, s.is_among_files) for h, s in zip(heads, sources, strict=True)]
    # A competition keeps its test labels, so its table of test samples is of no use.
    kept = [
        each.has_labels or naming.side(s.name)[0] != "test" for each, s in zip(found, sources, strict=True)
    ]
    if any(each.has_labels for each in found) and not all(kept):
        return read_sources([source for source, keep in zip(sources, kept, strict=True) if keep], request)
    needs_labels = config.classes is None and config.label != "none" and config.task != "segmentation"
    if needs_labels and (unlabelled := [each for each in found if not each.has_labels]):
        raise unlabelled[0].no_labels()
    notes = list(dict.fromkeys(note for each in found for note in each.notes))
    labels = _label_names(found) if request.multilabel else None
    if all("path" in each.named for each in found):
        table = manifests.without_repeats(_samples(sources, found, lambda _: None, of_files=True))
        if config.infer and not request.like:
            table = manifests.one_row_each(table, heads[0], request, notes)
        account = _account(sources, found, [])
        if "mask" in table and sources[0].path and config.task != "classification" and not request.like:
            request, maps = toolkits.with_colour_map(sources[0].path.parent, request)
            account = replace(account, files=[*account.files, *map(str, maps)])
            labels = list(map(str, request.config.classes or ())) if maps else labels
        dataset = decoding.read(title, table, request, notes, account)
        return replace(dataset, classes=labels)
    if request.like and request.model_input and request.model_input.modality != "table":
        raise InputError(f"{heads[0].source} has no column of files for the model. Name it with data.path.")

    like = request.like and [(column.name, column.categories is None) for column in request.like.columns]
    named = [[each.named, each.maybe_patients, each.class_columns] for each in found]
    settings = [config.model_dump(include=_SETTINGS), like, request.trained_with, named, labels]
    entry = cache.entry(["table", subject, settings], version, partial(_features, sources, found, request))
    facts = entry.facts
    headers = {key: name for head in heads for key, name in zip(head.keys, head.header, strict=True)}
    typed = [headers.get(key, "") for key in facts["names"]]
    inputs = Features(
        entry.arrays["inputs"],
        facts["names"],
        facts["categories"],
        headers=typed,
        spellings=facts["typed"],
        decimals=facts.get("decimals", []),
    )
    table, account = sample_table(**facts["samples"]), _account(sources, found, typed)
    notes += facts["notes"]
    return Dataset(title, table, inputs, entry.arrays["digests"], None, notes, labels, account=account)


def _label_names(found: list[roles.Roles]) -> list[str] | None:
    """Name the labels, if each has a column. A table that lacked one would seem to call it absent."""
    named = {table.head.source: one_hot.names_of(table.class_columns) for table in found if table.has_labels}
    if len({frozenset(map(name_key, names)) for names in named.values()}) > 1:
        raise InputError(f"{listed(named)} have different label columns. Give them the same.")
    return next(iter(named.values()), None) or None


def _account(sources: list[TableSource], found: list[roles.Roles], used: list[str]) -> Account:
    taken = dict.fromkeys(("site", "split"), "the tables' names")
    taken |= {role: text for each in found for role, text in each.taken().items()}
    place = listed(source.path.name if source.path else source.name for source in sources)
    if joined := list(dict.fromkeys(path for source in sources for path in source.joined)):
        place += f" joined with {listed(path.name for path in joined)}"
    read = [str(path) for path in (*joined, *(source.path for source in sources if source.joined))]
    known = {
        *used,
        *(name for each in found for name in (*each.named.values(), *each.class_columns)),
    }
    known.update(name for each in found for name in each.maybe_patients)
    unused = list(dict.fromkeys(f"'{name}'" for s in sources for name in s.head.header if name not in known))
    columns = [f"column{'s' * (len(unused) > 1)} {listed(unused)}"] if unused else []
    return Account(f"in {place}" if used else f"named by {taken['path']} of {place}", taken, columns, read)


def _samples(
    sources: list[TableSource],
    found: list[roles.Roles],
    each: Callable[[Table], None],
    of_files: bool = False,
) -> pd.DataFrame:
    """Return the samples of all tables, with `each` called on every piece."""
    parts, counts = [], Counter[str]()
    for source, columns, said in zip(
        sources, found, naming.sites_and_splits([s.name for s in sources]), strict=True
    ):
        for table in source.chunks(CHUNK_CELLS):
            each(table)
            part = columns.samples(table, counts[source.name] + 1)
            counts[source.name] += len(table)
            if len(sources) > 1:
                if said["split"] and not {"id", "path"} & columns.named.keys():
                    part["id"] = said["split"] + "/" + part["id"]
                part = part.assign(**{role: name for role, name in said.items() if name and role not in part})
            parts.append(
                manifests.resolved(part, source.finder, source.name, columns.named["path"])
                if of_files
                else part
            )
    table = pd.concat(parts, ignore_index=True).astype(object).fillna("")
    is_split = of_files and len(sources) > 1 and "split" in table
    if is_split and table.duplicated([role for role in ("site", "id") if role in table]).any():
        table["id"] = table["split"] + "/" + table["id"]  # Each split numbers its files from the start.
    return table


def _features(
    sources: list[TableSource], found: list[roles.Roles], request: ReadRequest, writer: cache.Writer
) -> dict[str, Any]:
    config, like, heads = request.config, request.like, [source.head for source in sources]
    reserved = {key for each in found for key in each.reserved}
    coders, notes = (
        (features.match(heads, like, config), []) if like else features.choose(heads, reserved, config)
    )
    marks = {head.source: features.decimal_marks(head, coders, config) for head in heads}
    short = []

    def encode(table: Table) -> None:
        writer.add_inputs(np.stack([coder.encode(table, marks[table.source]) for coder in coders], axis=1))
        short.append(table.short_rows)

    samples = _samples(sources, found, encode)
    if like:
        notes += features.lacking(heads, like, samples["file"].value_counts().to_dict())
    if sum(short):
        notes.append(
            f"{sum(short)} rows have fewer cells than the header; their last values count as missing."
        )
    return {
        "samples": {name: samples[name].tolist() for name in samples if name not in ("path", "mask")},
        "names": [coder.key for coder in coders],
        "categories": {coder.key: list(coder.codes) for coder in coders if coder.is_text},
        "typed": {coder.key: list(coder.typed.values()) for coder in coders if coder.is_text},
        "decimals": sorted({mark for coder in coders for mark in coder.marks.values()}),
        "notes": notes,
    }
