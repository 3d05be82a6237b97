"""A strategy for segmentation: cover, for each class, the images in which its outline is in doubt."""

import numpy as np

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.query.contract import strategy
from feal.query.herding import herd
from feal.query.neighbours import unit
from feal.query.pool import Pool

SPECK = 0.002
"""The share of an image below which a class's doubt fades, so that an empty image has none."""
WIDTH = 1.0


def expected_dice_loss(alpha: Array) -> Array:
    """(images, foreground classes): 1 − Dice between two masks drawn from the prediction, in the mean.

    Unlike a sum of entropy, it weighs a small object like a large one, as Dice itself does.
    """
    p, pixels = dirichlet.mean(alpha)[:, 1:], tuple(range(2, alpha.ndim))
    return np.asarray((p * (1 - p)).mean(axis=pixels) / (p.mean(axis=pixels) + SPECK))


def _variance(alpha: Array) -> Array:
    """For each class, or each label."""
    p = dirichlet.mean(alpha)
    return np.asarray(p[:, 0] * p[:, 1] if p.ndim == 3 else p * (1 - p))


def _doubt(pool: Pool) -> Array:
    """(samples, classes), without a background."""
    if not len(pool):
        return np.empty((0, 1))
    return pool.summaries(expected_dice_loss if pool.segmentation else _variance)


@strategy(needs="the global model's predictions and features", priority=lambda pool: _doubt(pool).max(axis=1))
def class_coverage(pool: Pool, budget: int, rng: np.random.Generator) -> Array:
    """For each class in turn, the samples that best stand for unlabelled ones in which it is in doubt."""
    doubt, features = _doubt(pool), pool.features()
    centre = features.mean(axis=0, dtype=np.float64)
    points, known = unit(features - centre), unit(pool.asked_features() - centre)
    chosen = np.empty(0, np.int64)
    classes = rng.permutation(doubt.shape[1])
    for class_, share in zip(classes, np.array_split(np.arange(budget), len(classes)), strict=True):
        rest, covered = np.delete(np.arange(len(pool)), chosen), np.vstack([known, points[chosen]])
        taken = herd(points[rest], covered, doubt[rest, class_], WIDTH, len(share), rng, lambda *_: None)
        chosen = np.concatenate([chosen, rest[taken]])
        pool.progress(len(chosen), budget)
    return chosen
