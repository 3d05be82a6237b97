"""A federation's grid, spacing and intensity rule are chosen here, from histograms of the pools' samples.

The bins are fixed, so the sites' histograms add up to the federation's. No mask is looked at. The rules are
nnU-Net's (Isensee et al., 2021), with the body's voxels in place of the foreground's.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from feal.errors import InputError
from feal.maths.arrays import Array, Arrays
from feal.schema.forms import DEFAULT_IMAGE_SIZE, Levels, Plan

Shape = tuple[int, ...]
HOUNSFIELD_EDGES = np.arange(-1024, 3073, 8)
LENGTHS = np.array([float(f"{digits}e{power}") for power in range(-5, 3) for digits in range(100, 1000)])
"""The bins of a length are the numbers of three digits, from 0.001 to 99,900."""
VOXELS_TO_SEGMENT, VOXELS_TO_CLASSIFY, PIXELS_OF_A_SLICE, SIDE_TO_SEGMENT = 200**3, 128**3, 1024**2, 512
"""A grid that feal chooses is at most so large."""
_THICK, _MOSTLY = 3, 0.75
_IN_ORDER = "size", "spacing", "extent", "scans", "ct", "units"
"""The channels' histograms come last, so that a grey site's line up with those of a site in colour."""


class Settings(Protocol):
    """The plan follows these keys of an experiment's `[data]` table."""

    @property
    def image_size(self) -> int | None: ...

    @property
    def volume_size(self) -> list[int] | None: ...

    @property
    def spacing(self) -> str | list[float]: ...

    @property
    def fit(self) -> str: ...

    @property
    def intensity(self) -> list[float] | None: ...

    @property
    def intensity_rule(self) -> str: ...


class Surveyed(Protocol):
    """A site knows this of each image or scan before it is resized."""

    @property
    def shape(self) -> Sequence[int]: ...

    @property
    def spacing(self) -> Sequence[float | None]: ...

    @property
    def is_scan(self) -> bool: ...

    @property
    def units(self) -> Sequence[Sequence[int]]: ...


def three_digits(millimetres: Array) -> Array:
    """Round spacings as the histograms do, so that a scan at the agreed one is not resampled."""
    return np.array([float(f"{value:.3g}") for value in millimetres])


def histograms(cases: Sequence[Surveyed], channels: int, axes: int) -> Arrays:
    """Count images or scans by their size, spacing and extent along each axis, and CT's voxels by value."""
    total = {name: np.zeros((axes, len(LENGTHS)), np.int64) for name in ("size", "spacing", "extent")}
    total["units"] = np.zeros((channels, len(HOUNSFIELD_EDGES) - 1), np.int64)
    total |= {"ct": np.zeros(channels, np.int64), "scans": np.array(sum(c.is_scan for c in cases), np.int64)}
    for case in cases:
        size, steps = np.array(case.shape[-axes:]), three_digits(np.array(case.spacing[-axes:], float))
        lengths = {"size": size} | (
            {} if np.isnan(steps).any() else {"spacing": steps, "extent": size * steps}
        )
        for name, values in lengths.items():
            bins = np.searchsorted(LENGTHS, values * (1 - 1e-9)).clip(max=len(LENGTHS) - 1)
            total[name][np.arange(axes), bins] += 1
        for channel, counts in enumerate(case.units[:channels]):
            if counts:
                total["units"][channel] += counts
                total["ct"][channel] += 1
    return total


def joined(total: Arrays) -> Array:
    return np.concatenate([total[name].ravel() for name in _IN_ORDER])


def parted(counts: Array, channels: int, axes: int) -> Arrays:
    """Undo `joined`."""
    empty = [(name, histograms([], channels, axes)[name]) for name in _IN_ORDER]
    parts = np.split(counts, np.cumsum([array.size for _, array in empty])[:-1])
    return {name: part.reshape(array.shape) for (name, array), part in zip(empty, parts, strict=True)}


