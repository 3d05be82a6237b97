"""What a training loss is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from torch import Tensor

from feal.targets import Target

if TYPE_CHECKING:
    from feal.models.network import Network


class Batch(NamedTuple):
    """Augmented inputs, and their class indices, masks, or flags for each label."""

    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Step:
    """Where training stands at a site."""

    round: int
    """The number of rounds since the initial weights."""
    shares: Tensor
    """The share of each class in this epoch, after any oversampling. In multi-label data, (2, labels)."""
    label_shares: Tensor
    """The same among the site's labels as they are."""
    global_network: Callable[[], "Network"]
    """The network as the server sent it for this round."""
    unlabelled: Callable[[int], Tensor]
    """Up to so many inputs, drawn at random from the site's pool."""
    rng: np.random.Generator
    regulariser: float | None
    """`train.regulariser`."""
    _target: Target


Objective = Callable[["Network", Batch, Step], Tensor]
