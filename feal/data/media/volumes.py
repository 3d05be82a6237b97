"""This module reads NIfTI files and DICOM series as upright stacks of slices, and writes masks for them."""

import gzip
import itertools
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from feal.data import files
from feal.data.limits import MAX_CHANNELS, MAX_VOXELS
from feal.data.media import dicom, file_warnings, intensity
from feal.data.media.masks import Mask
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Levels

_MILLIMETRES = {"meter": 1000, "micron": 0.001}
_TOLERANCE = 0.25
"""In voxels. Headers hold 32-bit numbers, and tools round them."""


@contextmanager
def _opened(path: str, most_channels: int = MAX_CHANNELS) -> Iterator[Any]:
    nibabel = files.library("nibabel", path)
    faults = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, zlib.error)
    try:
        series: Any = dicom.Series.of(path) if files.is_series(path) or files.is_dicom(path) else None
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


def _across(volume: Any) -> int:
    """Choose the axis to cut across: 0 is sagittal, 1 coronal, and 2 axial unless another is far coarser."""
    from nibabel import orientations

    turn, spacing = orientations.io_orientation(volume.affine), np.empty(3)
    spacing[turn[:, 0].astype(int)] = np.linalg.norm(volume.affine[:3, :3], axis=0)
    return int(spacing.argmax()) if spacing.max() > 1.5 * spacing[2] else 2


def plane(path: str) -> int:
    with _opened(path) as volume:
        return _across(volume)


def sides(path: str) -> str:
    """Name the sides at the left, right, top and bottom of the upright slices, if the file tells them."""
    with _opened(path) as volume:
        return ("APSI", "RLSI", "RLAP")[_across(volume)] if _series(volume) or _is_placed(volume) else ""


def _upright(volume: Any, voxels: Array, reference: Any) -> Array:
    """Return (slices, H, W), cut as the reference is and turned as radiologists view them."""
    from nibabel import orientations

    turn, across = orientations.io_orientation(reference.affine), _across(reference)
    # A mask saved without geometry lies on its image's grid.
    axes = orientations.io_orientation(volume.affine) if _is_placed(volume) else turn
    voxels = orientations.apply_orientation(voxels.reshape((*voxels.shape, 1, 1)[:3]), axes)
    return np.moveaxis(voxels, across, 0).transpose(0, 2, 1)[:, ::-1, ::-1]


def native_shape(path: str) -> tuple[int, ...]:
    """Return the channels, slices, height and width."""
    with _opened(path) as volume:
        slices = _upright(volume, np.broadcast_to(np.uint8(0), volume.shape[:3]), volume)
        return math.prod(volume.shape[3:]), *slices.shape


def millimetres(path: str) -> Array:
    """Return the volume's size across its slices, down them and along them."""
    with _opened(path) as volume:
        # Each axis of this stand-in is as long as its number, so its upright shape tells their order.
        order = np.array(_upright(volume, np.empty((1, 2, 3)), volume).shape) - 1
        sizes = np.linalg.norm(volume.affine[:3, :3], axis=0) * _shape(volume)
        return np.asarray(sizes[order] * _MILLIMETRES.get(volume.header.get_xyzt_units()[0], 1))


def as_nifti(slices: Array, image_path: str | None) -> bytes:
    """Write upright slices as a .nii.gz file, which has the image's geometry and none of its text."""
    import nibabel

    if image_path is None:
        return _filled(nibabel.Nifti1Image(np.zeros_like(slices.T), np.eye(4)), slices)
    with _opened(image_path) as image:
        made = type(image)(np.zeros(_shape(image), slices.dtype), image.affine)
        made.header.set_xyzt_units(image.header.get_xyzt_units()[0])
        made.set_qform(*image.get_qform(coded=True))
        made.set_sform(image.affine, int(image.header["sform_code"]))
        return _filled(made, slices)


