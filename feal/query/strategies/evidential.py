"""FEAL: calibrated evidential sampling with diversity relaxation."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.query.contract import Setting, strategy
from feal.query.neighbours import ROWS, nth_neighbour, unit
from feal.query.options import Count
from feal.query.pool import Pool
from feal.query.ranking import filled, ranked

Rule = Literal["nearest", "all"]

ROUNDING = 2e-6
"""How far a float32 cosine may be from the truth."""


def _needs_evidence(setting: Setting) -> str | None:
    if setting.evidential or not setting.options["epistemic"]:
        return None
    return (
        "needs an evidential head: softmax probabilities carry no epistemic uncertainty. "
        "Choose another strategy, such as entropy, or set its option epistemic to false."
    )


@strategy(
    needs="an evidential head; global and local models; features",
    paper="Chen et al., CVPR 2024",
    obstacle=_needs_evidence,
)
def feal(
    pool: Pool,
    budget: int,
    rng: np.random.Generator,
    *,
    similarity: Annotated[float, Field(ge=-1, le=1)] = 0.85,
    neighbours: Count = 5,
    rule: Rule = "nearest",
    epistemic: bool = True,
    global_aleatoric: bool = True,
    local_aleatoric: bool = True,
    relaxation: bool = True,
) -> Array:
    """Both models' aleatoric uncertainty times the global epistemic one, skipping near neighbours."""
    order = ranked(calibrated_uncertainty(pool, epistemic, global_aleatoric, local_aleatoric), rng)
    if not relaxation:
        return order[:budget]
    return filled(_relaxed(pool, order, budget, similarity, neighbours, rule), order, budget)


def calibrated_uncertainty(
    pool: Pool, epistemic: bool = True, global_aleatoric: bool = True, local_aleatoric: bool = True
) -> Array:
    """Ê(global)·(A(global) + A(local)). A factor whose terms are all switched off is 1."""
    # A softmax is a Dirichlet of infinite evidence, whose expected entropy is its entropy.
    aleatoric = dirichlet.aleatoric if pool.evidential else dirichlet.entropy
    if epistemic and global_aleatoric:
        pool.scores([dirichlet.epistemic, aleatoric], "global")  # One pass over pixel maps serves both.
    weight = _scaled(pool.score(dirichlet.epistemic, "global")) if epistemic else np.ones(len(pool))
    used = {"global": global_aleatoric, "local": local_aleatoric}
    terms = [pool.score(aleatoric, model) for model in used if used[model]]
    return np.asarray(weight * sum(terms)) if terms else weight


def _scaled(values: Array) -> Array:
    """To the range from 0 to 1. Values that differ only by rounding are all 1."""
    if np.isclose(values.min(), values.max(), rtol=1e-12, atol=1e-12):
        return np.ones(len(values))
    return np.asarray((values - values.min()) / np.ptp(values))


def _relaxed(pool: Pool, order: Array, budget: int, similarity: float, neighbours: int, rule: Rule) -> Array:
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
