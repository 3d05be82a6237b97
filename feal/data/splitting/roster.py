"""Which samples a site has in a run, so that the run can go on when its data is sorted or grows."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from feal.data import cache
from feal.data.dataset import Dataset
from feal.data.inputs import Features
from feal.maths.arrays import Array
from feal.storage import store

FILE = "roster.safetensors"
UNLABELLED = 0


@dataclass(frozen=True)
class Roster:
    """Samples stand in the order in which they joined."""

    fingerprint: str
    """Of the data with which the site began. It stays the site's mark, and tickets are made from it."""
    columns: list[str]
    """Those of a table that a sample's content is made of."""
    ids: Array
    contents: Array
    labels: Array
    """A digest of each label or mask that the data itself has."""
    is_test: Array
    left_out: Array
    """The contents of samples that are no part of the run: thinned away, or erased."""
    erased: list[str]
    """The tickets of the latter."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / FILE).exists():
            return None
        arrays, header = store.read_arrays(folder / FILE)
        header["ids"] = np.array(json.loads(arrays.pop("ids").tobytes()), object)
        header.update(arrays)
        return cls(**header)

    def save(self, folder: Path) -> None:
        arrays = {name: getattr(self, name) for name in ("contents", "labels", "is_test", "left_out")}
        arrays["ids"] = np.frombuffer(json.dumps(self.ids.tolist()).encode(), np.uint8)
        header = {"fingerprint": self.fingerprint, "columns": self.columns, "erased": self.erased}
        store.write_arrays(folder / FILE, arrays, header)

    def without(self, sample: str, ticket: str) -> Self:
        kept = self.ids != sample
        parts = {name: getattr(self, name)[kept] for name in ("ids", "contents", "labels", "is_test")}
        left_out = np.append(self.left_out, self.contents[~kept])
        return replace(self, left_out=left_out, erased=[*self.erased, ticket], **parts)


def columns_of(dataset: Dataset) -> list[str]:
    inputs = dataset.inputs
    return inputs.names if isinstance(inputs, Features) and inputs.headers else []


def contents(dataset: Dataset, columns: list[str], rows: Array) -> Array:
    """A digest of each sample that depends neither on other samples nor on any further column."""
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
    codes, names = pd.factorize(dataset.column("label")[places])
    found = _checksums(names)[codes]
    if dataset.masks:
        found = np.where(found == UNLABELLED, found, dataset.masks.digests[dataset.rows[places]])
    return np.asarray(found)


def _checksums(words: Iterable[str]) -> Array:
    return np.array([zlib.crc32(word.encode()) for word in words], np.uint64)
