"""Diversity relaxation: the poster's Algorithm 1.

Walk the pool by falling uncertainty. A candidate's neighbours are the samples whose features, in the local
model, have a cosine of at least τ with its own. Accept it if it has fewer than n neighbours, or if none of
them is accepted yet. That is the rule "all". The authors' code, "nearest", looks at the n nearest only.
"""

from typing import Literal

import numpy as np

from feal.maths.arrays import Array
from feal.query.neighbours import ROWS, nth_neighbour, unit
from feal.query.pool import Pool

Rule = Literal["nearest", "all"]

ROUNDING = 2e-6
"""How far a float32 cosine may be from the truth."""


def relaxed(pool: Pool, order: Array, budget: int, similarity: float, neighbours: int, rule: Rule) -> Array:
    """Walk `order`, and accept each candidate that has no accepted sample within its reach."""
    points = unit(pool.features("local"))
    if neighbours >= len(pool):
        return order[:budget]
    chosen: list[int] = []
    chosen_points = np.empty((budget, points.shape[1]))
    for start in range(0, len(order), ROWS):
        rows = order[start : start + ROWS]
        candidates = points[rows].astype(np.float64)
        closest = (candidates @ chosen_points[: len(chosen)].T).max(axis=1, initial=-np.inf)
        mutual = candidates @ candidates.T
        rival = np.maximum(closest, mutual.max(axis=1, where=np.tri(len(rows), k=-1, dtype=bool), initial=-2))
        reach = _reach(points, rows, rival, similarity, neighbours, rule)
        for i in np.flatnonzero(closest < reach):
            if closest[i] < reach[i]:
                chosen_points[len(chosen)] = candidates[i]
                chosen.append(rows[i])
                closest = np.maximum(closest, mutual[i])
                if len(chosen) == budget:
                    return np.array(chosen)
        pool.progress(max(len(chosen), budget * start // len(order)), budget)
    return np.array(chosen)


def _reach(points: Array, rows: Array, rival: Array, similarity: float, neighbours: int, rule: Rule) -> Array:
    """The similarity from which an accepted sample rules out each candidate; infinite if none can.

    `rival` is the most similar that any sample ahead of the candidate is. Only a rival that is a neighbour
    calls for a search of the pool, and the search can end as soon as its verdict is certain.
    """
    threshold = similarity - ROUNDING if similarity == 1 else similarity
    reach = np.full(len(rows), np.inf)
    contested = rival >= threshold
    rows = rows[contested]
    decisive = np.maximum(rival[contested], threshold) if rule == "nearest" else np.full(len(rows), threshold)
    nth = nth_neighbour(points, rows, neighbours, np.minimum(decisive + ROUNDING, 1 - ROUNDING))
    radius = np.einsum("ij,ij->i", points[rows], points[nth], dtype=np.float64)
    # The margin lets a sample that ties with the n-th neighbour count as one of the nearest.
    within = radius - 1e-12 if rule == "nearest" else threshold
    reach[contested] = np.where(radius >= threshold, within, np.inf)
    return reach
