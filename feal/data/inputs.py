"""These classes hold decoded samples of each kind, and turn them into a model's input under a schema."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from feal.data.media.images import resize
from feal.data.media.placement import NativeGrids, letterboxed
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import DEFAULT_IMAGE_SIZE, ColumnSummary, Encoded, Levels, Modality, Moments, Schema, Sound

# A category, or a column's sum, leaves a site only when this many patients stand behind it.
FEWEST_TO_REPORT = 5
PICTURES_SUMMARISED = 1024
THUMBNAIL = 96
BLOCK_VALUES = 1 << 21
Cells = list[tuple[str, str]]
"""A row as a person reads it: each column's header and cell."""


@dataclass(frozen=True)
class Inputs(ABC):
    """Inputs hold a data set's decoded samples. `rows` are places in `values`, usually a mapped file."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    @property
    @abstractmethod
    def modality(self) -> Modality: ...

    @abstractmethod
    def batch(self, rows: Array, schema: Schema) -> Array: ...

    @abstractmethod
    def summary(self, rows: Array, groups: Array) -> dict[str, Any]:
        """Give the fields of a `Summary` that describe the input."""


def blocks(rows: Array, width: int) -> list[Array]:
    size = max(1, BLOCK_VALUES // width)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _column_moments(parts: Iterable[Array], width: int) -> list[Moments]:
    """Give each column's moments over all these blocks of rows, without NaN, by Chan's update."""
    counts, totals, scatters = sums = np.zeros((3, width))
    for block in parts:
        known = ~np.isnan(block)
        count, total = known.sum(0), block.sum(0, np.float64, where=known)
        mean = total / np.maximum(count, 1)
        gap = mean - totals / np.maximum(counts, 1)
        between = gap**2 * counts * count / np.maximum(counts + count, 1)
        scatters += np.square(block - mean).sum(0, where=known) + between
        counts += count
        totals += total
    return [Moments(count=count, total=total, scatter=scatter) for count, total, scatter in sums.T.tolist()]


def _standardised(values: Array, schema: Schema) -> Array:
    shape = (-1, *[1] * (values.ndim - 2))
    values -= np.array(schema.mean, np.float32).reshape(shape)
    values /= np.array(schema.std, np.float32).reshape(shape)
    return values


def as_shades(pixels: Array) -> Array:
    shades = pixels.astype(np.float32, order="C")
    shades /= np.iinfo(pixels.dtype).max
    return shades


def as_bytes(pixels: Array) -> Array:
    return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)


@dataclass(frozen=True)
class Pictures(Inputs):
    """Images, volumes and spectrograms are held as (N, C, H, W) or (N, C, slices, H, W).

    Scans are uint16 and all else is uint8, with the type's highest value as white.
    """

    sound: Sound | None = None
    encoded: Encoded | None = None
    """The frozen encoder that a segmentation model passes them through."""
    intensity: Levels | None = None
    grids: NativeGrids | None = None

    @property
    def modality(self) -> Modality:
        return "audio" if self.sound else "volume" if self.values.ndim == 5 else "image"

    def scaled(self, rows: Array, shape: tuple[int, ...]) -> Array:
        """Return pixels in [0, 1], resized only where other sites' images differ from these."""
        return as_shades(np.broadcast_to(self._at(rows, shape[1:]), (len(rows), *shape)))

    def _at(self, rows: Array, size: tuple[int, ...]) -> Array:
        is_padded = self.grids and self.grids.model.padded
        return (letterboxed if is_padded else resize)(self.values[rows], size)

    def batch(self, rows: Array, schema: Schema) -> Array:
        scaled = self.scaled(rows, schema.shape)
        return _standardised(scaled, schema) if self.sound else scaled

    def thumbnails(self, rows: Array) -> Array:
        scale = min(1, THUMBNAIL / max(self.shape[-2:]))
        size = tuple(max(1, round(side * scale)) for side in self.shape[-2:])
        planes = self.values[:, :, self.shape[1] // 2] if self.modality == "volume" else self.values
        # Two or four channels are scans of one place, not colours.
        pixels = as_bytes(planes[rows][:, : 3 if self.shape[0] == 3 else 1])
        return np.ascontiguousarray(resize(pixels, size).transpose(0, 2, 3, 1))

    def summary(self, rows: Array, groups: Array) -> dict[str, Any]:
        channels = self._moments(rows, self.shape[1:])
        fields = {"sound": self.sound, "encoded": self.encoded, "channels": channels}
        usual = (DEFAULT_IMAGE_SIZE, DEFAULT_IMAGE_SIZE)
        if (
            self.modality == "image"
            and not (self.grids and self.grids.model.plan)
            and self.shape[1:] != usual
            and max(self.shape[1:]) <= DEFAULT_IMAGE_SIZE
        ):
            fields["enlarged_channels"] = self._moments(rows, usual)
        return fields

    def _moments(self, rows: Array, size: tuple[int, ...]) -> list[Moments]:
        spaced = rows[np.linspace(0, len(rows) - 1, min(len(rows), PICTURES_SUMMARISED)).round().astype(int)]
        histograms = np.zeros((self.shape[0], shades := np.iinfo(self.values.dtype).max + 1))
        for block in blocks(spaced, math.prod(size)):
            pixels = self._at(block, size)
            histograms += [np.bincount(pixels[:, c].ravel(), minlength=shades) for c in range(self.shape[0])]
        levels, moments = np.arange(shades) / (shades - 1), []
        for counts in histograms * len(rows) / max(1, len(spaced)):
            count, total = counts.sum(), (counts * levels).sum()
            scatter = (counts * (levels - total / max(count, 1)) ** 2).sum()
            moments.append(Moments(count=count, total=total, scatter=scatter))
        return moments


@dataclass(frozen=True)
class Signals(Inputs):
    """Signals are held as float32, (N, C, L). A shorter series ends in NaN."""

    modality: ClassVar[Modality] = "signal"

    def batch(self, rows: Array, schema: Schema) -> Array:
        series = self.values[rows]
        if series.shape[2] != schema.shape[1] or np.isnan(series[:, 0, -1]).any():
            series = _stretched(series, schema.shape[1])
        return _standardised(series, schema)

    def summary(self, rows: Array, groups: Array) -> dict[str, Any]:
        channels, length = self.shape
        series = (self.values[block] for block in blocks(rows, channels * length))
        points = (block.transpose(0, 2, 1).reshape(-1, channels) for block in series)
        return {"channels": _column_moments((block[~np.isnan(block[:, 0])] for block in points), channels)}


def _stretched(series: Array, length: int) -> Array:
    """Resample each series linearly, from its first point to its last, to `length` points."""
    last = (~np.isnan(series[:, :1])).sum(2, keepdims=True) - 1
    at = np.arange(length) * last / max(1, length - 1)
    below = at.astype(np.intp)
    low, high = (np.take_along_axis(series, i, 2) for i in (below, np.minimum(below + 1, last)))
    return np.asarray(low + (at - below) * (high - low), np.float32)


@dataclass(frozen=True)
class _Plan:
    """A plan gives, for each of a model's inputs, the stored column and its scaling or the code it flags."""

    schema: Schema
    source: Array | slice
    mean: Array
    std: Array
    flags: Array
    codes: Array


@dataclass(frozen=True)
class Features(Inputs):
    """Rows are held as float32, (N, columns): NaN where missing, and text as a place in `categories`."""

    names: list[str]
    categories: dict[str, list[str]] = field(default_factory=dict)
    encoded: Encoded | None = None
    headers: list[str] = field(default_factory=list)
    """The names as typed, where a table gave them."""
    spellings: dict[str, list[str]] = field(default_factory=dict)
    """The `categories` as typed."""
    decimals: list[str] = field(default_factory=list)
    """The decimal marks by which a table's numbers were read."""
    as_typed: Callable[[Array], list[Cells] | None] | None = field(default=None, kw_only=True, repr=False)
    """Reads these rows again from their table, or gives None if that has changed."""
    modality: ClassVar[Modality] = "table"
    _plans: list[_Plan] = field(default_factory=list, repr=False)

    @classmethod
    def unnamed(cls, values: Array, **fields: Any) -> Self:
        return cls(values, [str(i) for i in range(values.shape[1])], **fields)

    def cells(self, rows: Array) -> list[Cells]:
        """Give rows as their table has them, or where there is none to read, as the model takes them."""
        return (self.as_typed and self.as_typed(rows)) or [self._decoded(row) for row in self.values[rows]]

    def _decoded(self, row: Array) -> Cells:
        def text(name: str, value: np.float32) -> str:
            if np.isnan(value):
                return ""
            words = self.spellings.get(name) or self.categories.get(name)
            return words[int(value)] if words else np.format_float_positional(value, trim="-")

        columns = zip(self.names, self.headers or self.names, row, strict=True)
        return [(header or name, text(name, value)) for name, header, value in columns]

    def batch(self, rows: Array, schema: Schema) -> Array:
        plan = next((plan for plan in self._plans if plan.schema is schema), None) or self._plan(schema)
        inputs = np.ascontiguousarray(self.values.take(rows, axis=0)[:, plan.source])
        flags = inputs[:, plan.flags] == plan.codes
        inputs -= plan.mean
        inputs /= plan.std
        inputs[np.isnan(inputs)] = 0
        inputs[:, plan.flags] = flags
        return inputs

    def _plan(self, schema: Schema) -> _Plan:
        if schema.modality != "table":
            raise InputError(f"The model takes {schema.modality} input, but this data is a table.")
        places = {name: i for i, name in enumerate(self.names)}
        inputs: list[tuple[int, float, float, float]] = []
        for column in schema.columns:
            place = places.get(column.name, 0)
            if column.categories is None:
                # A column that is absent here is NaN once its mean is subtracted, and so is imputed.
                inputs.append((place, column.mean if column.name in places else np.nan, column.std, np.nan))
                continue
            codes = {word: code for code, word in enumerate(self.categories.get(column.name, ()))}
            inputs += [(place, 0, 1, codes.get(word, -np.inf)) for word in column.categories]
        source, mean, std, code = np.array(inputs, np.float32).T.copy()
        flags = np.flatnonzero(~np.isnan(code))
        taken = slice(None) if np.array_equal(source, np.arange(len(self.names))) else source.astype(np.intp)
        plan = _Plan(schema, taken, mean, std, flags, code[flags])
        self._plans[:] = [*self._plans[-7:], plan]
        return plan

    def summary(self, rows: Array, groups: Array) -> dict[str, Any]:
        width, columns = len(self.names), []
        found = _column_moments((self.values[block] for block in blocks(rows, width)), width)
        for place, (name, moments) in enumerate(zip(self.names, found, strict=True)):
            column = partial(ColumnSummary, name=name, header=self.headers[place] if self.headers else "")
            if not moments.count:
                columns.append(column())
            elif name in self.categories:
                common = _common(self.values[rows, place], groups, self.categories[name])
                columns.append(column(categories=common))
            else:
                columns.append(column(moments=moments if moments.count >= FEWEST_TO_REPORT else Moments()))
        return {"columns": columns, "encoded": self.encoded}


def _common(codes: Array, groups: Array, words: list[str]) -> list[str]:
    known = ~np.isnan(codes)
    pairs = np.unique(groups[known] * len(words) + codes[known].astype(np.int64))
    patients = np.bincount(pairs % len(words), minlength=len(words))
    return sorted(word for word, count in zip(words, patients, strict=True) if count >= FEWEST_TO_REPORT)
