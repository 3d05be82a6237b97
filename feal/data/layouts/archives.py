"""This module reads NumPy archives: MedMNIST's, and plain ones whose arrays have the usual names."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from feal.data import cache
from feal.data.dataset import Account, Dataset, ReadRequest
from feal.data.layouts import arrays
from feal.data.layouts.arrays import StoredArray
from feal.data.limits import MAX_NPZ_BYTES, MAX_NPZ_SAMPLES
from feal.data.tables import identifiers
from feal.errors import InputError, clause, did_you_mean
from feal.maths.arrays import Array

NAMES = {
    "inputs": ("x", "images", "signals", "features", "data", "inputs", "arr_0"),
    "label": ("y", "labels", "label", "target", "targets", "arr_1"),
    "mask": ("masks", "mask"),
    "site": ("site", "sites"),
    "split": ("split", "splits"),
    "group": ("group", "groups"),
    "id": ("id", "ids"),
}
BLOCK_BYTES = 16 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, SyntaxError, TokenError)


def _blocks(path: Path, member: str) -> Iterator[Array]:
    with _opened(path, member) as file:
        (total, *shape), by_columns, dtype = _header(file)
        row_bytes = dtype.itemsize * math.prod(shape)
        size = total if by_columns else max(1, BLOCK_BYTES // row_bytes)
        for start in range(0, total, size):
            count = min(size, total - start)
            flat = np.frombuffer(file.read(count * row_bytes), dtype)
            yield flat.reshape((count, *shape), order="F" if by_columns else "C")


@contextmanager
def _opened(path: Path, member: str) -> Iterator[IO[bytes]]:
    with (
        _faults(path),
        path.open("rb") as file,
        zipfile.ZipFile(file).open(member) if member else file as opened,
    ):
        yield opened


@contextmanager
def _faults(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged, cut short or not from NumPy: {clause(error)}. Save it again."
        ) from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = np.lib.format.read_magic(file)
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)


def _member(path: Path, member: str) -> StoredArray:
    with _opened(path, member) as file:
        shape, _, dtype = _header(file)
    name = f"{path}: '{member.removesuffix('.npy')}'" if member else path
    if dtype.kind not in "biufUS":
        raise InputError(
            f"{name} holds {dtype} values, and feal unpickles nothing. Save numbers or plain text."
        )
    if not shape or min(*shape, dtype.itemsize) <= 0:
        raise InputError(f"{name} has shape {shape}, and holds no samples.")
    if shape[0] > MAX_NPZ_SAMPLES or math.prod(shape) * dtype.itemsize > MAX_NPZ_BYTES:
        raise InputError(
            f"{name} is past the limit of {MAX_NPZ_SAMPLES:,} samples or {MAX_NPZ_BYTES >> 30} GiB."
        )
    return StoredArray(member, shape, dtype, partial(_blocks, path, member))


def _parts(path: Path, request: ReadRequest) -> tuple[dict[str, dict[str, StoredArray]], list[str]]:
    """Return the arrays by split and role, and the names of all the archive's members."""
    if path.suffix.lower() == ".npy":
        return {"": {"inputs": _member(path, "")}}, []
    with _faults(path), zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy").casefold(): info for info in archive.infolist()}
    if sum(info.file_size for info in members.values()) > MAX_NPZ_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_NPZ_BYTES >> 30} GiB. Save images as files instead.")
    parts: dict[str, dict[str, StoredArray]] = {}
    for role, usual in NAMES.items():
        chosen = getattr(request.config, role, "auto")
        names = usual if chosen == "auto" else () if chosen == "none" else (chosen.casefold(),)
        if role == "group" and chosen == "auto" and request.config.infer:
            bare = (re.sub(r"^(train|val|test)_|_(train|val|test)$", "", name) for name in members)
            names = (*names, *(name for name in bare if identifiers.names_patients(name.removesuffix("s"))))
        for part in ("train", "val", "test", ""):
            forms = (form for n in names for form in ((f"{part}_{n}", f"{n}_{part}") if part else (n,)))
            if key := next((form for form in forms if form in members), None):
                parts.setdefault(part, {})[role] = _member(path, members[key].filename)
        if chosen not in ("auto", "none") and not any(role in part for part in parts.values()):
            raise InputError(
                f"{path} has no array '{chosen}' for data.{role}. {did_you_mean(chosen, members)}"
            )
    if not (parts := {name: part for name, part in parts.items() if "inputs" in part}):
        raise InputError(
            f"{path} holds {', '.join(list(members)[:20]) or 'nothing'}, but no inputs. Name its arrays "
            "x and y, or train_images, train_labels, test_images and test_labels."
        )
    return parts, archive.namelist()


def read(path: Path, request: ReadRequest) -> Dataset:
    parts, members = _parts(path, request)
    first = next(iter(parts.values()))["inputs"]
    dataset = arrays.read(path.stem, str(path), cache.stamp([path]), parts, first.name, request)
    used = {array.name for part in parts.values() for array in part.values()}
    unused = [f"array '{name.removesuffix('.npy')}'" for name in members if name not in used]
    account = Account(f"in {path.name}", dataset.account.taken, unused[:10], [str(path)])
    return replace(dataset, account=account)
