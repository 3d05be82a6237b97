"""A query strategy with a memory: `--set query.strategy=strategies/changing_predictions.py:most_changed`."""

import numpy as np
from numpy.typing import NDArray

import feal


def count_changes(pool: feal.Pool, epoch: tuple[int, int, int]) -> None:
    """Count the samples whose predicted class differs from that after the site's last epoch."""
    predicted = pool.probabilities("local").argmax(axis=1)
    has_changed = predicted != pool.memory.get("predicted", predicted)
    pool.memory["changes"] = pool.memory.get("changes", 0) + has_changed
    pool.memory["predicted"] = predicted


@feal.strategy(
    needs="the local model's predictions after each epoch", segmentation=False, after_epoch=count_changes
)
def most_changed(pool: feal.Pool, budget: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The samples whose predicted class has changed most often between epochs."""
    changes = pool.memory.get("changes", np.zeros(len(pool)))  # A site may not have trained yet.
    pool.memory.pop("predicted", None)  # The next cycle starts from new weights, which is no change of mind.
    shuffled = rng.permutation(len(pool))
    return shuffled[np.argsort(-changes[shuffled], kind="stable")[:budget]]
