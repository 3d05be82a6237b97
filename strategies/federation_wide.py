"""A strategy with sums: `feal run --set query.strategy=strategies/federation_wide.py:far_from_all`."""

import numpy as np
from numpy.typing import NDArray

import feal


def class_sums(pool: feal.Pool) -> dict[str, NDArray[np.float64]]:
    """What this site adds to the federation's mean feature vector of each class."""
    members = np.eye(pool.classes)[pool.labels]
    return {"features": members.T @ pool.features(labelled=True), "labels": members.sum(axis=0)}


@feal.strategy(needs="features; labels", segmentation=False, sums=class_sums)
def far_from_all(pool: feal.Pool, budget: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The samples that lie farthest from the mean of every class, taken over all sites' labels."""
    seen = pool.sums["labels"] > 0
    means = pool.sums["features"][seen] / pool.sums["labels"][seen, None]
    distances = np.full(len(pool), np.inf)
    for mean in means:
        distances = np.minimum(distances, np.linalg.norm(pool.features() - mean, axis=1))
    return np.lexsort((rng.random(len(pool)), -distances))[:budget]
