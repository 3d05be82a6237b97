"""These metrics give Dice and the 95% Hausdorff distance of an image or a whole volume."""

from typing import ClassVar

import numpy as np

from feal.maths.arrays import Array, Arrays
from feal.metrics.metric import CaseMetric
from feal.schema import IGNORED

LARGE = 2**23
"""Masks of more voxels are taken slice by slice."""


def overlaps(predicted: Array, truth: Array, classes: int) -> Array:
    """Count pixels as (common, predicted, true) × classes."""
    if truth.size > LARGE and truth.ndim > 2:
        return np.asarray(sum(overlaps(*pair, classes) for pair in zip(predicted, truth, strict=True)))
    known = truth != IGNORED
    parts = (truth[predicted == truth], predicted[known], truth[known])
    return np.stack([np.bincount(part, minlength=classes) for part in parts])


def dice(overlap: Array) -> Array:
    """Compute each class's Dice from (..., 3, classes). A class that is in neither mask scores 1."""
    common, size = overlap[..., 0, :], overlap[..., 1, :] + overlap[..., 2, :]
    return np.where(size > 0, 2 * common / np.maximum(size, 1), 1.0)


def hd95(predicted: Array, truth: Array, spacing: Array | float = 1.0) -> float:
    """Give the larger directed 95th percentile between two outlines, in pixels of this `spacing`.

    It is 0 when both masks are empty, and the image's diagonal when just one is.
    """
    from scipy import ndimage

    if not (predicted.any() and truth.any()):
        return float(np.linalg.norm(np.multiply(truth.shape, spacing))) * bool(predicted.any() or truth.any())
    (box,) = ndimage.find_objects((predicted | truth).astype(np.uint8))
    first, second = (mask[box] & ~ndimage.binary_erosion(mask[box]) for mask in (predicted, truth))
    pairs = (first, second), (second, first)
    steps = np.broadcast_to(spacing, truth.ndim)
    return float(max(np.percentile(_distances(of, to, steps), 95) for of, to in pairs))


def _distances(of: Array, to: Array, spacing: Array) -> Array:
    """Give the distance from each marked voxel of one mask to the nearest of another.

    A large scan's distance map would take gigabytes, so it is made for one slice at a time.
    """
    from scipy import ndimage

    if of.size <= LARGE or of.ndim == 2:
        return np.asarray(ndimage.distance_transform_edt(~to, spacing)[of])
    places = [np.flatnonzero(plane).astype(np.int32) for plane in of]
    squares = [np.full(len(found), np.inf, np.float32) for found in places]
    for level in np.flatnonzero(to.any(axis=(1, 2))):
        across = np.square(ndimage.distance_transform_edt(~to[level], spacing[1:]), dtype=np.float32).ravel()
        for other, (found, nearest) in enumerate(zip(places, squares, strict=True)):
            np.minimum(nearest, across[found] + np.float32((other - level) * spacing[0]) ** 2, out=nearest)
    return np.asarray(np.sqrt(np.concatenate(squares)))


class _OfForeground(CaseMetric):
    """Such a metric is a mean over cases for each foreground class. Its tally ends in their number."""

    name: ClassVar[str]

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        if not total[self.name][-1]:
            return {}
        means = total[self.name][:-1] / total[self.name][-1]
        each = {
            f"{self.name}_{name}": float(mean) for name, mean in zip(self.classes[1:], means, strict=True)
        }
        return {self.name: float(means.mean()), **each}


class Dice(_OfForeground):
    """Dice is twice the common area of two masks over the sum of their areas."""

    name = "dice"
    with_interval = ("dice",)

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        return {self.name: np.append(self._each(outputs, targets), 1)}

    def shares(self, outputs: Array, targets: Array) -> Arrays:
        return {self.name: np.array([[[self._each(outputs, targets).mean()], [1]]])}

    def _each(self, predicted: Array, truth: Array) -> Array:
        return dice(overlaps(predicted, truth, len(self.classes)))[1:]


class Hausdorff(_OfForeground):
    """This metric gives HD95 in pixels."""

    name = "hd95"

    def tally(self, outputs: Array, targets: Array, spacing: Array | float = 1.0) -> Arrays:
        known = targets != IGNORED
        distances = [hd95((outputs == c) & known, targets == c, spacing) for c in range(1, len(self.classes))]
        return {self.name: np.array([*distances, 1])}


class HausdorffInMillimetres(Hausdorff):
    """This metric gives HD95 over the scans whose files say their spacing."""

    name = "hd95mm"

    def tally_case(self, predicted: Array, truth: Array, spacing: Array) -> Arrays:
        if np.isnan(spacing).any():
            return {self.name: np.zeros(len(self.classes))}
        return self.tally(predicted, truth, spacing)
