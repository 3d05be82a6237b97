"""Calibrated evidential sampling: FEAL's score for each sample, and the strategy that queries by it."""

from typing import Annotated

import numpy as np
from pydantic import Field

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.methods.feal.relaxation import Rule, relaxed
from feal.query.contract import Setting, strategy
from feal.query.options import Count
from feal.query.pool import Pool
from feal.query.ranking import filled, ranked


def calibrated_uncertainty(
    pool: Pool, epistemic: bool = True, global_aleatoric: bool = True, local_aleatoric: bool = True
) -> Array:
    """Ê(global)·(A(global) + A(local)), where Ê is the epistemic uncertainty scaled over the pool.

    A factor whose terms are all switched off is 1.
    """
    # A softmax is a Dirichlet of infinite evidence, whose expected entropy is its entropy.
    aleatoric = dirichlet.aleatoric if pool.evidential else dirichlet.entropy
    if epistemic and global_aleatoric:
        pool.scores([dirichlet.epistemic, aleatoric], "global")  # One pass over pixel maps serves both.
    weight = _scaled(pool.score(dirichlet.epistemic, "global")) if epistemic else np.ones(len(pool))
    used = {"global": global_aleatoric, "local": local_aleatoric}
    terms = [pool.score(aleatoric, model) for model in used if used[model]]
    return np.asarray(weight * sum(terms)) if terms else weight


def _scaled(values: Array) -> Array:
    """Scale to the range from 0 to 1. Values that differ only by rounding are all 1."""
    if np.isclose(values.min(), values.max(), rtol=1e-12, atol=1e-12):
        return np.ones(len(values))
    return np.asarray((values - values.min()) / np.ptp(values))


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
    return filled(relaxed(pool, order, budget, similarity, neighbours, rule), order, budget)
