"""A first pass over a data set's images gives what its stored shape and intensity scale are chosen from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from feal.data import cache
from feal.data.media.intensity import Extent, IntensityScale, is_deep
from feal.maths.arrays import Array

Depth = Literal["16-bit", "within 16 bits", "other"]


class CaseFacts(NamedTuple):
    """These facts describe one image or scan before it is resized and scaled."""

    shape: Sequence[int]
    channels: Sequence[tuple[Depth, Extent]]
    """The channels that have more than 8 bits."""
    digest: int
    """A digest of their values before any scaling, or 0 if there are none."""

    @classmethod
    def of(cls, shape: Sequence[int], channels: Sequence[Array], are_files: bool) -> Self:
        found: list[tuple[Depth, Extent]] = []
        for values in channels:
            extent = Extent.of(values)
            # Pillow gives some 16-bit files as 32-bit integers.
            fits = are_files and values.dtype.kind == "i" and 0 <= extent.low <= extent.high < 2**16
            found.append(
                ("16-bit" if is_deep(values.dtype) else "within 16 bits" if fits else "other", extent)
            )
        return cls(shape, found, int(cache.digest(*channels)[:16], 16) if channels else 0)


@dataclass(frozen=True)
class ImageSurvey:
    """A survey holds the facts of all cases, and the case of each row of the inputs."""

    cases: list[CaseFacts]
    case_of_row: Array

    @classmethod
    def cached(cls, subject: object, version: str, cases: Callable[[], Iterable[CaseFacts]]) -> Self:
        facts = cache.entry(["survey", subject], version, lambda _: {"cases": list(cases())}).facts
        return cls([CaseFacts(*case) for case in facts["cases"]], np.arange(len(facts["cases"])))

    @classmethod
    def of_arrays(cls, source: str, version: str, blocks: Iterable[Array]) -> Self:
        samples = (sample for block in blocks for sample in block)
        return cls.cached(
            source, version, lambda: (CaseFacts.of((), [s] * (s.dtype != np.uint8), False) for s in samples)
        )

    def sliced(self, counts: Sequence[int]) -> Self:
        """Adapt it to inputs in which each case has this many rows."""
        return replace(self, case_of_row=np.arange(len(self.cases)).repeat(counts))

    def shapes(self, rows: Array | None = None) -> list[tuple[int, ...]]:
        return [tuple(case.shape) for case in self._cases(rows)]

    def scale(self, unfitted: IntensityScale, rows: Array | None = None) -> IntensityScale:
        """Return the scale that suits these rows of the inputs, or all of them."""
        found = [channel for case in self._cases(rows) for channel in case.channels]
        is_wider = any(depth == "other" for depth, _ in found)
        extents = [Extent(*extent) for depth, extent in found if is_wider and depth != "16-bit"]
        return unfitted.fitted(extents, bool(found))

    def unscaled(self, digests: Array) -> Array:
        """Make the rows' digests independent of the scale: a wide one turns all dim images black."""
        originals = np.array([case.digest for case in self.cases], np.uint64)[self.case_of_row]
        slices = np.arange(len(digests)) - np.searchsorted(self.case_of_row, self.case_of_row)
        return np.where(originals == 0, digests, originals + slices.astype(np.uint64))

    def _cases(self, rows: Array | None) -> list[CaseFacts]:
        return self.cases if rows is None else [self.cases[i] for i in np.unique(self.case_of_row[rows])]
