"""Drawing a test set, thinning a pool, and finding where a given split leaks."""

import numpy as np
import pandas as pd

from feal.data.splitting.partition import members, unit_classes
from feal.errors import InputError
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.schema import name_key


def draw(units: Array, classes: Array, eligible: Array, share: float, rng: np.random.Generator) -> Array:
    """Which samples to test on: about `share` of each class, in whole units that are all `eligible`.

    The last unit of a class stays in the pool, and where any unit can be spared, one is.
    """
    units = pd.factorize(units)[0]
    sizes, strata = np.bincount(units), unit_classes(units, classes)
    free = np.flatnonzero(np.bincount(units, ~eligible) == 0)
    chosen = np.zeros(len(sizes), bool)
    by_class = [rng.permutation(free[alike]) for alike in members(strata[free])]
    owed = 0.0
    for shuffled in sorted(by_class, key=lambda alike: sizes[alike].sum()):
        # What rounding leaves over is passed on to the next larger class, so the total comes out right.
        owed += share * sizes[shuffled].sum()
        taken = np.concatenate([[0], np.cumsum(sizes[shuffled[:-1]])])
        count = int(np.abs(taken - owed - 1e-9).argmin())
        chosen[shuffled[:count]] = True
        owed -= taken[count]
    if share and not chosen.any() and len(free) > 1:
        largest = max(by_class, key=len)
        chosen[largest[sizes[largest].argmin()]] = True
    return np.asarray(chosen[units])


def class_shares(imbalance: float | list[float], classes: list[str], seed: int) -> dict[str, float]:
    """The share of each class to keep. The seed decides which classes are the rare ones."""
    if not isinstance(imbalance, list):
        imbalance = np.geomspace(1, 1 / imbalance, len(classes)).tolist()
    if len(imbalance) != len(classes):
        raise InputError(f"data.imbalance lists {len(imbalance)} shares for {len(classes)} classes.")
    ranked = sorted(classes, key=lambda name: seeding.derive(seed, "imbalance", name_key(name)))
    return dict(zip(ranked, imbalance, strict=True))


def thin(labels: Array, shares: dict[str, float], rng: np.random.Generator) -> Array:
    """Which samples to keep. No class vanishes."""
    keep = np.ones(len(labels), bool)
    for alike in members(pd.factorize(labels)[0]):
        count = max(1, round(shares.get(labels[alike[0]], 1) * len(alike)))
        keep[rng.permutation(alike)[count:]] = False
    return keep


def leaked(keys: Array, is_test: Array) -> int:
    """How many test samples share their key with a training sample."""
    codes = pd.factorize(keys)[0]
    return int((np.bincount(codes, ~is_test)[codes[is_test]] > 0).sum()) if len(codes) else 0
