"""Random oversampling (Section 4): each epoch draws a new set of rows, in which the classes are level."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from feal.maths.arrays import Array


def balanced(strata: Array, rng: np.random.Generator, cap: float = math.inf) -> Array:
    """Algorithm 1, line 3: a shuffled epoch in which every class present is as large as the largest.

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
        drawn.append(rng.permutation(rows)[:size])
        if len(rows) < size:
            drawn.append(rows[rng.integers(len(rows), size=size - len(rows))])
    return rng.permutation(np.concatenate(drawn))


@dataclass(frozen=True)
class Oversampled:
    """The order of an epoch under `balanced`."""

    cap: float

    def __call__(self, strata: Array, rng: np.random.Generator, member: int) -> Array:
        return balanced(strata, rng, self.cap)


@dataclass(frozen=True)
class ByRareLabel:
    """A multi-label sample comes N_max/N times on average. N counts its rarest label, or having none.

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
