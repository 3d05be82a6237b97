"""A site's features lie in a region. A network can be sure even of an input that is far outside it."""

import numpy as np

from feal.maths.arrays import Array

FEWEST = 20
"""A site with fewer samples has no region, since their mean would say too much of each."""
FLOOR = 0.01
"""This share of the mean variance is added to each, so that a near-constant feature cannot decide."""
QUANTILE, SLACK = 0.99, 1.15


def region(features: Array) -> tuple[Array, Array, float]:
    """The mean, the variance, and the distance within which nearly all such features lie."""
    mean, variance = features.mean(axis=0, dtype=np.float64), features.var(axis=0, dtype=np.float64)
    variance += FLOOR * variance.mean() + 1e-12
    # A sample is nearer to a mean that it is a part of than a new one would be.
    slack = SLACK * (len(features) + 2) / (len(features) - 4)
    return mean, variance, slack * float(np.quantile(distances(features, mean, variance), QUANTILE))


def distances(features: Array, mean: Array, variance: Array) -> Array:
    return np.asarray(((features - mean) ** 2 / variance).mean(axis=1))