def _filled(volume: Any, slices: Array) -> bytes:
    _upright(volume, volume.dataobj, volume)[:] = slices  # It is a view.
    return gzip.compress(volume.to_bytes(), compresslevel=3, mtime=0)


def read_values(path: str) -> list[Array]:
    """Read each channel's slices as float32 in the scanner's units, with higher values brighter."""
    with _opened(path) as volume:
        every = series.measured() if (series := _series(volume)) else volume.get_fdata(dtype=np.float32)
        every = np.nan_to_num(every, copy=False, posinf=0, neginf=0)
        channels = np.moveaxis(every.reshape(*every.shape[:3], -1), -1, 0)
        return [_upright(volume, voxels, volume) for voxels in channels]


def _series(volume: Any) -> dicom.Series | None:
    return volume.dataobj if isinstance(volume.dataobj, dicom.Series) else None


def read_channels(path: str, window: Levels | None = None) -> list[Array]:
    """Read each channel's slices as uint8, scaled to the window or its 0.5th and 99.5th percentiles."""
    with _opened(path) as volume:
        every = np.nan_to_num(volume.get_fdata(dtype=np.float32), copy=False, posinf=0, neginf=0)
        series = _series(volume)
        window, channels = window or (series.window if series else None), []
        for voxels in np.moveaxis(every.reshape(*every.shape[:3], -1), -1, 0):
            black, white = window or np.percentile(voxels, (0.5, 99.5))
            black, white = map(float, (black, white) if white > black else (voxels.min(), voxels.max()))
            slices = _upright(volume, voxels, volume)
            channels.append(np.stack([intensity.to_bytes(plane, black, white) for plane in slices]))
        return [255 - channel for channel in channels] if series and series.inverted else channels


def adjustments(path: str) -> tuple[list[str], list[str]]:
    """Return the warnings about what it took to make a series a volume, and the files that it leaves out."""
    with _opened(path) as volume:
        if not (series := _series(volume)):
            return [], []
        said = [file_warnings.UNEVEN] * series.is_resampled + [file_warnings.LEFT_OUT] * bool(series.left_out)
        return said, [f"{file.parent.name}/{file.name}" for file in series.left_out]


def share_a_grid(path: str, other_path: str) -> bool:
    with _opened(path) as volume, _opened(other_path) as other:
        return _coincide(volume, other)


def read_mask(path: str, image_path: str | None, plainly: bool = False) -> Mask:
    """Lay a mask on its image by their headers. Read `plainly`, another spacing counts as a mistake."""
    with _opened(image_path or path) as image, _opened(path, most_channels=1) as volume:
        drawn, remark = _series(volume), None
        voxels = drawn.labels() if drawn else np.asarray(volume.dataobj).reshape(_shape(volume))
        if (stacked := _slice_for_slice(voxels, volume, image)) is not None:
            voxels, volume, remark = stacked, image, file_warnings.STACKED
        elif _coincide(volume, image):
            turned = not np.allclose(np.linalg.solve(image.affine, volume.affine), np.eye(4), atol=0.5)
            remark = file_warnings.RESAMPLED if turned and _is_placed(volume) else None
        elif (moved := _resampled(voxels, volume, image, plainly)) is not None:
            is_square = _is_tilted(image) and not _is_tilted(volume)
            voxels, volume, remark = (
                moved,
                image,
                file_warnings.TILTED if is_square else file_warnings.RESAMPLED,
            )
        else:
            remark = file_warnings.OVERLAID
        voxels = _upright(volume, voxels, image)
        # Scaled integer storage leaves whole numbers a little off.
        if voxels.dtype.kind == "f" and all(np.allclose(one, np.rint(one), atol=0.01) for one in voxels):
            voxels = np.rint(voxels, dtype=np.float32)
        return replace(Mask.of(voxels, path), remarks=(remark,) if remark else ())


def _shape(volume: Any) -> tuple[int, ...]:
    return (*volume.shape, 1, 1)[:3]


