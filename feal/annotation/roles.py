"""Which newly acquired samples are held out for validation."""

import math

import numpy as np

from feal.annotation.ledger import TRAIN, VALIDATION
from feal.maths.arrays import Array


def assign(
    groups: Array, earlier: list[tuple[int, str]], share: float, rng: np.random.Generator
) -> list[str]:
    """A role for each sample of a batch, from its group alone and before any label is known.

    `earlier` has the group and role of every sample acquired before. A group keeps its role, and new groups
    are held out at random until validation has its share of all labels. At least one sample is for training.
    """
    role_of = dict(earlier)
    roles = [role for _, role in earlier] + [role_of[group] for group in groups if group in role_of]
    total = len(earlier) + len(groups)
    room = min(math.floor(share * total + 0.5), total - 1) - roles.count(VALIDATION)
    names, sizes = np.unique(groups, return_counts=True)
    for index in rng.permutation(len(names)):
        if names[index] not in role_of:
            held = sizes[index] <= room
            role_of[names[index]] = VALIDATION if held else TRAIN
            room -= sizes[index] * held
    return [role_of[group] for group in groups]
