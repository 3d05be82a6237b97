"""Tables: a manifest of files or rows of features, in one table or one for each site or split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feal.config import plugins
from feal.data import cache, files
from feal.data.dataset import SPLIT_WORDS, Dataset, Request, sample_table, where
from feal.data.inputs import Features
from feal.data.media import decoding
from feal.data.tables import features, roles
from feal.data.tables.reader import CHUNK_CELLS, Table, header_key, read_chunks
from feal.errors import InputError
from feal.maths.arrays import Array

_SETTINGS = {*roles.USUAL, "features", "ignore", "categorical", "decimal"}


@dataclass(frozen=True)
class Source:
    """A table that can be read again, in pieces of about so many cells."""

    name: str
    """Its site or split, where there are several tables."""
    folder: Path
    chunks: Callable[[int], Iterator[Table]]


def _source(path: Path, name: str, request: Request) -> Source:
    expect = [*roles.expected_names(request.config), *(c.name for c in getattr(request.like, "columns", ()))]
    return Source(name, path.parent, lambda cells: read_chunks(path, expect, cells))


def is_manifest(path: Path, request: Request) -> bool:
    config = request.config.model_copy(update=dict.fromkeys(roles.USUAL.keys() - {"path"}, "none"))
    try:
        head = next(_source(path, "", request).chunks(CHUNK_CELLS))
        return "path" in roles.Roles(head, Request(config), path.parent).named
    except InputError:
        if path.stem.casefold() in ("labels", "metadata"):
            raise
        return False


def read_files(paths: list[Path], request: Request) -> Dataset:
    in_one_folder = len({path.parent for path in paths}) == 1
    names = [path.stem if in_one_folder else _folder_and_split(path) for path in paths]
    if len(set(names)) < len(names):
        twins = [str(path) for path, name in zip(paths, names, strict=True) if names.count(name) > 1]
        raise InputError(f"{twins[0]} and {twins[1]} would be the same site. Keep one table for each site.")
    sources = [_source(path, name, request) for path, name in zip(paths, names, strict=True)]
    title = paths[0].parent.name if len(paths) > 1 or names[0].casefold() == "manifest" else names[0]
    return read(title, sources, [str(path) for path in paths], cache.stamp(paths), request)


def _folder_and_split(path: Path) -> str:
    return path.parent.name + (f"_{path.stem}" if path.stem.casefold() in SPLIT_WORDS else "")


def read_custom(reference: str, request: Request) -> Dataset:
    """A user's function that returns a DataFrame. Paths in it start from the function's own folder."""
    file, function = plugins.split(reference)
    reader = plugins.load(reference)
    try:
        frame = reader()
    except Exception as error:
        raise InputError(f"The reader {reference} failed: {type(error).__name__}: {error}") from error
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The reader {reference} should return a DataFrame, not {type(frame).__name__}.")
    frame = frame.reset_index(drop=not any(frame.index.names))
    header = [str(name) for name in frame.columns]
    if len(set(map(header_key, header))) < len(header) or not header:
        raise InputError(f"The reader {reference} should return columns with different names.")

    def chunks(cells: int) -> Iterator[Table]:
        size = max(50, cells // len(header))
        for start in range(0, max(1, len(frame)), size):
            part = frame.iloc[start : start + size]
            text = [_text(values) for _, values in part.items()]
            yield Table(reference, header, text, range(start + 1, start + 1 + len(part)))

    content = [_hashes(values) for _, values in frame.items()]
    source = Source(function, file.absolute().parent, chunks)
    return read(file.stem, [source], [reference], cache.digest(header, *content), request)


def _hashes(values: "pd.Series[Any]") -> Array:
    is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    return np.asarray(pd.util.hash_array(values.to_numpy() if is_plain else np.array(_text(values), object)))


def _text(values: "pd.Series[Any]") -> list[str]:
    return ["" if gap else str(value).strip() for value, gap in zip(values, values.isna(), strict=True)]


def read(title: str, sources: list[Source], subject: list[str], version: str, request: Request) -> Dataset:
    heads = [next(source.chunks(CHUNK_CELLS)) for source in sources]
    if empty := [head for head in heads if not len(head)]:
        raise InputError(f"{empty[0].source} has a header but no rows.")
    found = [roles.Roles(h, request, s.folder) for h, s in zip(heads, sources, strict=True)]
    notes = list(dict.fromkeys(note for own in found for note in own.notes))
    if all("path" in own.named for own in found):
        return decoding.read(title, _manifest(sources, found), request, notes)
    if request.like and request.model_input and request.model_input.modality != "table":
        raise InputError(f"{heads[0].source} has no column of files for the model. Name it with data.path.")

    def build(writer: cache.Writer) -> dict[str, Any]:
        return _features(sources, heads, found, request, writer)

    like = request.like and [(column.name, column.categories is None) for column in request.like.columns]
    entry = cache.entry(
        ["table", subject, request.config.model_dump(include=_SETTINGS), like], version, build
    )
    facts = entry.facts
    inputs = Features(entry.arrays["inputs"], facts["names"], facts["categories"])
    table = sample_table(**facts["samples"])
    return Dataset(title, table, inputs, entry.arrays["digests"], warnings=notes + facts["notes"])


def _listed(sources: list[Source], found: list[roles.Roles], each: Callable[[Table], None]) -> pd.DataFrame:
    """The samples of all tables, with `each` called on every piece."""
    parts = []
    for source, own in zip(sources, found, strict=True):
        count = 0
        site, _, last = source.name.replace("-", "_").rpartition("_")
        is_split = last.casefold() in SPLIT_WORDS
        named = {"site": source.name[: len(site)], "split": last} if is_split else {"site": source.name}
        for table in source.chunks(CHUNK_CELLS):
            each(table)
            part = own.samples(table, count + 1)
            count += len(table)
            if len(sources) > 1:
                if is_split and not {"id", "path"} & own.named.keys():
                    part["id"] = last + "/" + part["id"]
                part = part.assign(
                    **{role: name for role, name in named.items() if name and role not in part}
                )
            parts.append(part.assign(folder=str(source.folder)) if "path" in part else part)
    return pd.concat(parts, ignore_index=True).astype(object).fillna("")


def _manifest(sources: list[Source], found: list[roles.Roles]) -> pd.DataFrame:
    table = _listed(sources, found, lambda _: None)
    if (blank := np.flatnonzero(table["path"] == "")).size:
        raise InputError(f"{where(table, blank[0])} names no file. Fill in its path, or remove the row.")
    finders = {str(source.folder): files.Finder(source.folder) for source in sources}
    for role in {"path", "mask"}.intersection(table):
        pairs = zip(table["folder"].tolist(), table[role].tolist(), strict=True)
        table[role] = pd.Series([cell and finders[folder].find(cell) for folder, cell in pairs], dtype=object)
    return table.drop(columns="folder")


def _features(
    sources: list[Source],
    heads: list[Table],
    found: list[roles.Roles],
    request: Request,
    writer: cache.Writer,
) -> dict[str, Any]:
    config = request.config
    reserved = {key for own in found for key in own.reserved}
    like = request.like
    coders, notes = features.match(heads, like) if like else features.choose(heads, reserved, config)
    marks = {head.source: features.decimal_marks(head, coders, config) for head in heads}
    short = []

    def encode(table: Table) -> None:
        writer.add_inputs(np.stack([coder.encode(table, marks[table.source]) for coder in coders], axis=1))
        short.append(table.short_rows)

    samples = _listed(sources, found, encode)
    if sum(short):
        notes.append(
            f"{sum(short)} rows have fewer cells than the header; their last values count as missing."
        )
    return {
        "samples": {
            name: samples[name].tolist() for name in samples if name not in ("path", "mask", "folder")
        },
        "names": [coder.key for coder in coders],
        "categories": {coder.key: list(coder.codes) for coder in coders if coder.is_text},
        "notes": notes,
    }
