"""Files that are whole or absent, carry a format version, and can never run code when read."""

import csv
import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import filelock
import numpy as np
import pydantic_core
import safetensors
import safetensors.numpy

from feal.errors import FealError, InputError
from feal.maths.arrays import Arrays
from feal.storage import access

FORMAT = 3


class DamagedFile(FealError):
    """A file that feal wrote exists but cannot be read."""


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a crash leaves the old content or the new."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with access.touch(scratch).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
        _settle(path.parent)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with suppress(OSError):
            scratch.unlink(missing_ok=True)


def unwritable(path: Path, error: OSError) -> FealError:
    return FealError(
        f"Could not write {path}: {error.strerror}. Nothing saved earlier is lost; "
        "mend this and run the same command again."
    )


def private_folder(folder: Path, only: Iterable[Path] | None = None) -> None:
    """Make a folder that its owner alone can read. All that it holds is closed too, or `only` these files."""
    try:
        access.make_private(folder, only)
    except OSError as error:
        raise InputError(
            f"Cannot close {folder} to other users: {error.strerror}. It holds personal data, so it must "
            "belong to the user who runs feal, on a disk that keeps permissions."
        ) from error


def _settle(folder: Path) -> None:
    """Make a rename outlast a power cut, where the system can, so that files appear in the order written."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sweep(folder: Path) -> None:
    """Remove what killed writers left, at any depth. The caller holds the folder."""
    for scratch in folder.rglob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            scratch.unlink()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_bytes(path, pydantic_core.to_json({"format": FORMAT, **content}, indent=1))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return _current(json.loads(path.read_bytes()), path)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from error


def write_arrays(path: Path, arrays: Arrays, header: Mapping[str, Any] | None = None) -> None:
    """Save named arrays, and a JSON header with them, as one safetensors file."""
    metadata = {"feal": json.dumps({"format": FORMAT, **(header or {})})}
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, safetensors.numpy.save(contiguous, metadata))


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "np") as file:
            header = _current(json.loads((file.metadata() or {}).get("feal", "{}")), path)
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise DamagedFile(f"{path} is damaged or cut short: {error}.") from error


def _current(content: Any, path: Path) -> dict[str, Any]:
    version = content.pop("format", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise DamagedFile(f"{path} was not written by feal: it has no format version.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this feal reads up to {FORMAT}. Upgrade feal.")
    return dict(content)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    write_bytes(path, csv_lines([header]) + csv_lines(rows))


def csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    """Encode rows so that no user's text can become a spreadsheet formula."""
    lines: list[str] = []
    # A bare carriage return in a cell is quoted only while the writer ends its lines with one.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerows(map(_cell, row) for row in rows)
    return "".join(line[:-2] + "\n" for line in lines).encode()


_FLAGS = bool, np.bool_
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _cell(value: object) -> object:
    if type(value) is float:
        return value
    if isinstance(value, _FLAGS):
        return "true" if value else "false"
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value


def unguard(cell: str) -> str:
    """The text that `write_csv` was given for a cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def folder_name(text: str) -> str:
    """`text` itself where it is a harmless name on every system; otherwise a likeness made unique."""
    reserved = re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", text)
    if re.fullmatch(r"\w([\w .=,+-]*\w)?", text) and len(text.encode()) <= 100 and not reserved:
        return text
    likeness = re.sub(r"[^\w-]+", "_", text).strip("_-")[:40]
    return f"{likeness}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


LOCK, ERASING = ".lock", ".erasing.lock"
_NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP
_reserved: ContextVar[Path | None] = ContextVar("reserved", default=None)


@contextmanager
def exclusive(folder: Path, wait: float = 0, name: str = LOCK) -> Iterator[None]:
    """Hold a folder against other processes. The system lets go when a holder dies; `wait=-1` is for ever.

    An erasure is always waited for. Locks of different names do not exclude each other.
    """
    if _reserved.get() == folder / name:
        yield
        return
    lock = _acquired(folder / name, wait)
    if not lock and (folder / ERASING).exists():
        if idle := _acquired(folder / ERASING, 0):
            idle.release()
        lock = _acquired(folder / name, 0 if idle else -1)
    if not lock:
        raise InputError(f"Another process is working in {folder}. Wait for it, or stop it.")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reserved(folder: Path, wait: float = 0, name: str = LOCK) -> Iterator[None]:
    """Hold a folder as `exclusive` does, but let code within the block take the same lock again."""
    with exclusive(folder, wait, name):
        token = _reserved.set(folder / name)
        try:
            yield
        finally:
            _reserved.reset(token)


def is_held(folder: Path) -> bool:
    if lock := _acquired(folder / LOCK, 0):
        lock.release()
    return not lock


def _acquired(file: Path, wait: float) -> filelock.BaseFileLock | None:
    try:
        # Its fallback is a marker file, which a holder that dies on another machine leaves for ever.
        lock = filelock.FileLock(access.touch(file), fallback_to_soft=False)
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        return None
    except OSError as error:
        if error.errno in _NO_FLOCK:
            raise InputError(
                f"{file.parent} is on a disk that cannot lock files (flock), so two processes could damage "
                "it. Keep the output folder and the cache, FEAL_CACHE, on a local disk, or mount this one "
                "with locking."
            ) from None
        raise InputError(
            f"Cannot write in {file.parent}: {error.strerror}. Choose another folder."
        ) from error
    return lock
