"""Which acquired samples are held out, for validation or for an audit."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from feal.annotation.ledger import TRAIN, VALIDATION
from feal.maths.arrays import Array


def assign(
    groups: Array, earlier: Sequence[str], share: float, rng: np.random.Generator, restart: bool
) -> list[str]:
    """A role for every sample acquired so far, from its group alone and never from a label.

    `groups` covers the earlier samples, whose roles are `earlier`, and then the new batch. New groups are
    held out at random until validation has its share of all labels. Where that misses the share, groups
    change sides to meet it, or to come nearest below it, so that it does not depend on the strategy. A group
    that was trained on is held out only if the weights `restart`. At least one sample is for training.
    """
    sizes, role_of = Counter(groups.tolist()), dict(zip(groups.tolist(), earlier, strict=False))
    target = min(math.floor(share * len(groups) + 0.5), max(len(groups) - 1, 0))
    held = [group for group, role in role_of.items() if role == VALIDATION]
    room, passed = target - sum(sizes[group] for group in held), []
    for group in rng.permutation(np.unique(groups[len(earlier) :])).tolist():
        if group in role_of:
            continue
        if sizes[group] <= room:
            held.append(group)
            room -= sizes[group]
        else:
            passed.append(group)
    if room:
        trained = [group for group, role in role_of.items() if role == TRAIN and restart]
        candidates = held + passed + rng.permutation(trained).tolist()
        held = [candidates[place] for place in _fill([sizes[group] for group in candidates], target)]
    return [VALIDATION if is_held else TRAIN for is_held in np.isin(groups, held)]


def _fill(sizes: Sequence[int], target: int) -> list[int]:
    """The places of sizes whose sum is nearest at or below `target`, from as early in the list as can be."""
    reached = np.arange(target + 1) == 0
    last_term = np.zeros(target + 1, np.int64)
    for place, size in enumerate(sizes):
        if reached[target]:
            break
        sums = size + np.flatnonzero(reached[:-size] & ~reached[size:])
        reached[sums], last_term[sums] = True, place
    places, total = [], int(np.flatnonzero(reached)[-1])
    while total:
        places.append(int(last_term[total]))
        total -= sizes[places[-1]]
    return places


def audit(groups: Array, count: int, rng: np.random.Generator) -> Array:
    """The rows of whole groups, drawn at random until there are `count`. One group is left to train on."""
    names, sizes = np.unique(groups, return_counts=True)
    order = rng.permutation(len(names))[:-1]
    before = np.cumsum(sizes[order]) - sizes[order]
    return np.flatnonzero(np.isin(groups, names[order[before < count]]))
