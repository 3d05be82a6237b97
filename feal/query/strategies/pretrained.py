"""Strategies that were made for few labels on the features of a pretrained network."""

from typing import Annotated

import numpy as np
from pydantic import Field

from feal.maths.arrays import Array
from feal.maths.dirichlet import closeness
from feal.query.contract import strategy
from feal.query.embedding import k_means
from feal.query.herding import CANDIDATES, herd
from feal.query.neighbours import unit
from feal.query.options import Count
from feal.query.pool import Pool
from feal.query.ranking import filled, in_turns, ranked

SAME_POINT = 1e-5


@strategy(needs="predictions; features, also of the labelled samples", paper="Bae et al., ICLR 2025")
def uherding(pool: Pool, budget: int, rng: np.random.Generator) -> Array:
    """The samples that best stand for unlabelled ones with a small margin."""
    points, known = unit(pool.features()), unit(pool.asked_features())
    some = known[:CANDIDATES]
    apart = (2 - 2 * some @ some.T)[np.triu_indices(len(some), 1)]
    width = float(apart[apart > SAME_POINT].min()) if (apart > SAME_POINT).any() else 1.0
    return herd(points, known, pool.score(closeness), width, budget, rng, pool.progress)


@strategy(
    needs="predictions, also under dropout; features", paper="Gupte et al., TMLR 2024", segmentation=False
)
def dropquery(
    pool: Pool,
    budget: int,
    rng: np.random.Generator,
    *,
    rate: Annotated[float, Field(gt=0, lt=1)] = 0.75,
    passes: Count = 3,
    candidates: Annotated[int, Field(ge=0)] = 25,
) -> Array:
    """Cluster centres among the samples whose prediction changes when most features are dropped."""
    predicted = pool.probabilities().argmax(axis=1)
    changes = (pool.dropout_votes(passes=passes, rate=rate) != predicted[:, None]).sum(axis=1)
    order = ranked(changes, rng)
    # Most passes must change, or fewer where that leaves under `candidates` samples for each label.
    enough = (n for n in range(passes // 2 + 1, 1, -1) if np.sum(changes >= n) >= candidates * budget)
    unsteady = order[: np.count_nonzero(changes >= next(enough, 1))]
    if len(unsteady) <= budget:
        return filled(unsteady, order, budget)
    clusters, distances = k_means(unit(pool.features()[unsteady]), budget, rng)
    return np.asarray(unsteady[in_turns(ranked(-distances, rng), clusters)[:budget]])
