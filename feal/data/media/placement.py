"""This module places a sample on the model's grid, and brings its mask back to the grid of its file."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from feal.config.data import DataConfig
from feal.data import files
from feal.data.media import images
from feal.maths.arrays import Array
from feal.schema import Plan
from feal.schema.planning import three_digits

Shape = tuple[int, ...]
NO_SPACING = (math.nan,) * 3
WHITE = 2**16 - 1
"""Scans are stored in 16 bits, from 0 to this."""


@dataclass(frozen=True)
class Placement:
    """A sample of the size `native` is resized to `inner`, and lies in the middle of the model's `grid`."""

    native: Shape
    inner: Shape
    grid: Shape
    unshrunk: Shape
    """Its size at the model's spacing. That is more than `inner` if it had to be shrunk to fit."""

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(slice((g - i) // 2, (g + i) // 2) for g, i in zip(self.grid, self.inner, strict=True))

    @property
    def overflows(self) -> bool:
        return self.unshrunk != self.inner

    def widened(self) -> "Placement":
        """Give the placement at the model's spacing, on a grid that has grown to hold the sample."""
        return replace(self, inner=self.unshrunk, grid=tuple(map(max, self.grid, self.unshrunk)))

    def padded(self, inner: Array, fill: Array | int = 0) -> Array:
        if self.inner == self.grid:
            return inner
        whole = np.empty((*inner.shape[: -len(self.grid)], *self.grid), inner.dtype)
        whole[...] = fill
        self.cropped(whole)[...] = inner
        return whole

    def cropped(self, values: Array) -> Array:
        return values[(slice(None),) * (values.ndim - len(self.grid)) + self.box]

    def of_bytes(self, pixels: Array) -> Array:
        return self.padded(images.resize(pixels, self.inner))

    def of_shades(self, shades: Array, fill: float) -> Array:
        """Place a scan's channel, (samples, ...) from 0 to 1, as uint16."""
        inner = _resampled(shades, self.inner) if len(self.inner) == 3 else images.resize(shades, self.inner)
        return self.padded(
            np.stack([np.rint(one * WHITE).astype(np.uint16) for one in inner]), round(fill * WHITE)
        )

    def of_mask(self, mask: Array, fill: int = 0) -> Array:
        return self.padded(images.resize(mask, self.inner, nearest=True), fill)

    def restored(self, mask: Array) -> Array:
        """Bring class indices from the model's grid to the sample's own."""
        return enlarged(self.cropped(mask), self.native)


@dataclass(frozen=True)
class ModelGrid:
    """The model's grid has a size, and a rule by which samples of other sizes are brought to it."""

    size: Shape
    padded: bool = False
    """Whether samples keep their proportions. If not, they are stretched."""
    plan: Plan | None = None

    def place(self, native: Shape, spacing: Array | tuple[float, ...] = NO_SPACING) -> Placement:
        """`spacing` is the millimetres between the sample's slices, rows and columns, or NaN."""
        plan, grid = self.plan, np.array(self.size)
        if not self.padded:
            return Placement(native, self.size, self.size, self.size)
        steps = three_digits(np.asarray(spacing)[-len(grid) :])
        if plan and plan.spacing and not plan.in_millimetres:
            steps = np.ones(len(grid))
        is_resampled = bool(plan and plan.spacing and not np.isnan(steps).any())
        wanted = np.multiply(native, 1 if np.isnan(steps).any() else steps)
        if plan and plan.spacing and is_resampled:
            wanted = np.rint(wanted / plan.spacing).clip(1)
        scale = min(*grid / wanted, 1 if is_resampled else math.inf)
        inner = _whole(wanted * scale)
        return Placement(native, inner, self.size, _whole(wanted) if is_resampled else inner)


@dataclass(frozen=True)
class NativeGrids:
    """These are the sizes and spacings of a data set's samples as they came, a row for each."""

    model: ModelGrid
    sizes: Array
    spacings: Array
    """(N, 3) in millimetres, and NaN where a file does not tell."""
    delivers: bool = True
    """Whether masks are delivered and scored on these grids, and not on the model's."""
    oversize: dict[int, Array] = field(default_factory=dict)
    """By row, the samples that overflow the model's grid, at its spacing."""

    def placement(self, row: int, size: Shape) -> Placement:
        return replace(self.model, size=size).place(tuple(self.sizes[row].tolist()), self.spacings[row])


def is_padded(config: DataConfig, plan: Plan | None) -> bool:
    """Say whether samples keep their proportions, as scans that are resampled to one spacing always do."""
    return bool(plan and plan.spacing) or (config.fit == "pad" and not config.volume_size)


def letterboxed(pixels: Array, size: Shape) -> Array:
    """Resize the last axes of a uint8 array to fit within `size`, and fill the rest with black."""
    return ModelGrid(size, padded=True).place(pixels.shape[-len(size) :]).of_bytes(pixels)


def enlarged(mask: Array, size: Shape) -> Array:
    """Bring class indices to another grid. Interpolating each class's share leaves no steps in an outline."""
    if mask.shape == size:
        return mask
    classes, highest = np.zeros((2, *size), np.uint8)
    if len(present := np.unique(mask)) == 1:
        return np.asarray(classes + present.astype(np.uint8))
    for index in present:
        share = images.resize((mask == index) * np.uint8(255), size)
        classes[share > highest] = index
        np.maximum(highest, share, out=highest)
    return np.asarray(classes)


def _whole(sides: Array) -> Shape:
    return tuple(np.rint(sides).clip(1).astype(int).tolist())


def _resampled(volumes: Array, size: Shape) -> Array:
    """An axis that shrinks to half or less is averaged, since interpolation would skip voxels."""
    if volumes.shape[1:] == size:
        return volumes
    resize = files.library("monai.transforms", "whole volumes").Resize
    averaged = [new if 2 * new <= old else old for old, new in zip(volumes.shape[1:], size, strict=True)]
    volumes = resize(averaged, mode="area")(volumes)
    return np.asarray(resize(size, mode="trilinear")(volumes))
