"""A site's labelled training samples, as tensors."""

import math

import numpy as np
import torch
from torch import Tensor

from feal.data import Samples
from feal.maths.arrays import Array
from feal.models import ModelRunner, runtime


class Examples:
    """Held on the device where they fit, and otherwise read from the decoded array batch by batch."""

    def __init__(self, runner: ModelRunner, samples: Samples, targets: Array) -> None:
        self.samples, self._runner = samples, runner
        self.strata = runner.target.strata(targets)
        self.label_shares = self.shares(np.arange(len(targets)))
        self._targets = torch.from_numpy(targets).to(runner.device)
        fits = runtime.has_room(runner.device, 4 * len(samples) * math.prod(runner.schema.shape))
        self._inputs = runner.inputs(samples, np.arange(len(samples))) if fits else None

    def __len__(self) -> int:
        return len(self.samples)

    def batch(self, rows: Array) -> tuple[Tensor, Tensor]:
        index = torch.from_numpy(rows).to(self._runner.device, non_blocking=True)
        held = self._inputs
        inputs = self._runner.inputs(self.samples, rows) if held is None else held.index_select(0, index)
        inputs, targets = self._runner.target.examples(inputs, self._targets.index_select(0, index))
        return inputs, targets.long()

    def shares(self, order: Array) -> Tensor:
        """The share of each class in an epoch."""
        return torch.from_numpy(self._runner.target.shares(self.strata[order])).to(
            self._runner.device, non_blocking=True
        )
