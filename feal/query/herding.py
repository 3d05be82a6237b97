"""Greedy kernel coverage, after Bae et al.: MaxHerding, and UHerding where the samples differ in worth."""

import heapq
from collections.abc import Callable

import numpy as np

from feal.maths.arrays import Array
from feal.query.neighbours import unit

CANDIDATES, PICKS = 2000, 200
"""So many picks are made from one random sample of a larger pool, which keeps time and memory bounded."""


def herd(
    points: Array,
    known: Array,
    worth: Array,
    width: float,
    budget: int,
    rng: np.random.Generator,
    progress: Callable[[int, int], None],
) -> Array:
    """One at a time, the point that adds most to Σ_j worth_j × (j's likeness to its nearest known or chosen).

    Rows are of unit length, and likeness is exp(−squared distance / `width`).
    """
    chosen = np.empty(0, np.int64)
    while picks := min(PICKS, budget - len(chosen)):
        rows = rng.permutation(np.delete(np.arange(len(points)), chosen))[:CANDIDATES]
        taken = _greedy(points[rows], np.vstack([known, points[chosen]]), worth[rows], width, picks)
        chosen = np.concatenate([chosen, rows[taken]])
        progress(len(chosen), budget)
    return chosen


def covering(features: Array, known: Array, budget: int) -> Array:
    """The samples that best stand for a pool in which all are worth the same. A tie goes to the first."""
    centre = features.mean(axis=0, dtype=np.float64)
    return _greedy(unit(features - centre), unit(known - centre), np.ones(len(features)), 1.0, budget)


def _likeness(cosines: Array, width: float) -> Array:
    return np.asarray(np.exp(np.minimum(cosines - 1, 0) * (2 / width)))


def _greedy(points: Array, known: Array, worth: Array, width: float, picks: int) -> Array:
    """A gain can only fall, so one is computed anew only when it comes to the top."""
    likeness = _likeness(points @ points.T, width)
    covered = _likeness((points @ known.T).max(axis=1, initial=-np.inf), width)
    queue, taken = [(-np.inf, row) for row in range(len(worth))], list[int]()
    while len(taken) < picks:
        _, row = heapq.heappop(queue)
        fresh = -float(np.maximum(likeness[row] - covered, 0) @ worth), row
        if queue and fresh > queue[0]:
            heapq.heappush(queue, fresh)
        else:
            taken.append(row)
            covered = np.maximum(covered, likeness[row])
    return np.array(taken, np.int64)