def _is_placed(volume: Any) -> bool:
    header = volume.header
    return bool(header["sform_code"] or header["qform_code"]) and not np.allclose(volume.affine, np.eye(4))


def _canonical(volume: Any) -> Array:
    """Return its affine with the axes flipped and swapped to point right, forwards and up."""
    from nibabel import orientations

    turn = orientations.io_orientation(volume.affine)
    return np.asarray(volume.affine @ orientations.inv_ornt_aff(turn, _shape(volume)))


def _coincide(volume: Any, other: Any) -> bool:
    """Tell whether their voxels are in the same places, in whatever order they are stored."""
    if not _is_placed(volume) and not _is_placed(other):
        return True
    corners = np.array([(*corner, 1) for corner in itertools.product((0, max(_shape(volume))), repeat=3)]).T
    moved = np.linalg.solve(_canonical(other), _canonical(volume) @ corners)
    return bool(np.abs(moved - corners).max() < _TOLERANCE)


def _slice_for_slice(voxels: Array, mask: Any, image: Any) -> Array | None:
    """Lay on a mask that has a slice for each of an uneven series' frames, which no affine can place."""
    from nibabel import orientations

    series = _series(image)
    if not series or not series.is_resampled or _series(mask):
        return None
    if _is_placed(mask):
        turns = [orientations.io_orientation(volume.affine) for volume in (mask, image)]
        voxels = orientations.apply_orientation(voxels, orientations.ornt_transform(*turns))
        steps = np.abs(np.linalg.solve(image.affine, mask.affine)[:2, :3]).max(axis=1)
        if not np.allclose(steps, 1, rtol=0.01) or (voxels.shape == series.shape and _coincide(mask, image)):
            return None
    return voxels[..., series.nearest] if voxels.shape == (*series.shape[:2], len(series.frames)) else None


def _is_tilted(volume: Any) -> bool:
    """Tell whether the slices are stacked askew, as they are where the gantry was tilted."""
    axes = volume.affine[:3, :3] / np.linalg.norm(volume.affine[:3, :3], axis=0)
    return not np.allclose(axes.T @ axes, np.eye(3), atol=0.01)


def _is_doubtful(mask: Array, image: Array, plainly: bool, is_askew: bool) -> bool:
    """Tell whether the affine of a mask that has its image's shape looks lost, or only half copied."""
    spacing, wanted = (np.linalg.norm(affine[:3, :3], axis=0) for affine in (mask, image))
    has_same_origin = np.allclose(mask[:3, 3], image[:3, 3], atol=_TOLERANCE * wanted.min())
    if is_askew and has_same_origin and np.allclose(spacing[:2], wanted[:2], rtol=0.01):
        return False
    if not mask[:3, 3].any():
        return True
    differs = not np.allclose(spacing, wanted, rtol=0.01)
    return differs and (plainly or has_same_origin or np.allclose(spacing, 1))


def _resampled(voxels: Array, mask: Any, image: Any, plainly: bool) -> Array | None:
    """Move a mask's voxels to the image's grid, or give None if its header may just be wrong."""
    from nibabel import affines
    from scipy import ndimage

    if not _is_placed(mask) or not _is_placed(image):
        return None
    is_askew = not plainly and _is_tilted(image) != _is_tilted(mask)
    if _shape(mask) == _shape(image) and _is_doubtful(mask.affine, image.affine, plainly, is_askew):
        return None
    to_image = np.linalg.solve(image.affine, mask.affine)
    marked = affines.apply_affine(to_image, np.argwhere(voxels))
    outside = ((marked < -1) | (marked > _shape(image))).any(axis=1)
    # The corners of a square grid reach beyond a tilted one.
    if outside.sum() > is_askew * len(outside) / 2:
        return None
    to_mask = np.linalg.inv(to_image)
    moved = ndimage.affine_transform(
        voxels, to_mask, output_shape=_shape(image), order=0, mode="grid-constant"
    )
    return np.asarray(moved)
