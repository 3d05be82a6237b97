"""`query.pixels` says how the values of an image's pixels become one value."""

import math
from typing import Literal

import numpy as np

from feal.maths.arrays import Array

Pixels = Literal["mean", "boundary", "top"]

TOP_SHARE = 0.1
BOUNDARY_PIXELS = 2


def per_image(values: Array, alpha: Array, how: Pixels) -> Array:
    """Reduce `values` (images, H, W); `alpha` (images, classes, H, W) says where the outlines are."""
    flat = values.reshape(len(values), -1)
    if how == "top":
        count = math.ceil(TOP_SHARE * flat.shape[1])
        flat = np.partition(flat, -count, axis=1)[:, -count:]
    counted = _near_outline(alpha.argmax(axis=1)).reshape(flat.shape) if how == "boundary" else True
    return np.asarray(flat.mean(axis=1, where=counted))


def _near_outline(predicted: Array) -> Array:
    """An image in which one class is predicted everywhere has no outline, and counts as a whole."""
    from scipy.ndimage import morphological_gradient

    window = 2 * BOUNDARY_PIXELS + 1
    axes = tuple(range(1, predicted.ndim))
    near = morphological_gradient(predicted, size=(1, *[window] * len(axes))) > 0
    return np.asarray(near | ~near.any(axis=axes, keepdims=True))
