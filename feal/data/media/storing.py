"""This module writes decoded cases into the cache, and opens them as a data set's inputs."""

import zlib
from collections import Counter
from typing import Any

import numpy as np

from feal.data import cache
from feal.data.inputs import Pictures
from feal.data.limits import MAX_MASK_VALUES
from feal.data.media.cases import Case, CaseReader
from feal.data.media.masks import PADDING, MaskTally
from feal.data.media.placement import NativeGrids
from feal.maths.arrays import Array

_OVERSIZE = "oversize-"


class CaseWriter:
    """A case writer appends each case's samples and masks to an entry of the cache."""

    def __init__(self, writer: cache.Writer, reader: CaseReader) -> None:
        self._writer, self._reader = writer, reader
        self._tally, self._said = MaskTally(reader.legend), Counter[str]()
        self._rows = self._packed = 0

    def add(self, case: Case) -> None:
        count, append = len(case.pixels), self._writer.append
        append("inputs", case.pixels)
        append("digests", case.digests)
        append("sizes", np.tile(np.array(case.placement.native, np.int64), (count, 1)))
        append("spacings", np.tile(np.array(case.spacing, np.float64), (count, 1)))
        for row, pixels in enumerate(() if case.oversize is None else case.oversize, self._rows):
            self._writer.put(f"{_OVERSIZE}{row}", pixels)
        self._rows += count
        self._said.update(dict.fromkeys(case.remarks, 1))

    def add_mask(self, case: Case, name: str) -> None:
        """A mask is stored on the model's grid for training, and packed on its own for scoring."""
        where, append = case.placement, self._writer.append
        if case.mask:
            places = self._tally.encode(case.mask, name)
        else:
            places = np.zeros(
                (len(case.pixels), *(where.native if len(where.grid) == 3 else where.inner)), np.uint8
            )
        append("masks", where.of_mask(places, PADDING))
        for kind, digests in self._tally.digests(places).items():
            append(kind, digests)
        for mask in places if self._reader.delivers else ():
            packed = np.frombuffer(
                zlib.compress(np.ascontiguousarray(mask).data if case.mask else b"", 1), np.uint8
            )
            append("packed_masks", packed)
            append("packed_spans", np.array([[self._packed, self._packed + len(packed)]], np.int64))
            append("shown_values", _shown(mask)[None])
            self._packed += len(packed)

    def facts(self) -> dict[str, Any]:
        reader = self._reader
        levels = reader.scale.declared if reader.windows else reader.scale.levels
        return {"remarks": self._said, "levels": levels, **self._tally.facts()}


def _shown(places: Array) -> Array:
    planes = places.reshape(-1, *places.shape[-2:])
    return np.asarray(sum(np.bincount(plane.ravel(), minlength=MAX_MASK_VALUES) for plane in planes) > 0)


def pictures(entry: cache.CacheEntry, reader: CaseReader) -> Pictures:
    arrays, levels = entry.arrays, entry.facts["levels"]
    oversize = {
        int(name.removeprefix(_OVERSIZE)): arrays[name] for name in arrays if name.startswith(_OVERSIZE)
    }
    grids = NativeGrids(reader.grid, arrays["sizes"], arrays["spacings"], reader.delivers, oversize)
    return Pictures(arrays["inputs"], intensity=levels and tuple(levels), grids=grids)
