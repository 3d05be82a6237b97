"""A first batch that covers the pool. No model has a say in it, so all methods of a benchmark share it."""

import math

import numpy as np
from torch.nn import functional

from feal.data import Samples
from feal.data.embedding import Embedded
from feal.maths.arrays import Array
from feal.query.herding import CANDIDATES, covering
from feal.schema import Schema

MOST_PICKS = 1000
"""A larger batch covers the pool by its size, and the rest of it stays random."""
COARSE_VALUES = 64
"""To which each channel of an image or signal is averaged down."""
BATCH = 32


def covering_first(pool: Samples, shuffled: Array, known: Array, budget: int, schema: Schema) -> Array:
    """`shuffled`, rows of the pool, with those brought forward that best stand for what `known` does not."""
    if not 0 < budget < len(shuffled):
        return shuffled
    candidates = shuffled[:CANDIDATES]
    points = _points(pool, np.concatenate([candidates, known[:CANDIDATES]]), schema)
    picks = covering(points[: len(candidates)], points[len(candidates) :], min(budget, MOST_PICKS))
    return np.concatenate([shuffled[picks], np.delete(shuffled, picks)])


def _points(pool: Samples, rows: Array, schema: Schema) -> Array:
    if isinstance(pool.inputs, Embedded):
        features = pool.inputs.upright[pool.rows[rows]]
        spread = features.std(axis=0, dtype=np.float64)
        return np.asarray(features / np.where(spread > 0, spread, 1), np.float32)
    batches = (pool.batch(rows[start : start + BATCH], schema) for start in range(0, len(rows), BATCH))
    if axes := schema.shape[1:]:
        size = [min(side, math.ceil(COARSE_VALUES ** (1 / len(axes)))) for side in axes]
        batches = (functional.interpolate(batch, size, mode="area") for batch in batches)
    return np.concatenate([batch.flatten(1).numpy() for batch in batches])
