"""The cache keeps decoded arrays on disk, written once and mapped into memory by every process."""

import hashlib
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from feal.errors import FealError
from feal.maths.arrays import Array, Arrays
from feal.storage import store

# Raise this whenever a reader would decode the same files differently.
DECODING = 5
SUPPLIED = ".supplied"
"""Marks the folder of a built-in set whose files a person has put there."""


_scratch: ContextVar[Path | None] = ContextVar("scratch", default=None)
_provisional: ContextVar[Path | None] = ContextVar("provisional", default=None)


class Advances:
    """It counts the times that features which this process waits for were saved, so that a deadline can tell
    long work from a hang."""

    count = 0


def root() -> Path:
    if chosen := os.environ.get("FEAL_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "feal"


@contextmanager
def scratch() -> Iterator[Path]:
    """Within this block, whatever is decoded goes to a folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="feal-", ignore_cleanup_errors=True) as folder:
        token = _scratch.set(Path(folder))
        try:
            yield Path(folder)
        finally:
            _scratch.reset(token)


@contextmanager
def provisional(subject: object) -> Iterator[Callable[[], None]]:
    """Within this block, what is newly decoded is removed afterwards, unless the given function is called.

    It lies in a slot of the cache meanwhile, so that whatever a crash leaves is cleared like any other.
    """
    folder = slot(["provisional", subject])

    def keep() -> None:
        for version in list(folder.glob("*/[!.]*")):
            with store.exclusive(lasting := folder.parent / version.parent.name, wait=-1):
                _empty(lasting)
                version.rename(lasting / version.name)

    with store.exclusive(folder, wait=-1):
        token = _provisional.set(folder)
        try:
            _empty(folder)
            yield keep
        finally:
            _provisional.reset(token)
            shutil.rmtree(folder, ignore_errors=True)


def slots(cache: Path) -> list[Path]:
    """List the cache's folders, but only by the names that feal gives: FEAL_CACHE may have other uses."""
    named = (path for path in cache.glob("decoded/*") if re.fullmatch(r"[0-9a-f]{32}", path.name))
    return [path for path in named if path.is_dir() and not path.is_symlink()]


def clear_decoded(cache: Path) -> None:
    """Remove all decoded data and features: any may hold a sample, by another path or at another size."""
    for folder in slots(cache):
        with store.exclusive(folder, wait=-1):
            shutil.rmtree(folder)


def _empty(folder: Path) -> None:
    for old in folder.iterdir():
        shutil.rmtree(old, ignore_errors=True)


def digest(*parts: object) -> str:
    """Hash arrays, and anything that JSON can hold."""
    whole = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            whole.update(part.tobytes())
        else:
            whole.update(json.dumps(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return whole.hexdigest()[:32]


def row_digests(block: Array) -> Array:
    rows = np.ascontiguousarray(block).reshape(len(block), math.prod(block.shape[1:]))
    return np.frombuffer(b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows), "<u8")


def file_digest(path: str) -> Array:
    with Path(path).open("rb") as file:
        return np.frombuffer(hashlib.file_digest(file, "sha256").digest()[:8], "<u8")


def stamp(paths: Iterable[str | Path]) -> str:
    """Return a digest that changes whenever one of the files does."""
    return digest([marks(status) for status in map(os.stat, paths)])


def marks(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class Writer:
    """A writer grows arrays along their first axis, so that none has to fit in memory."""

    def __init__(self, folder: Path, files: ExitStack) -> None:
        self._folder, self._files = folder, files
        self._open: dict[str, IO[bytes]] = {}
        self.layout: dict[str, tuple[str, list[int]]] = {}

    def append(self, name: str, block: Array) -> None:
        if name not in self._open:
            self._open[name] = self._files.enter_context((self._folder / name).open("wb"))
            self.layout[name] = (block.dtype.str, [0, *block.shape[1:]])
        self._open[name].write(block.tobytes())
        self.layout[name][1][0] += len(block)

    def put(self, name: str, array: Array) -> None:
        """Write a whole array at once, and leave no file open for it."""
        with (self._folder / name).open("wb") as file:
            file.write(array.tobytes())
            file.flush()
            os.fsync(file.fileno())
        self.layout[name] = (array.dtype.str, list(array.shape))

    def add_inputs(self, block: Array) -> None:
        self.append("inputs", block)
        self.append("digests", row_digests(block))

    def sync(self) -> None:
        for file in self._open.values():
            file.flush()
            os.fsync(file.fileno())


@dataclass(frozen=True)
class CacheEntry:
    """An entry holds the arrays that a reader wrote and the facts that it returned."""

    arrays: Arrays
    facts: dict[str, Any]


def slot(subject: object) -> Path:
    return (_scratch.get() or root()) / "decoded" / digest(DECODING, subject)


def entry(subject: object, version: str, build: Callable[[Writer], dict[str, Any]]) -> CacheEntry:
    """Return what `build` wrote for `subject`, building it once. A new `version` replaces the old."""
    folder = slot(subject)
    if apart := _provisional.get():
        with suppress(OSError, ValueError, KeyError, FealError):
            return _open(folder / version)
        folder = apart / folder.name
    with store.exclusive(folder, wait=-1):
        with suppress(OSError, ValueError, KeyError, FealError):
            return _open(folder / version)
        _empty(folder)
        try:
            _build(folder / version, build)
        except BaseException:
            shutil.rmtree(folder / version, ignore_errors=True)
            raise
        return _open(folder / version)


@contextmanager
def writing() -> Iterator[None]:
    """Say what to do about a cache that cannot be written."""
    try:
        yield
    except OSError as error:
        raise FealError(
            f"Could not decode the data into {root()}: {error}. Make room, or set FEAL_CACHE elsewhere."
        ) from error


def _build(folder: Path, build: Callable[[Writer], dict[str, Any]]) -> None:
    with writing(), ExitStack() as files:
        folder.mkdir()
        writer = Writer(folder, files)
        facts = build(writer)
        writer.sync()
    # Written last and in one step: an entry without it does not exist.
    content = {"format": store.FORMAT, "layout": writer.layout, "facts": facts}
    store.write_bytes(folder / "entry.json", json.dumps(content).encode())


def _open(folder: Path) -> CacheEntry:
    content = store.read_json(folder / "entry.json")
    arrays = {
        name: np.asarray(np.memmap(folder / name, np.dtype(dtype), "r", shape=tuple(shape)))
        for name, (dtype, shape) in content["layout"].items()
    }
    return CacheEntry(arrays, content["facts"])
