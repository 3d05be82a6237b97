"""This module finds a data set's files among whatever else operating systems leave in folders."""

import importlib
import os
import posixpath
import re
import unicodedata
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from feal.errors import InputError

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".ppm", ".pgm")
VOLUMES = (".nii", ".nii.gz")
AUDIO = (".wav", ".flac", ".ogg")
DICOM = (".dcm", ".dicom", ".ima")
MEDIA = IMAGES + VOLUMES + AUDIO + DICOM
SPREADSHEETS = (".csv", ".tsv", ".xlsx")
GZIPPED = (".csv.gz", ".tsv.gz")
TABLES = (*SPREADSHEETS, *GZIPPED, ".tab", ".parquet")
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")
_FIRST_ELEMENT = re.compile(rb"[\x02\x08]\0[\0-\x18]\0|\0\x08\0[\0-\x18]")


def has_suffix(name: str | Path, suffixes: tuple[str, ...]) -> bool:
    return str(name).lower().endswith(suffixes)


def is_dicom(path: str | Path) -> bool:
    """Scanners often give their files no suffix, or a number for one."""
    if has_suffix(path, (*MEDIA, *TABLES)) or not os.path.isfile(path):  # noqa: PTH113
        return has_suffix(path, DICOM)
    return begins_as_dicom(path)


def begins_as_dicom(path: str | Path) -> bool:
    """Look for DICOM's preamble. Old files have none, and begin with elements of group 2 or 8."""
    with suppress(OSError), Path(path).open("rb") as file:
        start = file.read(512)
        if start[128:132] == b"DICM":
            return True
        return bool(_FIRST_ELEMENT.match(start)) and b"1.2.840.10008." in start
    return False


def is_series(path: str | Path) -> bool:
    """Tell whether a path is a folder of DICOM slices, which stands for a volume."""
    is_folder = not has_suffix(path, MEDIA) and Path(path).is_absolute() and os.path.isdir(path)  # noqa: PTH112
    return is_folder and any(map(is_dicom, children(Path(path))))


def kind(name: str) -> tuple[str, ...]:
    if is_series(name):
        return VOLUMES
    return next((suffixes for suffixes in (VOLUMES, AUDIO) if has_suffix(name, suffixes)), IMAGES)


def is_volume(name: str) -> bool:
    return kind(name) == VOLUMES


def has_part(name: str, part: str) -> bool:
    """Tell whether a path holds `part`, not run together with more letters: `t1` is not in `t1ce`."""
    return bool(re.search(rf"(?i)(?<![a-z]){re.escape(part.strip('/'))}(?![a-z])", name))


def stem(name: str) -> str:
    """Return the last part of a path without its media suffix, `.nii.gz` included."""
    name = name.rpartition("/")[2]
    return next((name[: -len(suffix)] for suffix in MEDIA if name.lower().endswith(suffix)), name)


def unzipped(path: Path) -> Path:
    """Return the name that a gzipped table would have when unpacked."""
    return path.with_suffix("") if has_suffix(path, GZIPPED) else path


def library(name: str, path: str | Path) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):
        package = name.partition(".")[0]
        raise InputError(f"Reading {path} needs {package}: pip install {package}.") from None


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _LITTER


def children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_litter(path.name))


def walk(root: Path, suffixes: tuple[str, ...] = ("",)) -> list[str]:
    """List the files at any depth, as sorted paths from `root` with forward slashes. Links are followed."""
    found: list[str] = []
    pending = [(str(root), "", frozenset([root.resolve()]))]
    while pending:
        folder, prefix, ancestors = pending.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_litter(entry.name):
                    continue
                if not entry.is_dir():
                    found += [prefix + entry.name] * has_suffix(entry.name, suffixes)
                elif (real := Path(entry.path).resolve()) not in ancestors:
                    pending.append((entry.path, f"{prefix}{entry.name}/", ancestors | {real}))
    return sorted(found)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


class Finder:
    """A finder locates the file that a manifest's cell means, though it was typed on another system."""

    def __init__(self, root: Path, suffixes: tuple[str, ...] = MEDIA) -> None:
        self.root, self._start, self._suffixes = root, str(root), suffixes

    def find(self, cell: str) -> str:
        """Return an absolute path, which may not exist if nothing fits."""
        matches = self.matches(cell)
        return matches[0] if len(matches) == 1 else self._direct(cell)

    def with_suffix(self, cell: str) -> str | None:
        """Return the file that a cell names but for its suffix, without searching for it."""
        return next(filter(os.path.isfile, (self._direct(cell + suffix) for suffix in self._suffixes)), None)

    def _direct(self, cell: str) -> str:
        return os.path.normpath(os.path.join(self._start, cell.replace("\\", "/")))  # noqa: PTH118

    def matches(self, cell: str) -> list[str]:
        """Return the files whose path ends as the cell does, suffix or not; or with which the cell ends."""
        direct = self._direct(cell)
        for form in (None, "NFC", "NFD"):
            spelling = unicodedata.normalize(form, direct) if form else direct
            if os.path.isfile(spelling) or is_series(spelling):  # noqa: PTH113
                return [spelling]
        typed = _folded(posixpath.normpath(cell.replace("\\", "/")))
        found = self._ending(typed) or self._ending(unquote(typed))
        # Another computer's folders, or Label Studio's `/data/local-files/?d=`, may stand before the path.
        parts = re.split(r"/|\?d=", unquote(typed))
        for tail in ("/".join(parts[start:]) for start in range(1, len(parts))):
            found = found or [path for path in self._ending(tail) if path.count("/") == tail.count("/")]
        if not found and "/" not in typed:
            found = self._by_id.get(_number(typed), [])
        # A converted copy may lie beside its original.
        return [str(self.root / path) for path in [p for p in found if has_suffix(p, MEDIA)] or found]

    def _ending(self, typed: str) -> list[str]:
        folder, _, name = typed.rpartition("/")
        named = self._by_name.get(name, [])
        found = [p for p in named if not folder or f"/{_folded(p)}".rpartition("/")[0].endswith(f"/{folder}")]
        return [path for path in found if _folded(path) == typed and folder] or found

    @cached_property
    def _names(self) -> list[str]:
        return walk(self.root, self._suffixes)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in self._names:
            name = _folded(path.rpartition("/")[2])
            for spelling in (name, stem(name) if has_suffix(name, MEDIA) else name.rpartition(".")[0]):
                index.setdefault(spelling, []).append(path)
        return index

    @cached_property
    def _by_id(self) -> dict[str, list[str]]:
        """The files by a number that a spreadsheet stripped of its zeros, or by their case's folder."""
        index: dict[str, list[str]] = {}
        inside: dict[str, list[str]] = {}
        for path in self._names:
            index.setdefault(_number(stem(path)), []).append(path)
            inside.setdefault(_number(_folded(path).rpartition("/")[0].rpartition("/")[2]), []).append(path)
        return {folder: paths for folder, paths in inside.items() if folder and len(paths) < 10} | index


def _number(text: str) -> str:
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", text)
