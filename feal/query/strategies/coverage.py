"""Strategies that spread their choice over the feature space."""

import numpy as np

from feal.maths.arrays import Array
from feal.query.contract import strategy
from feal.query.embedding import Embedding, far_at_random, farthest_first, k_means, residuals
from feal.query.options import Count, ModelChoice, models
from feal.query.pool import Pool
from feal.query.ranking import in_turns, ranked

SMALL_CLUSTER = 5
DENSITY_SAMPLE = 4096


def _all_features(pool: Pool, model: ModelChoice) -> Array:
    """The pool's rows, then those that were asked for; two models' features side by side."""
    return np.block([[rows(name) for name in models(model)] for rows in (pool.features, pool.asked_features)])


@strategy(needs="features, also of the labelled samples", paper="Sener and Savarese, ICLR 2018")
def coreset(pool: Pool, budget: int, rng: np.random.Generator, *, model: ModelChoice = "global") -> Array:
    """The samples farthest from everything labelled or chosen."""
    points = Embedding.of_features(_all_features(pool, model))
    return farthest_first(points[: len(pool)], points[len(pool) :], budget, rng, pool.progress)


@strategy(needs="predictions and features", paper="Ash et al., ICLR 2020", segmentation=False)
def badge(pool: Pool, budget: int, rng: np.random.Generator, *, model: ModelChoice = "global") -> Array:
    """Large and varied gradients of the last layer, drawn as in k-means++."""
    gradients = Embedding.of_gradients(
        [residuals(pool.probabilities(name)) for name in models(model)],
        [pool.features(name) for name in models(model)],
    )
    return far_at_random(gradients, ranked(gradients.squared_lengths, rng)[0], budget, rng, pool.progress)


@strategy(needs="features, also of the labelled samples", paper="Hacohen et al., 2022")
def typiclust(
    pool: Pool,
    budget: int,
    rng: np.random.Generator,
    *,
    model: ModelChoice = "global",
    neighbours: Count = 20,
    max_clusters: Count = 500,
) -> Array:
    """The most typical sample of each cluster, beginning with large clusters that lack labels."""
    features = _all_features(pool, model)
    count = min(len(features) - len(pool) + budget, max_clusters)
    clusters, _ = k_means(features, count, rng)
    sizes = np.bincount(clusters, minlength=count)
    labelled = np.bincount(clusters[len(pool) :], minlength=count)
    clusters = clusters[: len(pool)]

    place = np.argsort(np.lexsort((rng.permutation(count), -sizes, labelled)))
    turns = clusters[in_turns(np.argsort(place[clusters]), clusters)]
    turns = turns[np.argsort(sizes[turns] <= SMALL_CLUSTER, kind="stable")][:budget]

    chosen = np.empty(budget, np.int64)
    for cluster, quota in zip(*np.unique(turns, return_counts=True), strict=True):
        members = rng.permutation(np.flatnonzero(clusters == cluster))[: max(DENSITY_SAMPLE, quota)]
        chosen[turns == cluster] = members[_most_typical(features[members], quota, neighbours)]
        pool.progress(int(np.sum(turns <= cluster)), budget)
    return chosen


def _most_typical(features: Array, quota: int, neighbours: int) -> list[int]:
    """Repeatedly take the point with the least mean squared distance to its nearest untaken neighbours."""
    from sklearn.neighbors import NearestNeighbors

    if len(features) == 1:
        return [0]
    points = Embedding.of_features(features).parts[0][1]
    listed = min(neighbours + quota - 1, len(points) - 1)
    distances, nearest = NearestNeighbors(n_neighbors=listed, algorithm="brute").fit(points).kneighbors()
    squared = np.square(distances, dtype=np.float64)
    free = np.ones(len(points), bool)
    taken: list[int] = []
    for left in range(len(points), len(points) - quota, -1):
        window = slice(neighbours + len(taken))
        counted = free[nearest[:, window]]
        counted &= counted.cumsum(axis=1) <= min(neighbours, left // 2)
        taken.append(int(np.where(free, squared[:, window].sum(axis=1, where=counted), np.inf).argmin()))
        free[taken[-1]] = False
    return taken
