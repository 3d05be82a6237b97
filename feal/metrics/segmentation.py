"""Dice and the 95% Hausdorff distance, of an image or of a whole volume."""

import numpy as np
from scipy import ndimage

from feal.maths.arrays import Array, Arrays


def overlaps(predicted: Array, truth: Array, classes: int) -> Array:
    """(common, predicted, true) × classes, in pixels."""
    parts = (truth[predicted == truth], predicted.ravel(), truth.ravel())
    return np.stack([np.bincount(part, minlength=classes) for part in parts])


def dice(overlap: Array) -> Array:
    """Per class, from (..., 3, classes). A class that is in neither mask scores 1."""
    common, size = overlap[..., 0, :], overlap[..., 1, :] + overlap[..., 2, :]
    return np.where(size > 0, 2 * common / np.maximum(size, 1), 1.0)


def hd95(predicted: Array, truth: Array) -> float:
    """The larger of the two directed 95th percentiles between outlines, in pixels.

    It is 0 when both masks are empty, and the image's diagonal when just one is.
    """
    if not (predicted.any() and truth.any()):
        return float(np.linalg.norm(truth.shape)) if predicted.any() or truth.any() else 0.0
    first, second = (mask & ~ndimage.binary_erosion(mask) for mask in (predicted, truth))
    directed = (ndimage.distance_transform_edt(~to)[of] for of, to in ((first, second), (second, first)))
    return float(max(np.percentile(distances, 95) for distances in directed))


def tally(predicted: Array, truth: Array, classes: int) -> Arrays:
    """Of one case: an image (H, W) or a volume (slices, H, W). Class 0, the background, is left out."""
    return {
        "cases": np.ones(1),
        "dice": dice(overlaps(predicted, truth, classes))[1:],
        "hd95": np.array([hd95(predicted == c, truth == c) for c in range(1, classes)]),
    }


def scores(tally: Arrays, classes: list[str]) -> dict[str, float]:
    result = {}
    for metric in ("dice", "hd95"):
        means = tally[metric] / tally["cases"]
        result[metric] = float(means.mean())
        result |= {f"{metric}_{name}": float(value) for name, value in zip(classes[1:], means, strict=True)}
    return result
