"""Among people's files, feal replaces only what it wrote and nobody has edited since."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path

from feal.errors import InputError
from feal.storage import access, store

COPYING_SECONDS = 2
"""By how much the times of files that were written together may differ once they have been copied."""


class Output:
    """A command's main file, and the files that go with it.

    A hidden receipt beside the main file holds the digests of what was written, and names no file.
    `recognise` judges a file that has no receipt, as when feal 0.2 wrote it or it was moved.
    """

    def __init__(self, main: Path, recognise: Callable[[Path], bool] = lambda _: False) -> None:
        self._folder, self._recognise = main.parent, recognise
        self._receipt = main.parent / f".{store.folder_name(main.name)}.feal"

    def may_replace(self, file: Path) -> bool:
        if not os.path.lexists(file):
            return True
        if file.is_symlink() or not file.is_file():
            return False
        try:
            if not file.stat().st_size:
                return True
            known = self._digests.get(self._key(file))
            return self._recognise(file) if known is None else _of_file(file) in known
        except OSError:
            return False

    def require(self, files: Iterable[Path], remedy: str) -> None:
        """Refuse if any of these files is somebody's work."""
        if theirs := [file for file in files if not self.may_replace(file)]:
            more = f" The same goes for {len(theirs) - 1} more." * (len(theirs) > 1)
            raise InputError(
                f"{theirs[0]} was not written by feal, or has been edited since, and would be replaced."
                f"{more} {remedy}"
            )

    def write(self, files: Mapping[Path, bytes], remedy: str) -> None:
        """Write all of the files in this order, or refuse before writing any."""
        self.require(files, remedy)
        new = {self._key(file): [hashlib.sha256(content).hexdigest()] for file, content in files.items()}
        # After a crash, each file may hold either its old content or its new.
        old = {self._key(file): [_of_file(file)] for file in files if file.exists()}
        self._record({key: digests + old.get(key, []) for key, digests in new.items()})
        for file, content in files.items():
            store.write_bytes(file, content)
        self._record(new)

    @cached_property
    def _digests(self) -> dict[str, list[str]]:
        try:
            return dict(store.read_json(self._receipt)["digests"])
        except (OSError, store.DamagedFile):
            return {}

    def _record(self, digests: dict[str, list[str]]) -> None:
        if self._digests | digests != self._digests:
            self._digests.update(digests)
            store.write_json(self._receipt, {"digests": self._digests})

    def _key(self, file: Path) -> str:
        return hashlib.sha256(os.fsencode(file.relative_to(self._folder).as_posix())).hexdigest()[:32]


def _of_file(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def not_edited_after(file: Path, companion: Path) -> bool:
    """Whether `file` is no newer than a file that feal wrote together with it."""
    return companion.is_file() and file.stat().st_mtime <= companion.stat().st_mtime + COPYING_SECONDS


def set_aside(file: Path) -> None:
    """Move a file that a person has worked on into the folder `earlier` beside it."""
    access.make_folder(folder := file.parent / "earlier")
    names = (folder / f"{file.stem}-{number}{file.suffix}" for number in itertools.count(1))
    file.replace(next(name for name in names if not os.path.lexists(name)))
