"""Finding a data set's files among whatever else operating systems leave in folders."""

import os
import unicodedata
from functools import cached_property
from pathlib import Path

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".ppm", ".pgm")
VOLUMES = (".nii", ".nii.gz")
AUDIO = (".wav", ".flac", ".ogg")
MEDIA = IMAGES + VOLUMES + AUDIO
TABLES = (".csv", ".tsv", ".xlsx")


def has_suffix(name: str | Path, suffixes: tuple[str, ...]) -> bool:
    return str(name).lower().endswith(suffixes)


def stem(name: str) -> str:
    """The last part of a path without its media suffix, `.nii.gz` included."""
    name = name.rpartition("/")[2]
    return next((name[: -len(suffix)] for suffix in MEDIA if name.lower().endswith(suffix)), name)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "@eaDir")


def children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_litter(path.name))


def walk(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Files at any depth, as sorted paths from `root` with forward slashes. Links are followed."""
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
    """Finds the file that a manifest's cell means, though it was typed on another system."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, cell: str) -> str:
        """An absolute path, which may not exist if nothing fits."""
        typed = os.path.normpath(cell.replace("\\", "/"))
        direct = os.path.normpath(os.path.join(self.root, typed))  # noqa: PTH118
        for spelling in (direct, *(unicodedata.normalize(form, direct) for form in ("NFC", "NFD"))):
            if os.path.isfile(spelling):  # noqa: PTH113
                return spelling
        matches = self._index.get(_folded(typed), ())
        return str(self.root / next(iter(matches))) if len(matches) == 1 else direct

    @cached_property
    def _index(self) -> dict[str, set[str]]:
        index: dict[str, set[str]] = {}
        for path in walk(self.root, MEDIA):
            for spelling in (path, path.rpartition("/")[2], stem(path)):
                index.setdefault(_folded(spelling), set()).add(path)
        return index
