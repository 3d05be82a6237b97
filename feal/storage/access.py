"""A private folder, and all that feal writes in it, can be read by its owner alone."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MARK = ".private"
"""An empty file of this name makes a folder private, for whichever process writes there next."""


def make_private(folder: Path, only: Iterable[Path] | None) -> None:
    make_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    _close(folder)
    if not (mark := folder / MARK).exists():
        mark.touch(mode=0o600)
    within = (Path(top, name) for top, folders, files in os.walk(folder) for name in (*folders, *files))
    for path in within if only is None else only:
        # A link's target is not ours, and another user's file is out of reach once the folder is closed.
        if not path.is_symlink():
            with suppress(OSError):
                _close(path)


def _close(path: Path) -> None:
    if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
        path.chmod(mode & ~0o077)


def _is_private(path: Path) -> bool:
    return any(os.path.lexists(folder / MARK) for folder in path.absolute().parents)


def make_folder(folder: Path) -> None:
    if not folder.is_dir() and folder.parent != folder:
        make_folder(folder.parent)
        folder.mkdir(mode=0o700 if _is_private(folder) else 0o777, exist_ok=True)


def touch(file: Path) -> Path:
    """Create a file that is not there yet, with the mode that its place calls for."""
    if not file.exists():
        make_folder(file.parent)
        file.touch(mode=0o600 if _is_private(file) else 0o666)
    return file
