"""A query strategy to copy: `feal run --set query.strategy=strategies/rare_classes.py:rare_classes`."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import feal


@feal.strategy(needs="predictions; labels", segmentation=False)
def rare_classes(
    pool: feal.Pool, budget: int, rng: np.random.Generator, *, power: Annotated[float, Field(ge=0)] = 1.0
) -> NDArray[np.int64]:
    """The samples most likely to belong to the classes of which the site has the fewest labels."""
    rarity = (1.0 + pool.class_counts) ** -power
    scores = pool.probabilities("global") @ rarity
    shuffled = rng.permutation(len(pool))  # Ties then fall to the seed, and not to the first rows.
    return shuffled[np.argsort(-scores[shuffled], kind="stable")[:budget]]
