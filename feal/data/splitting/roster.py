"""A roster lists a site's samples in a run, so that the run goes on when its data is sorted or grows."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from feal.data import cache
from feal.data.dataset import Dataset, Derived
from feal.data.inputs import Features
from feal.data.media import dicom
from feal.data.sample_table import name_digests
from feal.maths.arrays import Array
from feal.schema import name_key, plain_name
from feal.storage import migrate, store
from feal.storage.folders import SiteFolder

UNLABELLED = 0
NUMBERED = re.compile(r"(.*/)?(\d{1,18})")
"""An id that may be a row's number."""
Kind = Literal["sample", "row", "scan", "patient"]

_SLICE = re.compile(r"(.*)#\d{3,}\+*")
_TEXTS = ("ids", "ids_now")
_PER_SAMPLE = (*_TEXTS, "contents", "labels", "is_test", "groups", "patients")
# With no digit and no vowel, a ticket is never a number, a date or a word.
_TICKET_LETTERS = "bcdfghjkmnpqrstv"
_TICKET_LENGTH = 12


def ticket(fingerprint: str, sample: str) -> str:
    """Name a sample for spreadsheets. The site's fingerprint is part of the name, which fits no other."""
    digest = hashlib.sha256(f"{fingerprint}/{sample}".encode()).hexdigest()
    return "".join(_TICKET_LETTERS[int(digit, 16)] for digit in digest[:_TICKET_LENGTH])


@dataclass(frozen=True, eq=False)
class Roster:
    """A roster lists one site's samples in the order in which they joined the run."""

    fingerprint: str
    """A digest of the data with which the site began. Tickets are made from it."""
    columns: list[str]
    """The columns of a table that make up a sample's content."""
    ids: Array
    """What the run calls each sample. An id never changes."""
    ids_now: Array
    """What the data called each sample when the study's command last ran."""
    contents: Array
    labels: Array
    """A digest of each label or mask that the data itself has."""
    is_test: Array
    groups: Array
    """A digest of each sample's group, or 0. It is kept if the data stops naming the group."""
    patients: Array
    """A digest of each patient's id as typed, which several sites may use."""
    left_out: Array
    """The contents of samples that are no part of the run: those thinned away, and then those erased."""
    erased: list[str]
    """The tickets of the latter."""
    derived: Derived | None
    """How the data is read. A roster of format 2 has none, and knows no patients."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not SiteFolder(folder).roster.exists():
            return None
        arrays, header = store.read_arrays(SiteFolder(folder).roster)
        for name in arrays.keys() & _TEXTS:
            arrays[name] = np.array(json.loads(arrays[name].tobytes()), object)
        header["derived"] = Derived(**header["derived"]) if header.get("derived") else None
        header.update(migrate.roster(arrays))
        return cls(**header)

    def save(self, folder: Path) -> None:
        arrays = {name: getattr(self, name) for name in (*_PER_SAMPLE, "left_out")}
        for name in _TEXTS:
            arrays[name] = np.frombuffer(json.dumps(arrays[name].tolist()).encode(), np.uint8)
        header = {name: getattr(self, name) for name in ("fingerprint", "columns", "erased")}
        header["derived"] = self.derived and self.derived.model_dump()
        store.write_arrays(SiteFolder(folder).roster, arrays, header)

    def __eq__(self, other: object) -> bool:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return isinstance(other, Roster) and all(
            np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b for a, b in pairs
        )

    @property
    def knows_patients(self) -> bool:
        return self.derived is not None

    @property
    def renumbered(self) -> dict[str, str]:
        """The present row of each sample that is known by a row number and has moved, by its id."""
        moved = self.ids != self.ids_now
        pairs = zip(self.ids[moved], self.ids_now[moved], strict=True)
        return {then: now for then, now in pairs if all(map(NUMBERED.fullmatch, (now, then.rstrip("+"))))}

    def named(self, name: str) -> dict[Kind, list[str]]:
        """List the ids of the samples that `name` could mean. `row` is one that the data now calls so."""
        scans = np.array([(m := _SLICE.fullmatch(sample)) and m[1] for sample in self.ids], object)
        digests = name_digests([patient_key(name), dicom.patient_digest(name)])
        chosen: dict[Kind, Array] = {
            "sample": self.ids == name,
            "row": (self.ids_now == name) & (self.ids != name),
            "scan": scans == name,
            "patient": np.isin(self.patients, digests[digests != 0]),
        }
        return {kind: self.ids[found].tolist() for kind, found in chosen.items() if found.any()}

    def has_erased(self, sample: str) -> bool:
        return bool(self.erased) and ticket(self.fingerprint, sample) in self.erased

    def without(self, samples: Iterable[str]) -> Self:
        """These samples stay out from now on, and only digests of them are kept."""
        gone = pd.Index(self.ids).isin(list(samples))
        return replace(
            self,
            left_out=np.append(self.left_out, self.contents[gone]),
            erased=[*self.erased, *(ticket(self.fingerprint, sample) for sample in self.ids[gone])],
            **{name: getattr(self, name)[~gone] for name in _PER_SAMPLE},
        )


def ids_now(dataset: Dataset, places: Array, ids: Array) -> Array:
    """Return the data's ids of these samples, with their site before them wherever `ids` have that."""
    typed, sites = dataset.column("id")[places], dataset.column("origin")[places] + "/"
    has_site = [
        sample.startswith(site) and not now.startswith(site)
        for sample, now, site in zip(ids, typed, sites, strict=True)
    ]
    return np.where(has_site, sites + typed, typed)


def patient_key(name: str) -> str:
    return plain_name(name).casefold()


def patients(dataset: Dataset, places: Array) -> Array:
    codes, typed = pd.factorize(dataset.column("patient" if "patient" in dataset.table else "group")[places])
    return np.asarray(name_digests(list(map(patient_key, typed)))[codes])


def contents(dataset: Dataset, columns: list[str], rows: Array) -> Array:
    """Hash each sample, so that the digest depends neither on other samples nor on a further column."""
    table = dataset.inputs
    if not (columns and isinstance(table, Features)) or (columns == table.names and not table.categories):
        return np.asarray(dataset.digests[rows])
    stored, values = table.values[rows], np.full((len(rows), len(columns)), np.nan, np.float32)
    places = {name: place for place, name in enumerate(table.names)}
    for place, name in enumerate(columns):
        if name in places:
            values[:, place] = stored[:, places[name]]
        if name in table.categories:
            known = ~np.isnan(values[:, place])
            words = _checksums(table.categories[name]).astype(np.uint32)
            values.view(np.uint32)[known, place] = words[values[known, place].astype(np.intp)]
    return cache.row_digests(values)


def labels(dataset: Dataset, places: Array) -> Array:
    """Hash each label, however it is spelt, or each mask, whatever values other masks hold."""
    return label_digests(dataset, places, name_key, dataset.masks.value_digests if dataset.masks else None)


def label_digests(
    dataset: Dataset, places: Array, spelling: Callable[[str], str], masks: Array | None
) -> Array:
    codes, names = pd.factorize(dataset.column("label")[places])
    found = _checksums(map(spelling, names))[codes]
    if masks is not None:
        found = np.where(found == UNLABELLED, found, masks[dataset.rows[places]])
    return np.asarray(found)


def _checksums(words: Iterable[str]) -> Array:
    return np.array([zlib.crc32(word.encode()) for word in words], np.uint64)
