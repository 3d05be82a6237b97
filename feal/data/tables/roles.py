"""This module tells which of a table's columns hold the id, label, site, split, group, file and mask."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from feal.config.data import DataConfig
from feal.data import files, unsupported
from feal.data.dataset import ReadRequest
from feal.data.labels import multilabel
from feal.data.sample_table import SPLIT_WORDS, sample_table
from feal.data.tables import identifiers, numbers, one_hot, spans
from feal.data.tables.features import NAMES, why_not_feature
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
MOST_SEARCHED = 50
SEVERAL_FILES = (
    "A sample is one file. To use several, write a manifest with a row for each, and a column 'patient' that "
    "keeps them together."
)
NAMED_FILES = files.MEDIA + unsupported.UNREAD_MEDIA
_FINDINGS = set(map(header_key, ("finding", "findings", "finding labels")))
_FOOTERS = ("total", "totals", "grand total", "sum", "mean", "average")


def expected_names(config: DataConfig) -> list[str]:
    named = [getattr(config, role) for role in USUAL if getattr(config, role) not in ("auto", "none")]
    return [*named, *(name for names in USUAL.values() for name in names)]


def id_columns(request: ReadRequest) -> list[str]:
    """Return the names under which new input may have its ids, the likeliest first."""
    trained = request.trained_with.get("id", "auto")
    return [*[trained] * (trained not in ("auto", "none")), *USUAL["id"]]


class Roles:
    """A table's roles are `named` columns. `reserved` ones are never features, even if their role is off."""

    def __init__(
        self, head: Table, request: ReadRequest, finder: files.Finder, is_among_files: bool = False
    ) -> None:
        config, self._is_new_input = request.config, request.like is not None
        self.named: dict[str, str] = {}
        self.notes: list[str] = []
        self.head, self._finder, self._config, self._several = head, finder, config, request.multilabel
        listed = request.label_columns if config.label == "auto" else ()
        self.class_columns = [self._named("label", name) for name in listed]
        for role in USUAL:
            if (name := getattr(config, role)) not in ("auto", "none"):
                self.named[role] = self._named(role, name)
        for role, name in request.trained_with.items():
            found = None if name in ("auto", "none") else head.find(name)
            if found and getattr(config, role) == "auto":
                self.named[role] = found
        self.reserved = {header_key(name) for name in (*self.named.values(), *listed, *config.ignore)}
        self._taken = self.reserved | set(map(header_key, config.features or ()))
        for role in USUAL:
            if role not in self.named:
                self._detect(role, used=getattr(config, role) == "auto" and not (listed and role == "label"))
        self.is_manifest = "path" in self.named
        """Whether it has a column of files by name or by suffix, and not just ids that fit some files."""
        if not self.is_manifest and config.path == "auto" and not config.features:
            self._detect_ids_of_files(is_among_files)
        if config.infer and "path" in self.named:
            self._detect_spans()
        if config.label == "auto" and not self.has_labels:
            self._detect_lists()
        if config.label == "auto" and not self.has_labels:
            gaps = self._several and config.infer
            self.class_columns = one_hot.find(head, self._free(), config.classes, "path" in self.named, gaps)
            self.reserved |= set(map(header_key, self.class_columns))
        self.maybe_patients: list[str] = []
        if config.infer and not self._is_new_input:
            if config.group == "auto":
                self._detect_patients()
            if "path" not in self.named and config.path == "auto" and not config.features:
                self._note_unused_files()

    def _named(self, role: str, name: str) -> str:
        if not (found := self.head.find(name)):
            hint = did_you_mean(name, self.head.header)
            raise InputError(f"{self.head.source} has no column '{name}', which data.{role} names. {hint}")
        return found

    @property
    def has_labels(self) -> bool:
        return bool({"label", "mask"} & self.named.keys() or self.class_columns)

    def _take(self, name: str) -> None:
        self.reserved.add(header_key(name))
        self._taken.add(header_key(name))

    def _free(self) -> list[str]:
        return [name for name in self.head.header if header_key(name) not in self._taken]

    def _detect_patients(self) -> None:
        head, ignored = self.head, set(map(header_key, self._config.ignore))
        # A column that is ignored as a feature may still tell patients apart.
        names = [*self._free(), *(name for name in head.header if header_key(name) in ignored)]
        for name in [name for name in names if name not in (*self.named.values(), *self.class_columns)]:
            cells = head.column(name)
            if identifiers.may_name_patients(name, cells):
                self.maybe_patients.append(name)
                # Where the features' own check leaves it out, that says so.
                if identifiers.names_patients(name, cells) or not why_not_feature(name, cells):
                    self.reserved.add(header_key(name))

    def _note_unused_files(self) -> None:
        """A table of features may only be the index of the recordings or scans that were meant."""
        for name in self._free()[:MOST_SEARCHED]:
            cell = self.head.column(name)[0] if len(self.head) else ""
            if not _could_be_path(cell) or numbers.marks_of(cell):
                continue
            if found := self._finder.with_suffix(cell):
                fault = unsupported.fault(found) or "files. To learn from those, name it in data.path."
                self.notes.append(
                    f"The model learns from the table's features, but column '{name}' names {fault}"
                )

    def _detect_spans(self) -> None:
        cell = next(filter(_could_be_path, self.head.column(self.named["path"])), "")
        found = spans.columns(self.head, self._free())
        if found and cell and files.kind(self._finder.find(cell)) == files.AUDIO:
            self.named |= found | {"recording": self.named["path"]}
            self._taken.update(map(header_key, found.values()))

    def _detect_lists(self) -> None:
        """Find a column of `a|b`. Unless such labels were asked for, it could as well list drugs."""
        names = [name for name in self._free() if self._several or header_key(name) in _FINDINGS]
        lists = [name for name in names if any(map(multilabel.is_list, set(self.head.column(name))))]
        if len(lists) == 1 and (self._several or self._config.classes is None):
            self.named["label"] = lists[0]
            self.reserved.add(header_key(lists[0]))

    def _detect_ids_of_files(self, is_among_files: bool) -> None:
        """A table that was given on its own is searched for only if it has nothing else to learn from."""
        head, free = self.head, self._free()[:MOST_SEARCHED]
        ids = [name for name in free if _could_be_ids(head.column(name))]
        if not is_among_files and len(ids) < len(free):
            is_labelled = "label" in self.named or self._config.label != "auto"
            if is_labelled or len(ids) + len(one_hot.find(head, free, None, is_manifest=True)) < len(free):
                return
        if self._config.infer and is_among_files:
            # With a row for each finding or reader, the ids of the files repeat.
            named = [name for role, name in self.named.items() if role in ("id", "group")]
            ids += [name for name in (*free, *named) if identifiers.is_named_as_ids(name)]
        usual = filter(None, map(head.find, (*USUAL["id"], *USUAL["group"])))
        ids += [name for name in usual if _could_be_ids(head.column(name))]
        ids += [name for name in map(head.find, USUAL["path"]) if name and name in free]
        with suppress(OSError):
            shares = {name: self._share_found(head.column(name)) for name in ids}
            if shares and shares[best := max(shares, key=shares.__getitem__)] > 0:
                self.named["path"] = best
                self._taken.add(header_key(best))

    def _share_found(self, cells: Sequence[str]) -> float:
        """Give 0 if too few name a file: any numbers fit some numbered files, but words fit by no chance."""
        tried = [cell for cell in cells[:: 1 + len(cells) // MOST_SEARCHED] if _could_be_path(cell)]
        share = sum(bool(self._finder.matches(cell)) for cell in tried) / max(1, len(tried))
        if all(map(str.isdigit, tried)):
            return share * 0.9 if share > 0.5 else 0
        return share if share > 0.1 else 0

    def _detect(self, role: str, used: bool) -> None:
        found = filter(None, map(self.head.find, USUAL[role]))
        usual = [name for name in found if header_key(name) not in self._taken]
        if role == "label" and len(usual) > 1:
            usual = [name for name in usual if header_key(name) != "y"]
        elif role == "path":
            usual = [name for name in usual if self._names_files(self.head.column(name))]
            usual = usual or [
                name
                for name in self._free()
                if _has_suffixes(self.head.column(name)) and not (used and self._is_lost_upload(name))
            ]
        elif role in ("mask", "split"):
            usual = [name for name in usual if self._fits(role, name)]
        if not usual:
            return
        if used and len(usual) > 1 and not self._is_new_input:
            rivals = " and ".join(f"'{name}'" for name in usual)
            if role in ("label", "site", "path") and header_key(usual[0]) != role:
                remedy = f" {SEVERAL_FILES}" * (role == "path")
                raise InputError(
                    f"{self.head.source} has {rivals}. Choose between them with data.{role}.{remedy}"
                )
            are_compared = self._config.infer and any(map(identifiers.names_patients, usual[1:]))
            if not (role == "group" and are_compared):
                self.notes.append(
                    f"Of the columns {rivals}, the first is the {role}; data.{role} can choose."
                )
        self._take(usual[0])
        if used:
            self.named[role] = usual[0]

    def _is_lost_upload(self, name: str) -> bool:
        """Tell whether it is a form's optional upload field, whose files were not exported with the table."""
        cells = self.head.column(name)
        if all(cells) or len(self._free()) < 3 or any(map(self._finder.matches, filter(None, cells[:200]))):
            return False
        self._take(name)
        self.notes.append(
            f"Column '{name}' names files that are not there, so it is left out and the table is read as "
            "features. To learn from the files, put them beside the table and name the column in data.path."
        )
        return True

    def _fits(self, role: str, name: str) -> bool:
        cells = [cell for cell in self.head.column(name) if cell]
        if role == "mask":
            return not cells or _has_suffixes(cells)
        return header_key(name) == role or (bool(cells) and all(c.casefold() in SPLIT_WORDS for c in cells))

    def _names_files(self, cells: Sequence[str]) -> bool:
        first = next(filter(None, cells), "")
        return _has_suffixes(cells) or (_could_be_path(first) and Path(self._finder.find(first)).is_file())

    def no_labels(self) -> InputError:
        return InputError(
            f"{self.head.source} has no column of labels. Name it with data.label, or, if the data is "
            f"unlabelled, list the classes in data.classes. {did_you_mean('label', self.head.header)}"
        )

    def taken(self) -> dict[str, str]:
        """Return what gives each role, in words."""
        taken = {role: f"column '{name}'" for role, name in self.named.items()}
        if "mask" in taken and self._config.task != "classification":
            taken["label"] = f"masks in {taken['mask']}"
        elif self.class_columns:
            kind = "label" if self._several else "one-hot"
            taken["label"] = f"{len(self.class_columns)} {kind} columns from '{self.class_columns[0]}'"
        return taken

    def shown(self, features: set[str]) -> list[str]:
        """List the columns that annotators see, in the table's order. `features` are the model's, by key.

        They do not see labels, people's names, or what the experiment leaves out, which may tell the label.
        """
        config, head = self._config, self.head
        of_labels = (self.named.get("label", ""), *self.class_columns, *USUAL["label"])
        hidden = set(map(header_key, (*of_labels, *config.ignore)))

        def is_shown(name: str) -> bool:
            is_left_out = header_key(name) in hidden or (config.features and name not in self.named.values())
            return not is_left_out and why_not_feature(name, head.column(name)) != NAMES

        return [name for name in head.header if header_key(name) in features or is_shown(name)]

    def samples(self, table: Table, first: int) -> pd.DataFrame:
        """List what `table` says of its samples. Those without a name are numbered from `first`."""
        of_ids = [self.named.get("group"), self.named.get("id"), *self.maybe_patients]
        names_rows = self._config.infer and table.header[0] in of_ids
        is_footer = (first_cell := table.cells[0][-1]).casefold().rstrip(":") in _FOOTERS
        if is_footer and (names_rows or not all(column[-1] for column in table.cells)):
            raise InputError(
                f"{table.where(len(table) - 1)} is a row of '{first_cell}', not a sample. Remove it."
            )
        columns = {role: table.column(name) for role, name in self.named.items()}
        if self.class_columns and self._several:
            columns |= one_hot.label_sets(table, self.class_columns)
        elif self.class_columns:
            columns["label"] = one_hot.labels(table, self.class_columns, self._config.classes is not None)
        columns |= {identifiers.PREFIX + name: table.column(name) for name in self.maybe_patients}
        numbered = [str(first + i) for i in range(len(table))]
        columns.setdefault("id", columns.get("path", numbered))
        return sample_table(**columns, file=[table.source] * len(table), row=list(table.rows))


def _has_suffixes(cells: Sequence[str]) -> bool:
    filled = list(filter(None, cells[:100]))
    if not any(cell.lower().endswith(NAMED_FILES) for cell in filled[:2] + filled[-1:]):
        return False
    return 2 * sum(files.has_suffix(cell, NAMED_FILES) for cell in filled) > len(filled)


def _could_be_path(cell: str) -> bool:
    return 0 < len(cell) <= 255 and "\0" not in cell


def _could_be_ids(cells: Sequence[str]) -> bool:
    filled = list(filter(None, cells))
    is_amounts = numbers.plain_mark(filled) and not all(cell.removesuffix(".0").isdigit() for cell in filled)
    return len(set(cells)) > 0.8 * len(cells) and not is_amounts
