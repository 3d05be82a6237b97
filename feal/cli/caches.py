"""`feal cache` lists and clears the cache."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from rich.filesize import decimal
from typer import Argument, Option

from feal.cli import display
from feal.config.data import BUILT_IN
from feal.errors import FealError, InputError, did_you_mean

DAY = 86_400


@dataclass(frozen=True)
class CacheEntry:
    """A folder of the cache, with its size in bytes and its age."""

    folder: Path
    size: int
    days: float

    @classmethod
    def at(cls, folder: Path) -> "CacheEntry":
        files = [path.lstat() for path in folder.rglob("[!.]*") if not path.is_dir()]
        written = max(file.st_mtime for file in files or [folder.stat()])
        return cls(folder, sum(map(_on_disk, files)), (time.time() - written) / DAY)

    @property
    def name(self) -> str:
        return self.folder.name[:12]

    def holds(self) -> str:
        from feal.storage import store

        if self.folder.parent.name == "downloads":
            return "a download"
        if images := sum(1 for _ in self.folder.glob("*.maps")):
            return f"feature maps of {images} images"
        if table := next(self.folder.glob("*.rows"), None):
            return f"features {table.stem.replace('x', ' × ')}"
        try:
            layout = store.read_json(next(self.folder.glob("*/entry.json")))["layout"]
        except (StopIteration, OSError, KeyError, FealError):
            return "unfinished work"
        shapes = {name: " × ".join(map(str, shape)) for name, (_, shape) in layout.items()}
        return (
            ", ".join(f"{name} {shape}" for name, shape in shapes.items() if "digests" not in name)
            or "a digest of weights"
        )


def _on_disk(file: os.stat_result) -> int:
    """Features that have not been computed are holes in their file, and take no room."""
    return min(file.st_size, 512 * getattr(file, "st_blocks", file.st_size))


def entries(root: Path) -> list[CacheEntry]:
    """List only folders of feal's names, and no link: FEAL_CACHE may be a folder with other uses."""
    from feal.data.cache import slots

    folders = [*slots(root), *(root / "downloads" / name for name in BUILT_IN)]
    real = (f for f in folders if f.is_dir() and not f.is_symlink() and not f.parent.is_symlink())
    return sorted(map(CacheEntry.at, real), key=lambda entry: -entry.size)


def cache(
    names: Annotated[list[str] | None, Argument(metavar="[ENTRY]...")] = None,
    clear: Annotated[bool, Option("--clear", help="Remove the entries, in place of listing them.")] = False,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="Only entries written longer ago than this.")
    ] = None,
    larger_than: Annotated[float | None, Option(metavar="MB", min=0, help="Only larger entries.")] = None,
) -> None:
    """Show or clear the cache of decoded data, features and downloads. Runs and labels are never in it."""
    from feal.data.cache import root

    every = entries(root())
    if unknown := sorted(set(names or ()) - {entry.name for entry in every}):
        hint = did_you_mean(unknown[0], (entry.name for entry in every)) if every else "It is empty."
        raise InputError(f"The cache has no entry '{unknown[0]}'. {hint}")
    chosen = [
        entry
        for entry in every
        if (not names or entry.name in names)
        and (older_than is None or entry.days > older_than)
        and (larger_than is None or entry.size > larger_than * 1e6)
    ]
    if clear:
        chosen = list(filter(_removed, chosen))
    elif chosen:
        rows = ((entry.name, decimal(entry.size), f"{entry.days:.1f}", entry.holds()) for entry in chosen)
        display.table(("Entry", "Size", "Days old", "Holds"), rows)
    count = f"{len(chosen)} {'entry' if len(chosen) == 1 else 'entries'}"
    print(f"{'Removed ' * clear}{count}, {decimal(sum(entry.size for entry in chosen))}, in {root()}")


def _removed(entry: CacheEntry) -> bool:
    from feal.data.cache import SUPPLIED
    from feal.storage import store

    if (entry.folder / SUPPLIED).exists():
        print(f"{entry.name} is kept, since feal did not download it. To remove it, delete {entry.folder}.")
        return False
    try:
        with store.exclusive(entry.folder):
            shutil.rmtree(entry.folder)
    except (InputError, OSError) as error:
        print(f"{entry.name} is kept. {error}")
        return False
    return True
