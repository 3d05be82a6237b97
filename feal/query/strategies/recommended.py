"""Our own strategy: cover the part of the pool that is close to a boundary and likely to be rare."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from feal.maths.arrays import Array
from feal.maths.dirichlet import closeness
from feal.query.contract import strategy
from feal.query.neighbours import unit
from feal.query.pool import Pool
from feal.query.precomputed import MissingArrayError
from feal.query.ranking import ranked

RARITY = 0.5
PICKS = 100
"""Chosen from one shortlist. A larger budget takes several, so that memory stays bounded."""
SHORTLIST, SHORTLIST_PER_PICK = 300, 10


def _priority(pool: Pool) -> Array:
    doubt = pool.score(closeness)
    return _worth(doubt, *_classes(pool), RARITY) if len(pool) else doubt


def _classes(pool: Pool) -> tuple[Array, Array]:
    """How far each sample stands for each class, and the classes' counts. A mask stands for none.

    A multi-label sample stands for the labels that are in doubt.
    """
    if pool.segmentation:
        return np.ones((len(pool), 1)), np.zeros(1)
    if not pool.multilabel:
        return pool.probabilities(), _counts(pool)
    each = pool.summaries(closeness)
    return each / each.sum(axis=1, keepdims=True), _counts(pool)


@strategy(
    needs="the global model's predictions and features; the federation's class counts", priority=_priority
)
def margin_coverage(
    pool: Pool,
    budget: int,
    rng: np.random.Generator,
    *,
    rarity: Annotated[float, Field(ge=0, le=10)] = RARITY,
) -> Array:
    """The samples that best stand for unlabelled ones with a small margin and a rare class."""
    doubt, features = pool.score(closeness), pool.features()
    p, counts = _classes(pool)
    centre = features.mean(axis=0, dtype=np.float64)
    known = unit(pool.asked_features() - centre)
    chosen = np.empty(0, np.int64)
    while picks := min(PICKS, budget - len(chosen)):
        worth = _worth(doubt, p, counts, rarity)
        worth[chosen] = -1
        rows = ranked(worth, rng)[: min(max(SHORTLIST, SHORTLIST_PER_PICK * picks), len(pool) - len(chosen))]
        points = unit(features[rows] - centre)
        likeness, covered = _kernel(points, known)
        taken: list[int] = []
        for _ in range(picks):
            gain = np.maximum(likeness - covered, 0) @ _worth(doubt[rows], p[rows], counts, rarity)
            gain[taken] = -1
            taken.append(int(gain.argmax()))
            covered = np.maximum(covered, likeness[taken[-1]])
            counts = counts + p[rows[taken[-1]]]
        chosen, known = np.concatenate([chosen, rows[taken]]), np.vstack([known, points[taken]])
        pool.progress(len(chosen), budget)
    return chosen


recommended = replace(margin_coverage, name="recommended", summary="Another name for margin-coverage.")


def _worth(doubt: Array, p: Array, counts: Array, rarity: float) -> Array:
    """(1 − margin) × the expected rarity of the sample's class, from 0 to 1."""
    return np.asarray(doubt * (p @ ((counts.min() + 1) / (counts + 1)) ** rarity))


def _kernel(points: Array, known: Array) -> tuple[Array, Array]:
    """How alike the points are to one another, and to their nearest known one.

    The width is the typical distance to a known point, so the picks grow finer as labels accumulate.
    """
    apart = np.maximum(1 - points @ points.T, 0)
    nearest = np.maximum(1 - (points @ known.T).max(axis=1, initial=-np.inf), 0)
    width = max(float(np.median(nearest if len(known) else apart)), 1e-4)
    return np.exp(-apart / width), np.exp(-nearest / width)


def _counts(pool: Pool) -> Array:
    """The federation's training labels by class; failing that, the site's own, or none."""
    if pool.federation_counts is not None:
        return pool.federation_counts
    try:
        return pool.class_counts
    except MissingArrayError:
        return np.zeros(pool.classes)
