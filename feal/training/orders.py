"""The order in which an epoch visits a site's labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from feal.maths.arrays import Array

BAG_SIZE = 200

Order = Callable[[Array, np.random.Generator, int], Array]
"""An epoch's rows, from each sample's class, for one member of an ensemble."""


def balanced(strata: Array, rng: np.random.Generator, cap: float = math.inf) -> Array:
    """A shuffled epoch in which every class present is as large as the largest.

    Each sample appears, and smaller classes are topped up with replacement. Where that would make the epoch
    over `cap` times the data, the common size is lowered and larger classes are subsampled.
    """
    ordered = strata.argsort(kind="stable")
    classes = strata[ordered]
    edges = [0, *((classes[1:] != classes[:-1]).nonzero()[0] + 1).tolist(), len(strata)]
    members = [ordered[start:end] for start, end in pairwise(edges)]
    size = int(min(max(map(len, members)), cap * len(strata) / len(members)))
    drawn = []
    for rows in members:
        drawn.append(rows[rng.permutation(len(rows))[:size]])
        if len(rows) < size:
            drawn.append(rows[rng.integers(len(rows), size=size - len(rows))])
    return rng.permutation(np.concatenate(drawn))


def batches(order: Array, size: int) -> list[Array]:
    """Nearly equal batches of at most `size`, never of one sample, which BatchNorm cannot train on."""
    if len(order) == 1:
        order = order.repeat(2)
    count = min(math.ceil(len(order) / size), len(order) // 2)
    least, longer = divmod(len(order), count)
    return [order[start:end] for start, end in pairwise(n * least + min(n, longer) for n in range(count + 1))]


def shuffled(strata: Array, rng: np.random.Generator, member: int) -> Array:
    return rng.permutation(len(strata))


@dataclass(frozen=True)
class Oversampled:
    cap: float

    def __call__(self, strata: Array, rng: np.random.Generator, member: int) -> Array:
        return balanced(strata, rng, self.cap)


@dataclass(frozen=True)
class ByRareLabel:
    """Each sample comes N_max/N times on average, where N counts its rarest label, or having none.

    Topping up whole strata would not do: that of the commonest label holds only the few with no other.
    """

    cap: float

    def __call__(self, strata: Array, rng: np.random.Generator, member: int) -> Array:
        present = np.column_stack([strata == 1, ~(strata == 1).any(axis=1)])
        sizes = present.sum(axis=0)
        repeats = (present * sizes.max() / np.maximum(sizes, 1)).max(axis=1)
        ends = np.cumsum(repeats * min(1, self.cap / repeats.mean()))
        # Evenly spaced draws give each sample its number of repeats, rounded up or down.
        return rng.permutation(np.searchsorted(ends, np.arange(rng.random(), ends[-1]), side="right"))


@dataclass(frozen=True)
class Bagged:
    """A member's own balanced subset, the same in every round: the smallest class's size, or `BAG_SIZE`."""

    seed: int

    def __call__(self, strata: Array, rng: np.random.Generator, member: int) -> Array:
        sizes = np.unique(strata, return_counts=True)[1]
        cap = max(sizes.min(), BAG_SIZE) * len(sizes) / len(strata)
        return rng.permutation(balanced(strata, np.random.default_rng([self.seed, member]), cap))
