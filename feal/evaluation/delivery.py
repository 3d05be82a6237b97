"""A model's mask is delivered, and scored, on the grid of the sample's own file."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch

from feal.data import Samples
from feal.data.media.placement import Placement
from feal.maths.arrays import Array
from feal.models import ModelRunner, Network

OVERLAP = 0.25


@dataclass(frozen=True)
class Delivery:
    """A delivery holds one sample's α, as a batch of one, and says where on that grid the sample lies."""

    runner: ModelRunner
    alpha: Array
    placement: Placement

    @classmethod
    def of(
        cls, runner: ModelRunner, network: Network, samples: Samples, row: int, alpha: Array
    ) -> "Delivery":
        """`alpha` is the sample's on the model's grid. One that overflows that is run again in parts."""
        placement = samples.placement(row, runner.schema)
        if (inputs := samples.oversize(row)) is None:
            return cls(runner, alpha[None], placement)
        return cls(runner, _in_parts(runner, network, inputs)[None], placement.widened())

    def mask(self, omega: list[float] | None) -> Array:
        """Give the likeliest classes at the model's resolution, without padding."""
        alpha = self.runner.calibrated(self.placement.cropped(self.alpha), omega)
        return np.asarray(self.runner.target.decide(alpha)[0], np.uint8)


def _in_parts(runner: ModelRunner, network: Network, inputs: Array) -> Array:
    """Cover an input with boxes of the model's size, and average α where they overlap."""
    size, whole = runner.schema.shape[1:], inputs.shape[1:]
    starts = (
        np.linspace(0, full - side, math.ceil((full - side) / (side * (1 - OVERLAP))) + 1).astype(int)
        for side, full in zip(size, whole, strict=True)
    )
    total, count = np.zeros((len(runner.schema.classes), *whole), np.float32), np.zeros(whole, np.uint8)
    for corner in itertools.product(*starts):
        box = tuple(map(slice, corner, np.add(corner, size)))
        with torch.no_grad():
            alpha, _ = network.predict(torch.from_numpy(inputs[None, :, *box].copy()).to(runner.device))
        total[:, *box] += alpha[0].cpu().numpy()
        count[box] += 1
    total /= count
    return total
