"""Seeded k-means."""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from feal.maths.arrays import Array
from feal.query.neighbours import rescaled

FITTED_ON = 20_000


def k_means(points: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each point's cluster, and its squared distance from the centre, up to a common scale.

    Clusters may be empty. Those of a large pool are fitted on a sample of it.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = rescaled(points)
    points -= points[0].copy()  # A large common offset would cancel in float32.
    sample = rng.permutation(len(points))[: max(FITTED_ON, 4 * count)]
    model = KMeans(min(count, len(points)), n_init=1, max_iter=100, random_state=rng.integers(2**32))
    # With several threads the centres depend on the order in which the threads finish.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = model.fit(points[sample]).predict(points)
    points -= model.cluster_centers_[clusters]
    return clusters, np.einsum("ij,ij->i", points, points)
