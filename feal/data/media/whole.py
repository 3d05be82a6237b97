"""Scans as whole volumes: the one grid on which all are stored, and the way back to each scan's own."""

import math
from collections.abc import Sequence

import numpy as np

from feal.config.data import DataConfig
from feal.data import files
from feal.data.media import images, volumes
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED

USUAL_VOXELS = 128**3


def native_shape(path: str) -> tuple[int, ...]:
    """Channels, slices, height and width, of a NIfTI file, a DICOM series or a stack of pages."""
    if files.kind(path) == files.VOLUMES:
        return volumes.native_shape(path)
    channels, *size = images.native_shape(path)
    return channels, len(images.read(path).pages), *size


def common_shape(shapes: Sequence[tuple[int, ...]], config: DataConfig) -> tuple[int, ...]:
    """The shape in which volumes of these native shapes are stored."""
    channels, median = max(shape[0] for shape in shapes), np.median([shape[1:] for shape in shapes], axis=0)
    if median[0] < 2:
        raise InputError(
            f"data.unit is volume, but {config.source} holds 2-D images. Give NIfTI files, TIFF stacks, or a "
            "folder for each DICOM series."
        )
    if config.volume_size:
        return channels, *config.volume_size
    shrunk = median * min(1, math.cbrt(USUAL_VOXELS / median.prod()))
    slices, height, width = (max(round(side), 2) for side in shrunk)
    return channels, slices, config.image_size or height, config.image_size or width


def enlarged(mask: Array, size: tuple[int, ...]) -> Array:
    """Class indices on another grid. Interpolating each class's share leaves no steps in an outline."""
    if mask.shape == size:
        return mask
    classes, highest = np.zeros((2, *size), np.uint8)
    for index in np.unique(mask):
        share = images.resize((mask == index) * np.uint8(255), size)
        classes[share > highest] = index
        np.maximum(highest, share, out=highest)
    return np.asarray(classes)


def shown_slice(slices: int, mask: Array | None = None) -> int:
    """The one that stands for a volume in a picture: that with the most foreground, or the middle one."""
    areas = np.zeros(1) if mask is None else ((mask > 0) & (mask != IGNORED)).sum(axis=(1, 2))
    return int(areas.argmax()) if areas.any() else slices // 2
