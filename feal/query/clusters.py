"""Seeded k-means."""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from feal.maths.arrays import Array
from feal.query.embedding import Embedding, far_at_random
from feal.query.neighbours import rescaled

FITTED_ON = 20_000
ITERATIONS = 10


def k_means(points: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each point's cluster, and its squared distance from the centre, up to a common scale.

    Clusters may be empty. Those of a large pool are fitted on a sample of it.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = rescaled(points)
    points -= points[0].copy()  # A large common offset would cancel in float32.
    sample = points[rng.permutation(len(points))[: max(FITTED_ON, 4 * count)]]
    count = min(count, len(points))
    # scikit-learn's own k-means++ passes over all points for each centre, and takes longer than the rest.
    seeds = far_at_random(Embedding.of_features(sample), 0, count, rng, lambda *_: None)
    model = KMeans(count, init=sample[seeds], n_init=1, max_iter=ITERATIONS)
    # With several threads the centres depend on the order in which the threads finish.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = model.fit(sample).predict(points)
    points -= model.cluster_centers_[clusters]
    return clusters, np.einsum("ij,ij->i", points, points)