def plan(total: Arrays, config: Settings, segmented: bool) -> Plan | None:
    """Choose the plan for samples with these histograms, or none if each image can be sized by itself."""
    count, is_whole = int(total["size"][0].sum()), len(total["size"]) == 3
    are_scans = 2 * int(total["scans"]) > count
    windows = _windows(total, count, config) if are_scans and config.intensity_rule != "bytes" else None
    if isinstance(config.spacing, list) and not (are_scans and _are_measured(total)):
        raise InputError(
            "data.spacing is in millimetres, but these files do not say their spacing. Unset it."
        )
    is_stretched = config.fit == "stretch" and (config.spacing == "none" or not are_scans)
    if is_stretched or (is_whole and config.volume_size):
        return Plan(size=_stretched(total["size"], config), windows=windows) if windows else None
    if not (are_scans or is_whole):
        return Plan(size=_of_images(total["size"])) if segmented and not config.image_size else None
    measured = config.spacing != "none" and _are_measured(total)
    extent = _quantile(total["extent" if measured else "size"], 1)
    if isinstance(config.spacing, list):
        spacing = np.array(config.spacing[-len(extent) :], float)
    else:
        spacing = _usual_spacing(total["spacing"]) if measured else np.ones(len(extent))
        room = (VOXELS_TO_SEGMENT if segmented else VOXELS_TO_CLASSIFY) if is_whole else PIXELS_OF_A_SLICE
        spacing = _coarsened(spacing, extent, room)
        is_large = not (segmented or is_whole) and max(np.rint(extent / spacing)) > DEFAULT_IMAGE_SIZE
        if side := config.image_size or DEFAULT_IMAGE_SIZE * is_large:
            extent[-2:] = extent[-2:].max()
            spacing[-2:] = extent[-2:] / side
    size = np.rint(extent / spacing).clip(2).astype(int)
    return Plan(size=size.tolist(), spacing=spacing.tolist(), in_millimetres=measured, windows=windows)


def _are_measured(total: Arrays) -> bool:
    return bool(2 * total["spacing"][0].sum() > total["size"][0].sum())


def _quantile(counts: Array, share: float) -> Array:
    """Give, for each axis, the first length up to which this share of the samples lies."""
    cumulative = counts.cumsum(axis=1)
    return np.asarray(LENGTHS[(cumulative >= np.maximum(share * cumulative[:, -1:], 1)).argmax(axis=1)])


def _usual_spacing(counts: Array) -> Array:
    """Take the median, but the tenth percentile across thick slices. A slice's pixels are square."""
    spacing = _quantile(counts, 0.5)
    if len(spacing) == 2:
        return np.full(2, spacing.min())
    if spacing[0] > _THICK * spacing[1:].max():
        spacing[0] = max(_quantile(counts, 0.1)[0], spacing[1:].max())
    return spacing


def _coarsened(spacing: Array, extent: Array, room: int) -> Array:
    """Coarsen the finest axes first, until the grid has no more voxels than there is room for."""
    while np.rint(extent / spacing).prod() > room:
        spacing = np.maximum(spacing, three_digits(spacing.min(keepdims=True) * 1.01))
    return spacing


def _of_images(sizes: Array) -> Shape:
    """Images that are to be segmented keep their size. Where they differ, the usual one fits the square."""
    usual = _quantile(sizes, 0.5)
    if (_quantile(sizes, 0) != _quantile(sizes, 1)).any():
        usual = np.full(2, max(*usual, DEFAULT_IMAGE_SIZE))
    return tuple(max(round(side * min(1, SIDE_TO_SEGMENT / usual.max())), 1) for side in usual)


def _stretched(sizes: Array, config: Settings) -> Shape:
    usual = _quantile(sizes, 0.5)
    if len(usual) == 3:
        return stretched_volume(usual, config)
    is_small = (_quantile(sizes, 0) == _quantile(sizes, 1)).all() and usual.max() <= DEFAULT_IMAGE_SIZE
    if is_small and not config.image_size:
        return tuple(map(round, usual))
    return (config.image_size or DEFAULT_IMAGE_SIZE,) * 2


def stretched_volume(median: Array, config: Settings) -> Shape:
    """Choose the one size to which volumes of this median size are stretched."""
    if config.volume_size:
        return tuple(config.volume_size)
    shrunk = median * min(1, math.cbrt(VOXELS_TO_CLASSIFY / median.prod()))
    slices, height, width = (max(round(side), 2) for side in shrunk)
    return slices, config.image_size or height, config.image_size or width


def _windows(total: Arrays, count: int, config: Settings) -> list[Levels | None]:
    """CT is clipped to the 0.5th and 99.5th percentiles of the bodies' voxels. Other scans get no window."""
    if config.intensity:
        return [(config.intensity[0], config.intensity[1])] * len(total["ct"])
    windows: list[Levels | None] = []
    for scans, counts in zip(total["ct"], total["units"].cumsum(axis=1), strict=True):
        low, high = np.searchsorted(counts, np.multiply((0.005, 0.995), counts[-1]))
        is_ct = scans >= _MOSTLY * count and counts[-1]
        windows.append((float(HOUNSFIELD_EDGES[low]), float(HOUNSFIELD_EDGES[high + 1])) if is_ct else None)
    return windows
