"""IFAL: samples about which the neighbourhoods of three models disagree."""

import numpy as np

from feal.maths.arrays import Array
from feal.query.contract import strategy
from feal.query.embedding import k_means
from feal.query.neighbours import ROWS, unit
from feal.query.options import Count
from feal.query.pool import Pool
from feal.query.ranking import filled, in_turns, ranked

CANDIDATES = 10_000
EPSILON = 1e-5


@strategy(
    needs="global, local and student models; features, also of the labelled samples; labels",
    paper="Zong, Jin and Huang, IJCAI 2025",
    segmentation=False,
)
def ifal(pool: Pool, budget: int, rng: np.random.Generator, *, neighbours: Count = 250) -> Array:
    """Cluster centres among the samples whose neighbours' votes differ most between models."""
    # Voting is quadratic in the pool. The shuffle also breaks its ties by the seed.
    rows = rng.permutation(len(pool))[: max(CANDIDATES, 4 * budget)]
    if len(rows) == 1:
        return rows
    between, within = inconsistencies(pool, rows, max(1, min(neighbours, len(rows) // 10)))
    # Models that share their features have no inconsistency between them, and leave the other factor alone.
    score = between * within if between.any() else within
    order = ranked(score, rng)
    for criterion in score, between:
        if len(kept := np.flatnonzero(above_otsu(criterion))) >= budget:
            clusters, distances = k_means(unit(pool.features("local")[rows[kept]]), budget, rng)
            central = kept[in_turns(ranked(-distances, rng), clusters)[: len(np.unique(clusters))]]
            return np.asarray(rows[filled(order[np.isin(order, central)], order, budget)])
    return np.asarray(rows[order[:budget]])


def inconsistencies(pool: Pool, rows: Array, neighbours: int) -> tuple[Array, Array]:
    """A, between the three models, and W(R(l,l), p_l), within the local one."""
    local_global, local_local = _votes(pool, rows, neighbours, "local", ["global", "local"])
    [global_global] = _votes(pool, rows, neighbours, "global", ["global"])
    [student_global] = _votes(pool, rows, neighbours, "student", ["global"])
    d1, d2 = _wasserstein(local_global, student_global), _wasserstein(global_global, student_global)
    between = (d1 + d2) * np.maximum(d1 / (d2 + EPSILON), d2 / (d1 + EPSILON))
    return between, _wasserstein(local_local, pool.probabilities("local")[rows])


def _votes(pool: Pool, rows: Array, neighbours: int, space: str, predictors: list[str]) -> list[Array]:
    """R(space, predictor): for each of `rows`, the smoothed class shares of the voters that it is near."""
    voters = unit(np.vstack([pool.features(space)[rows], pool.features(space, labelled=True)]))
    ballots = [np.concatenate([pool.alpha(name)[rows].argmax(axis=1), pool.labels]) for name in predictors]
    tallies = [np.ones((len(rows), pool.classes)) for _ in predictors]
    for start in range(0, len(voters), ROWS):
        similar = voters[start : start + ROWS] @ voters[: len(rows)].T
        np.fill_diagonal(similar[:, start : start + len(similar)], -np.inf)
        nearest = np.argpartition(similar, -neighbours, axis=1)[:, -neighbours:]
        for ballot, tally in zip(ballots, tallies, strict=True):
            np.add.at(tally, (nearest, ballot[start : start + ROWS, None]), 1)
        pool.progress(start + len(similar), len(voters))
    return [tally / tally.sum(axis=1, keepdims=True) for tally in tallies]


def _wasserstein(u: Array, v: Array) -> Array:
    """As in the authors' code, the probabilities are taken as sample values, whatever their class."""
    return np.asarray(np.abs(np.sort(u, axis=1) - np.sort(v, axis=1)).mean(axis=1))


def above_otsu(values: Array) -> Array:
    """The upper part of the split with the most variance between its parts; nothing if all are equal."""
    ordered = np.sort(values)
    below = np.arange(1, len(values))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * (len(values) - below))
    return np.asarray(values > ordered[between.argmax()])
