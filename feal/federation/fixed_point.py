"""Masks hide only whole numbers that wrap around, so a reply's arrays become one row of 64-bit words."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from feal.maths.arrays import Array, Arrays

WORD, _SIGNED = np.dtype("<u8"), np.dtype("<i8")


class Precision(NamedTuple):
    """A value x is held as round(x·2^bits), in two's complement over so many words, the lowest first."""

    bits: int
    words: int = 1


COUNTS = Precision(0)
WEIGHTS = Precision(32)
GRAM = Precision(40)
SUMS = Precision(64, words=2)
"""For sums whose scale is not known, such as a plug-in's."""
RAW = Precision(320, words=10)
"""For sums of data that is not yet scaled. It holds the square of any float32."""


class Field(NamedTuple):
    """One array's place in the row."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    precision: Precision


class FixedPoint:
    """The coding of one request's replies, for a sum over so many centres.

    The row ends with a 1 from each centre. Unless all masks cancel, that word's sum is noise.
    """

    def __init__(self, fields: Mapping[str, Field], centres: int) -> None:
        self._fields, self._centres = dict(sorted(fields.items())), centres
        self.size = 1 + sum(math.prod(field.shape) * field.precision.words for field in fields.values())

    def zeros(self) -> Array:
        return np.zeros(self.size, WORD)

    def overflow(self, arrays: Arrays) -> str | None:
        """Say which of a centre's arrays is too large, were every centre to send its like."""
        for name, (_, _, (bits, words)) in self._fields.items():
            # One bit is the sign, and one more keeps rounding clear of the edge.
            limit = 2.0 ** (64 * words - 2 - bits) / self._centres
            if not (np.abs(arrays[name], dtype=np.float64) <= limit).all():
                return f"{name} has a value beyond ±{limit:.3g}, which could overflow the masked sum"
        return None

    def encode(self, arrays: Arrays) -> Array:
        """Make one centre's row, of arrays that cannot `overflow`."""
        row = self.zeros()
        row[-1] = 1
        for name, words in self._views(row):
            words[:] = _encoded(arrays[name].ravel(), self._fields[name].precision)
        return row

    def add(self, total: Array, row: Array, subtract: bool = False) -> None:
        """Add a row to `total` in place, each value modulo its own size."""
        for (_, words), (_, other) in zip(self._views(total), self._views(row), strict=True):
            _add(words, _negated(other) if subtract else other)
        total[-1:] += -row[-1:] if subtract else row[-1:]

    def is_whole(self, total: Array) -> bool:
        """Say whether this is the sum of all centres' rows, made for one and the same request."""
        return bool(total[-1] == self._centres)

    def decode(self, total: Array) -> Arrays:
        arrays = {}
        for name, words in self._views(total):
            shape, dtype, precision = self._fields[name]
            arrays[name] = _decoded(words, precision).astype(dtype).reshape(shape)
        return arrays

    def _views(self, row: Array) -> Iterator[tuple[str, Array]]:
        """Each array's part of the row, as words × values."""
        end = 0
        for name, (shape, _, precision) in self._fields.items():
            start, end = end, end + math.prod(shape) * precision.words
            yield name, row[start:end].reshape(precision.words, math.prod(shape))


def _encoded(values: Array, precision: Precision) -> Array:
    bits, count = precision
    if precision == COUNTS:
        return np.asarray(values.astype(_SIGNED).view(WORD)[None])
    scaled = np.rint(np.ldexp(values.astype(np.float64, copy=False), bits))
    if count == 1:
        return np.asarray(scaled.astype(_SIGNED).view(WORD)[None])
    rest, words = np.abs(scaled), np.empty((count, len(values)), WORD)
    for place in reversed(range(count)):
        words[place], rest = np.divmod(rest, 2.0 ** (64 * place))
    return np.where(scaled < 0, _negated(words), words)


def _decoded(words: Array, precision: Precision) -> Array:
    bits, count = precision
    top = words[-1].view(_SIGNED)
    if count == 1:
        values: Array = np.ldexp(top.astype(np.float64), -bits) if bits else top
        return values
    magnitude = np.where(top < 0, _negated(words), words).astype(np.float64)
    parts = np.ldexp(magnitude, 64 * np.arange(count)[:, None] - bits)
    return np.asarray(np.where(top < 0, -1, 1) * parts.sum(axis=0))


def _add(total: Array, other: Array) -> None:
    if len(total) == 1:
        total += other
        return
    carry = np.zeros(total.shape[1], bool)
    for word, addend in zip(total, other, strict=True):
        word += addend
        wrapped = word < addend
        word += carry
        carry = wrapped | (carry & (word == 0))


def _negated(words: Array) -> Array:
    if len(words) == 1:
        return np.asarray(-words)
    result = np.zeros_like(words)
    result[0] = 1
    _add(result, ~words)
    return result
