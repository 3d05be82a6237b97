"""BAIT across sites: each chooses the labels that most lower the error on the whole federation's pools."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import linalg

from feal.maths import seeding
from feal.maths.arrays import Array, Arrays
from feal.maths.dirichlet import least_confidence
from feal.query.contract import strategy
from feal.query.neighbours import unit
from feal.query.pool import Pool
from feal.query.ranking import ranked

WIDEST = 512
SHORTLIST, SHORTLIST_PER_PICK = 2000, 4


def _embeddings(pool: Pool, labelled: bool) -> Array:
    """Rows v whose vvᵀ is a sample's Fisher information about "is the likeliest class right?"."""
    features, doubt = unit(pool.features(labelled=labelled)), pool.score(least_confidence, labelled=labelled)
    if (width := features.shape[1]) > WIDEST:
        features = features @ seeding.generator(0, "bait").standard_normal((width, WIDEST), np.float32)
        features /= np.sqrt(WIDEST)
    return np.asarray(features * np.sqrt(doubt * (1 - doubt))[:, None])


def _information(pool: Pool) -> Arrays:
    unlabelled, labelled = _embeddings(pool, False), _embeddings(pool, True)
    return {"fisher_pool": unlabelled.T @ unlabelled, "fisher_labelled": labelled.T @ labelled}


@strategy(
    needs="predictions and features, also of the labelled samples; sums of them over all sites",
    paper="Ash et al., NeurIPS 2021",
    segmentation=False,
    sums=_information,
)
def bait(
    pool: Pool, budget: int, rng: np.random.Generator, *, ridge: Annotated[float, Field(ge=1e-6)] = 0.1
) -> Array:
    """The samples whose Fisher information most lowers the expected error on all sites' pools."""
    known = pool.sums["fisher_labelled"]
    rows = ranked(pool.score(least_confidence), rng)[: max(SHORTLIST, SHORTLIST_PER_PICK * budget)]
    v = _embeddings(pool, False)[rows]
    # With M the information so far and F the pools', a pick lowers tr(M⁻¹F) by uᵀFu/(1 + uᵀv), u = M⁻¹v.
    u = linalg.solve(known + ridge * np.eye(len(known)), v.T, assume_a="pos").T
    weighted = u @ (pool.sums["fisher_pool"] + known)
    taken: list[int] = []
    for _ in range(budget):
        scale = 1 + np.einsum("ij,ij->i", u, v)
        gain = np.einsum("ij,ij->i", u, weighted) / scale
        gain[taken] = -np.inf
        taken.append(best := int(gain.argmax()))
        share = (v @ u[best] / scale[best])[:, None]
        u -= share * u[best]
        weighted -= share * weighted[best]
        pool.progress(len(taken), budget)
    return np.asarray(rows[taken])
