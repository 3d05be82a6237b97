"""Where the voxels of nibabel's volumes lie in the scanner's space."""

import itertools
from typing import Any

import numpy as np

from feal.maths.arrays import Array

_TOLERANCE = 0.25
"""In voxels. Headers hold 32-bit numbers, and tools round them."""


def shape(volume: Any) -> tuple[int, ...]:
    return (*volume.shape, 1, 1)[:3]


def is_placed(volume: Any) -> bool:
    header = volume.header
    return bool(header["sform_code"] or header["qform_code"]) and not np.allclose(volume.affine, np.eye(4))


def _canonical(volume: Any) -> Array:
    """The affine that it would have with its axes flipped and swapped to point right, forwards and up."""
    from nibabel import orientations

    turn = orientations.io_orientation(volume.affine)
    return np.asarray(volume.affine @ orientations.inv_ornt_aff(turn, shape(volume)))


def coincide(volume: Any, other: Any) -> bool:
    """Whether their voxels are in the same places, in whatever order they are stored."""
    if not is_placed(volume) and not is_placed(other):
        return True
    corners = np.array([(*corner, 1) for corner in itertools.product((0, max(shape(volume))), repeat=3)]).T
    moved = np.linalg.solve(_canonical(other), _canonical(volume) @ corners)
    return bool(np.abs(moved - corners).max() < _TOLERANCE)


def resampled(voxels: Array, mask: Any, image: Any) -> Array | None:
    """The mask's voxels on the image's grid, or None if its header may just have been saved wrongly."""
    from nibabel import affines
    from scipy import ndimage

    if not is_placed(mask) or not is_placed(image):
        return None
    if shape(mask) == shape(image):
        spacings = [affines.voxel_sizes(volume.affine) for volume in (mask, image)]
        if not np.allclose(spacings[0], spacings[1], rtol=0.01) or not mask.affine[:3, 3].any():
            return None
    to_image = np.linalg.solve(image.affine, mask.affine)
    marked = affines.apply_affine(to_image, np.argwhere(voxels))
    if ((marked < -1) | (marked > shape(image))).any():
        return None
    to_mask = np.linalg.inv(to_image)
    return np.asarray(
        ndimage.affine_transform(voxels, to_mask, output_shape=shape(image), order=0, mode="grid-constant")
    )
