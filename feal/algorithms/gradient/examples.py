"""A site's labelled training samples, as tensors."""

import math

import numpy as np
import torch
from torch import Tensor

from feal.data import Samples
from feal.maths.arrays import Array
from feal.models import Learner, runtime


class Examples:
    """Held on the device where they fit, and otherwise read from the decoded array batch by batch."""

    def __init__(self, learner: Learner, samples: Samples, targets: Array) -> None:
        self.samples, self._learner = samples, learner
        self.strata = learner.task.strata(targets)
        self.label_shares = self.shares(np.arange(len(targets)))
        self._targets = torch.from_numpy(targets).to(learner.device)
        fits = runtime.has_room(learner.device, 4 * len(samples) * math.prod(learner.schema.shape))
        self._inputs = learner.inputs(samples, np.arange(len(samples))) if fits else None

    def __len__(self) -> int:
        return len(self.samples)

    def batch(self, rows: Array) -> tuple[Tensor, Tensor]:
        index = torch.from_numpy(rows).to(self._learner.device, non_blocking=True)
        held = self._inputs
        inputs = self._learner.inputs(self.samples, rows) if held is None else held.index_select(0, index)
        inputs, targets = self._learner.task.examples(inputs, self._targets.index_select(0, index))
        return inputs, targets.long()

    def shares(self, order: Array) -> Tensor:
        """The share of each class in an epoch."""
        return torch.from_numpy(self._learner.task.shares(self.strata[order])).to(
            self._learner.device, non_blocking=True
        )
