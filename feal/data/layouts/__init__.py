"""Each module here reads one layout of data into a `Dataset`, and `read` finds the one that fits."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from feal.config import objects, plugins
from feal.config.data import BUILT_IN
from feal.data import files, provenance, unsupported
from feal.data.dataset import Dataset, ReadRequest
from feal.data.layouts import (
    archives,
    built_in,
    class_checks,
    folders,
    joins,
    listings,
    pairing,
    published,
    series,
    tabular,
)
from feal.data.media import dicom
from feal.errors import InputError, did_you_mean

_MAY_BE_TABLE = re.compile(r"(?i)[^./]+|[^/]*(label|meta|truth|annot)[^/]*\.(txt|data?)")


def read(request: ReadRequest) -> Dataset:
    source = request.config.source
    if source in BUILT_IN:
        note = f"'{source}' is the built-in data set. To read the one in this folder, write ./{source}."
        return built_in.read(source, request).warned([note] * Path(source).exists())
    if objects.is_reference(source):
        return cast(Dataset, objects.find(source)(request))
    if plugins.is_plugin(source):
        return tabular.read_custom(source, request)
    path = Path(source).expanduser().absolute()
    try:
        if path.is_dir():
            return _accounted(path, request)
        if path.is_file():
            return _file(path, request)
        neighbours = [other.name for other in files.children(path.parent)] if path.parent.is_dir() else []
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    hint = did_you_mean(path.name, [*BUILT_IN, *neighbours])
    raise InputError(f"The data {path} does not exist, or is neither a file nor a folder. {hint}")


def _file(path: Path, request: ReadRequest) -> Dataset:
    if files.has_suffix(path, files.MEDIA) or files.is_dicom(path):
        return folders.tree_of(path.parent, [path.name], request).read(request)
    if files.has_suffix(path, (".npz", ".npy")):
        return archives.read(path, request)
    if published.HEART.fullmatch(path.name):
        return published.heart_disease([path], request)
    unsupported.refuse(path)
    if series.is_ucr(path):
        return series.read([path], request)
    if request.like and request.like.modality == "signal":
        return series.read_new_file(path, request)
    return tabular.read_files([path], request)


def _accounted(folder: Path, request: ReadRequest) -> Dataset:
    dataset = _folder(folder, request)
    with suppress(PermissionError):
        unused = provenance.unused_files(folder, files.walk(folder), dataset)
        account = replace(dataset.account, unused=[*dataset.account.unused, *provenance.summarised(unused)])
        is_listed = "row" in dataset.table
        return replace(dataset, account=account).warned([] if is_listed else provenance.unread_media(unused))
    return dataset


def _folder(folder: Path, request: ReadRequest) -> Dataset:
    top = [path for path in files.children(folder) if path.is_file()]
    if manifests := _tables([path.name for path in top if path.stem.casefold() == "manifest"]):
        source = tabular.source_of(folder / manifests[0], request)
        if request.config.infer and not request.like:
            others = [name for name in _tables([path.name for path in top]) if name not in manifests]
            source = joins.completed(source, [folder / name for name in others], request)
        return tabular.read_sources([source], request)
    if ucr := [path for path in top if series.is_ucr(path)]:
        return series.read(ucr, request)
    if heart := [path for path in top if published.HEART.fullmatch(path.name)]:
        return published.heart_disease(heart, request)
    if dataset := published.by_table(folder, request):
        return dataset
    names = files.walk(folder)
    if not request.config.infer:
        names = [name for name in names if not files.has_suffix(name, files.GZIPPED)]
    scans = {name for name in names if files.is_dicom(f"{folder}/{name}")}
    names = [name for name in names if name not in scans]
    media = [name for name in names if files.has_suffix(name, files.MEDIA)]
    if (media := sorted(media + dicom.gathered(folder, sorted(scans), request.plainly))) == [""]:
        return folders.tree_of(folder.parent, [folder.name], request).read(request)
    unread = [name for name in names if files.has_suffix(name, unsupported.UNREAD_MEDIA)]
    # Scans that are not read may come with masks that are, or with a figure.
    are_few = 0 < len(media) <= 2 * len(unread)
    if are_few and (len(unread) > 10 * len(media) or pairing.look_like_masks(folder, media)):
        unsupported.refuse_commonest(folder, unread)
    if media:
        others = [name for name in names if _MAY_BE_TABLE.fullmatch(name)][:20]
        if found := published.by_names(folder, media, request):
            return found
        try:
            dataset = listings.read(folder, media, _tables(names, others), request)
        except class_checks.NoClassesError as error:
            raise error if request.like else class_checks.explained(error, folder, names, media) from None
        class_checks.refuse_unread(folder, names, dataset, request)
        return dataset
    for depth in (0, 1):
        if tables := _tables([name for name in names if name.count("/") == depth]):
            # A table in a newer format may be a copy of the others, or what was made from them.
            paths = [folder / name for name in _spreadsheets(tables) or tables]
            return tabular.read_files(paths, request, is_among_files=bool(unread))
    if len(arrays := [path for path in top if path.suffix.lower() == ".npz"]) == 1:
        return archives.read(arrays[0], request)
    unsupported.refuse_commonest(folder, names)
    raise InputError(
        f"Found no data in {folder}: no manifest, images, recordings, tables, UCR files or single .npz file. "
        "Give the folder or file that holds them."
    )


def _tables(names: list[str], others: Sequence[str] = ()) -> list[str]:
    """Pick the tables among some files, each in one format, without a competition's form for answers."""
    tables = [name for name in names if files.has_suffix(name, files.TABLES) or name in others]
    formats_of: dict[str, list[str]] = {}
    for name in [name for name in tables if "submission" not in name.casefold()] or tables:
        formats_of.setdefault(str(files.unzipped(Path(name)).with_suffix("")), []).append(name)
    return [name for same in formats_of.values() for name in _spreadsheets(same) or same[:1]]


def _spreadsheets(names: list[str]) -> list[str]:
    return [name for name in names if files.has_suffix(name, files.SPREADSHEETS)]
