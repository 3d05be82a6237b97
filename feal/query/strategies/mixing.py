"""ALFA-Mix: samples whose prediction changes when their features take on a little of the labelled ones'."""

import numpy as np

from feal.maths.arrays import Array
from feal.query.contract import strategy
from feal.query.embedding import k_means
from feal.query.neighbours import squared_lengths, unit
from feal.query.pool import Pool
from feal.query.ranking import filled, in_turns, ranked

STEPS = 5


@strategy(
    needs="the global model's head; features, also of the labelled samples; labels",
    paper="Parvaneh et al., CVPR 2022",
    segmentation=False,
)
def alfa_mix(pool: Pool, budget: int, rng: np.random.Generator) -> Array:
    """Cluster centres among the samples whose prediction changes when mixed with a class's mean features."""
    chosen = candidates(pool, budget)
    if len(chosen) > budget:
        clusters, distances = k_means(unit(pool.features()[chosen]), budget, rng)
        chosen = chosen[in_turns(ranked(-distances, rng), clusters)]
    return filled(chosen, rng.permutation(len(pool)), budget)


def candidates(pool: Pool, budget: int) -> Array:
    """Find the samples whose class changes at z + ε·‖a − z‖·g/‖g‖, for the mean a of any class's labels.

    g is the gradient of the loss at z. ε grows in steps up to 1/√D, until more than `budget` have changed.
    """
    if not pool.labelled:
        return np.empty(0, np.int64)
    z, known, labels = pool.features(), pool.features(labelled=True), pool.labels
    members = [labels == label for label in np.unique(labels)]
    if len(members) < pool.classes:
        members.append(np.ones(len(labels), bool))
    anchors = [known[rows].mean(axis=0, dtype=np.float64).astype(np.float32) for rows in members]
    distances = [np.sqrt(squared_lengths(z - anchor))[:, None].astype(np.float32) for anchor in anchors]
    predicted, direction = pool.classify(z), unit(pool.feature_gradients())
    changed = np.zeros(len(pool), bool)
    for step in range(1, STEPS + 1):
        epsilon = step / STEPS / z.shape[1] ** 0.5
        for distance in distances:
            changed |= pool.classify(z + epsilon * distance * direction) != predicted
        pool.progress(step, STEPS)
        if changed.sum() > budget:
            break
    return np.flatnonzero(changed)
