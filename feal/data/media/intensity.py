"""One scale turns all of a data set's pixel values into bytes. A survey of its images chooses that scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from feal.data import cache
from feal.data.media import file_warnings
from feal.maths.arrays import Array
from feal.schema import USUAL_LEVELS, Levels

# Resizing and rounding leave values a little beyond the range that they came from.
_SLACK = 0.02
_FEWEST_FOR_OUTLIERS = 5
Depth = Literal["16-bit", "within 16 bits", "other"]


class Extent(NamedTuple):
    """An extent is the range of one image's finite values."""

    low: float
    high: float
    whole: bool

    @classmethod
    def of(cls, values: Array) -> "Extent":
        finite = values[np.isfinite(values)]
        if not finite.size:
            return cls(0, 0, True)
        whole = values.dtype.kind != "f" or np.array_equal(finite, np.rint(finite))
        return cls(float(finite.min()), float(finite.max()), whole)


def levels_of(extents: Sequence[Extent]) -> Levels:
    """Choose 0 and 1 or 255 where those suit the images, and else their extremes without the outliers'."""
    varied = [extent for extent in extents if extent.high > extent.low] or extents
    lows, highs, whole = np.array(varied).T
    if len(varied) >= _FEWEST_FOR_OUTLIERS:
        black, white = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
        lows, highs = lows[lows >= 2 * black - white], highs[highs <= 2 * white - black]
    low, high = float(lows.min()), float(highs.max())
    unit, byte = USUAL_LEVELS
    if _fits(low, high, unit):
        return unit
    if _fits(low, high, byte) and (whole.all() or high > 64):
        return byte
    from_zero = min(low, 0.0), max(high, 0.0)
    return (low, high) if 0 < high - low < (from_zero[1] - from_zero[0]) / 4 else from_zero


def _fits(low: float, high: float, levels: Levels) -> bool:
    slack = _SLACK * (levels[1] - levels[0])
    return levels[0] - slack <= low and high <= levels[1] + slack


def to_bytes(values: Array, black: float, white: float) -> Array:
    bounded = np.nan_to_num(values.astype(np.float32).clip(black, white), nan=black)
    return np.asarray(np.rint((bounded - black) * (255 / ((white - black) or 1))).clip(0, 255), np.uint8)


def stretched(values: Array) -> Array:
    """Scale one image to bytes between its lowest and its highest value."""
    return to_bytes(values, *Extent.of(values)[:2])


@dataclass(frozen=True)
class IntensityScale:
    """8-bit pixels stay as they are. This says what becomes of all others."""

    bit_depth: int
    declared: Levels | None
    found: Levels | None
    """The levels that suit the training images."""

    @property
    def levels(self) -> Levels | None:
        return self.declared or self.found

    @property
    def deep(self) -> Levels:
        return 0.0, 2.0**self.bit_depth - 1

    def apply(self, values: Array) -> tuple[Array, list[str]]:
        """Scale one image or stack to bytes, and return any warnings about it too."""
        if values.dtype == np.uint8:
            return values, []
        if self.declared:
            return to_bytes(values, *self.declared), []
        extent = Extent.of(values)
        levels = self.deep if is_deep(values.dtype) and self.found in (None, *USUAL_LEVELS) else self.found
        if levels is None:
            levels = levels_of([extent])
            return to_bytes(values, *levels), [] if levels in USUAL_LEVELS else [file_warnings.UNSCALED]
        return to_bytes(values, *levels), self._remarks(extent, levels)

    def _remarks(self, extent: Extent, levels: Levels) -> list[str]:
        span = levels[1] - levels[0]
        if not _fits(extent.low, extent.high, levels):
            return [file_warnings.CLIPPED]
        if levels == self.deep:
            return [file_warnings.DIM_DEEP] if extent.high <= span / 16 else []
        return [file_warnings.DIM] if 0 < extent.high - extent.low < span / 64 else []


def is_deep(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind == "u" and dtype.itemsize == 2


class CaseFacts(NamedTuple):
    """These facts describe one image or scan before it is resized and scaled."""

    shape: Sequence[int]
    channels: Sequence[tuple[Depth, Extent]]
    """The channels that have more than 8 bits."""
    digest: int
    """A digest of their values before any scaling, or 0 if there are none."""
    spacing: Sequence[float | None] = (None, None, None)
    is_scan: bool = False
    units: Sequence[Sequence[int]] = ()
    """For each channel that is CT, a histogram of the body's Hounsfield units."""

    @classmethod
    def of(cls, shape: Sequence[int], channels: Sequence[Array], are_files: bool) -> Self:
        found: list[tuple[Depth, Extent]] = []
        for values in channels:
            extent = Extent.of(values)
            # Pillow gives some 16-bit files as 32-bit integers.
            fits = are_files and values.dtype.kind == "i" and 0 <= extent.low <= extent.high < 2**16
            depth: Depth = "16-bit" if is_deep(values.dtype) else "within 16 bits" if fits else "other"
            found.append((depth, extent))
        return cls(shape, found, int(cache.digest(*channels)[:16], 16) if channels else 0)


@dataclass(frozen=True)
class ImageSurvey:
    """A survey holds the facts of all cases, and the case of each row of the inputs."""

    cases: list[CaseFacts]
    case_of_row: Array

    @classmethod
    def cached(cls, subject: object, version: str, cases: Iterator[CaseFacts]) -> Self:
        facts = cache.entry(["survey", subject], version, lambda _: {"cases": list(cases)}).facts
        return cls([CaseFacts(*case) for case in facts["cases"]], np.arange(len(facts["cases"])))

    def sliced(self, counts: Sequence[int]) -> Self:
        """Adapt it to inputs in which each case has this many rows."""
        return replace(self, case_of_row=np.arange(len(self.cases)).repeat(counts))

    def shapes(self, rows: Array | None = None) -> list[tuple[int, ...]]:
        return [tuple(case.shape) for case in self.cases_of(rows)]

    def scale(self, unfitted: IntensityScale, rows: Array | None = None) -> IntensityScale:
        found = [channel for case in self.cases_of(rows) for channel in case.channels]
        is_wider = any(depth == "other" for depth, _ in found)
        extents = [Extent(*extent) for depth, extent in found if is_wider and depth != "16-bit"]
        return replace(unfitted, found=levels_of(extents) if extents else unfitted.deep if found else None)

    def unscaled(self, digests: Array) -> Array:
        """Make the rows' digests independent of the scale: a wide one turns all dim images black."""
        originals = np.array([case.digest for case in self.cases], np.uint64)[self.case_of_row]
        slices = np.arange(len(digests)) - np.searchsorted(self.case_of_row, self.case_of_row)
        return np.where(originals == 0, digests, originals + slices.astype(np.uint64))

    def cases_of(self, rows: Array | None) -> list[CaseFacts]:
        return self.cases if rows is None else [self.cases[i] for i in np.unique(self.case_of_row[rows])]
