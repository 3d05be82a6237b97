"""Which of a table's columns hold the id, label, site, split, group, file and mask."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from feal.config.data import DataConfig
from feal.data import files
from feal.data.dataset import SPLIT_WORDS, Request, sample_table
from feal.data.tables.reader import Table, header_key
from feal.errors import InputError, did_you_mean

USUAL = {
    "mask": ("mask", "mask path", "mask file", "masks", "segmentation"),
    "path": (
        "path",
        "file",
        "file name",
        "file path",
        "image",
        "image path",
        "image id",
        "image name",
        "img",
    ),
    "label": ("label", "class", "target", "labels", "class name", "diagnosis", "dx", "outcome", "y"),
    "site": ("site", "centre", "center", "hospital", "client", "institution", "site id", "client id"),
    "split": ("split", "set", "subset", "partition", "fold"),
    "group": ("group", "group id", "patient id", "patient", "subject id", "subject", "lesion id", "case id"),
    "id": ("id", "sample id"),
}
_FOOTERS = ("total", "totals", "grand total", "sum", "mean", "average")


def expected_names(config: DataConfig) -> list[str]:
    named = [getattr(config, role) for role in USUAL if getattr(config, role) not in ("auto", "none")]
    return [*named, *(name for names in USUAL.values() for name in names)]


class Roles:
    """`named` maps roles to columns. `reserved` columns are never features, even if their role is off."""

    def __init__(self, head: Table, request: Request, folder: Path) -> None:
        config, self._is_new_input = request.config, request.like is not None
        self.named: dict[str, str] = {}
        self.notes: list[str] = []
        self._head, self._folder = head, folder
        for role in USUAL:
            if (name := getattr(config, role)) in ("auto", "none"):
                continue
            if not (found := head.find(name)):
                hint = did_you_mean(name, head.header)
                raise InputError(f"{head.source} has no column '{name}', which data.{role} names. {hint}")
            self.named[role] = found
        self.reserved = {header_key(name) for name in (*self.named.values(), *config.ignore)}
        self._taken = self.reserved | set(map(header_key, config.features or ()))
        for role in USUAL:
            if role not in self.named:
                self._detect(role, used=getattr(config, role) == "auto")
        if "label" not in self.named and "mask" not in self.named:
            self._require_no_labels(config)

    def _detect(self, role: str, used: bool) -> None:
        free = [name for name in self._head.header if header_key(name) not in self._taken]
        usual = [name for name in map(self._head.find, USUAL[role]) if name and name in free]
        if role == "label" and len(usual) > 1:
            usual = [name for name in usual if header_key(name) != "y"]
        elif role == "path":
            usual = [name for name in usual if self._names_files(self._head.column(name))]
            usual = usual or [name for name in free if _has_suffixes(self._head.column(name))]
        elif role in ("mask", "split"):
            usual = [name for name in usual if self._fits(role, name)]
        if not usual:
            return
        if used and len(usual) > 1 and not self._is_new_input:
            rivals = " and ".join(f"'{name}'" for name in usual)
            if role in ("label", "site", "path") and header_key(usual[0]) != role:
                raise InputError(f"{self._head.source} has {rivals}. Choose between them with data.{role}.")
            self.notes.append(f"Of the columns {rivals}, the first is the {role}; data.{role} can choose.")
        self.reserved.add(header_key(usual[0]))
        self._taken.add(header_key(usual[0]))
        if used:
            self.named[role] = usual[0]

    def _fits(self, role: str, name: str) -> bool:
        cells = [cell for cell in self._head.column(name) if cell]
        if role == "mask":
            return not cells or _has_suffixes(cells)
        return header_key(name) == role or (bool(cells) and all(c.casefold() in SPLIT_WORDS for c in cells))

    def _names_files(self, cells: Sequence[str]) -> bool:
        first = next(filter(None, cells), "")
        if _has_suffixes(cells) or not first or "\0" in first or len(first) > 255:
            return _has_suffixes(cells)
        return Path(files.Finder(self._folder).find(first)).is_file()

    def _require_no_labels(self, config: DataConfig) -> None:
        if config.classes is None and config.label != "none" and config.task != "segmentation":
            raise InputError(
                f"{self._head.source} has no column of labels. Name it with data.label, or, if the data is "
                f"unlabelled, list the classes in data.classes. {did_you_mean('label', self._head.header)}"
            )

    def samples(self, table: Table, first: int) -> pd.DataFrame:
        """What `table` says of its samples. Those without a name are numbered from `first`."""
        if (first_cell := table.cells[0][-1]).casefold().rstrip(":") in _FOOTERS and not all(
            column[-1] for column in table.cells
        ):
            raise InputError(
                f"{table.where(len(table) - 1)} is a row of '{first_cell}', not a sample. Remove it."
            )
        columns = {role: table.column(name) for role, name in self.named.items()}
        numbered = [str(first + i) for i in range(len(table))]
        columns.setdefault("id", columns.get("path", numbered))
        return sample_table(**columns, file=[table.source] * len(table), row=list(table.rows))


def _has_suffixes(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells[:100] if cell]
    return 2 * sum(files.has_suffix(cell, files.MEDIA) for cell in filled) > len(filled)
