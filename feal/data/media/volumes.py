"""NIfTI volumes and DICOM series as stacks of slices."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from feal.data import files
from feal.data.limits import MAX_CHANNELS, MAX_VOXELS
from feal.data.media import dicom, grids, intensity, remarks
from feal.data.media.masks import Mask
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Levels


@contextmanager
def _opened(path: str, most_channels: int = MAX_CHANNELS) -> Iterator[Any]:
    try:
        import nibabel
    except ImportError:
        raise InputError(f"Reading {path} needs nibabel: pip install nibabel.") from None
    faults = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, zlib.error)
    try:
        series: Any = dicom.Series.of(path) if files.is_series(path) else None
        volume: Any = nibabel.Nifti1Image(series, series.affine) if series else nibabel.load(path)
        if math.prod(volume.shape) > MAX_VOXELS:
            raise InputError(f"{path} has over {MAX_VOXELS:,} voxels. Crop or shrink it.")
        if math.prod(volume.shape[3:]) > most_channels or volume.get_data_dtype().kind not in "iuf":
            raise InputError(f"{path} has shape {volume.shape} or is in colour. Save one 3-D volume.")
        yield volume
    except InputError:
        raise
    except (OSError, EOFError, ValueError, *faults) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read the volume {path}: {reason}. Replace or remove it.") from None


def _upright(volume: Any, voxels: Array, reference: Any) -> Array:
    """(slices, H, W), cut across the reference's coarsest axis and turned as radiologists view them."""
    from nibabel import orientations

    turn = orientations.io_orientation(reference.affine)
    spacing = np.empty(3)
    spacing[turn[:, 0].astype(int)] = np.linalg.norm(reference.affine[:3, :3], axis=0)
    across = int(spacing.argmax()) if spacing.max() > 1.5 * spacing[2] else 2
    # A mask saved without geometry lies on its image's grid.
    own = orientations.io_orientation(volume.affine) if grids.is_placed(volume) else turn
    voxels = orientations.apply_orientation(voxels.reshape((*voxels.shape, 1, 1)[:3]), own)
    return np.moveaxis(voxels, across, 0).transpose(0, 2, 1)[:, ::-1, ::-1]


def native_shape(path: str) -> tuple[int, ...]:
    with _opened(path) as volume:
        slices = _upright(volume, np.broadcast_to(np.uint8(0), volume.shape[:3]), volume)
        return math.prod(volume.shape[3:]), *slices.shape[1:]


def read_channels(path: str, window: Levels | None = None) -> list[Array]:
    """uint8 slices of each channel, scaled to the window or between its 0.5th and 99.5th percentiles."""
    with _opened(path) as volume:
        every = np.nan_to_num(volume.get_fdata(dtype=np.float32), posinf=0, neginf=0)
        series = volume.dataobj if isinstance(volume.dataobj, dicom.Series) else None
        window, channels = window or (series.window if series else None), []
        for voxels in np.moveaxis(every.reshape(*every.shape[:3], -1), -1, 0):
            black, white = window or np.percentile(voxels, (0.5, 99.5))
            black, white = (black, white) if white > black else (voxels.min(), voxels.max())
            channels.append(intensity.to_bytes(_upright(volume, voxels, volume), float(black), float(white)))
        return [255 - channel for channel in channels] if series and series.inverted else channels


def share_a_grid(path: str, other_path: str) -> bool:
    with _opened(path) as volume, _opened(other_path) as other:
        return grids.coincide(volume, other)


def read_mask(path: str, image_path: str | None) -> Mask:
    with _opened(image_path or path) as image, _opened(path, most_channels=1) as volume:
        voxels, remark = np.asarray(volume.dataobj).reshape(grids.shape(volume)), None
        if grids.coincide(volume, image):
            turned = not np.allclose(np.linalg.solve(image.affine, volume.affine), np.eye(4), atol=0.5)
            remark = remarks.RESAMPLED if turned and grids.is_placed(volume) else None
        elif (moved := grids.resampled(voxels, volume, image)) is not None:
            voxels, volume, remark = moved, image, remarks.RESAMPLED
        else:
            remark = remarks.OVERLAID
        voxels = _upright(volume, voxels, image)
        whole = np.rint(voxels) if voxels.dtype.kind == "f" else voxels
        # Scaled integer storage leaves whole numbers a little off.
        mask = Mask.of(whole if np.allclose(voxels, whole, atol=0.01) else voxels, path)
        return replace(mask, remarks=(remark,) if remark else ())
