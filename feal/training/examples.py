"""A site's labelled training samples, as tensors, and the batches that an epoch makes of them."""

import copy
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from feal.data import Samples
from feal.maths.arrays import Array
from feal.models import ModelRunner, runtime
from feal.schema import IGNORED

ON_FOREGROUND = 0.5
"""The share of patches that are centred on a structure. Drawn evenly, most would miss a small one."""


Order = Callable[[Array, np.random.Generator, int], Array]
"""An order gives an epoch's rows, from each sample's class, for one member of an ensemble."""


class Examples:
    """The samples stay on the device if they fit, and are otherwise read batch by batch."""

    def __init__(self, runner: ModelRunner, samples: Samples, targets: Array) -> None:
        self.samples, self._runner = samples, runner
        self._label(targets, np.arange(len(targets)))
        fits = runtime.has_room(runner.device, 4 * len(samples) * math.prod(runner.schema.shape))
        self._inputs = runner.inputs(samples, np.arange(len(samples))) if fits else None

    def __len__(self) -> int:
        return len(self.samples)

    def relabelled(self, targets: Array, real: Array) -> Self:
        """The same inputs, which are not read again, with other targets. Only the rows `real` are labels."""
        other = copy.copy(self)
        other._label(targets, real)
        return other

    def _label(self, targets: Array, real: Array) -> None:
        self.strata = self._runner.target.strata(targets)
        self.label_shares = self.shares(real)
        self._targets = torch.from_numpy(targets).to(self._runner.device)

    def batch(self, rows: Array) -> tuple[Tensor, Tensor]:
        index = torch.from_numpy(rows).to(self._runner.device, non_blocking=True)
        held = self._inputs
        inputs = self._runner.inputs(self.samples, rows) if held is None else held.index_select(0, index)
        targets = self._targets.index_select(0, index)
        if (shape := self._runner.target.input_shape) != self._runner.schema.shape:
            inputs, targets = patches(inputs, targets, shape[1:])
        return inputs, targets.long()

    def shares(self, order: Array) -> Tensor:
        """The share of each class in an epoch."""
        shares = torch.from_numpy(self._runner.target.shares(self.strata[order]))
        return shares.to(self._runner.device, non_blocking=True)


def batches(order: Array, size: int) -> list[Array]:
    """Nearly equal batches of at most `size`, never of one sample, which BatchNorm cannot train on."""
    if len(order) == 1:
        order = order.repeat(2)
    count = min(math.ceil(len(order) / size), len(order) // 2)
    least, longer = divmod(len(order), count)
    return [order[start:end] for start, end in pairwise(n * least + min(n, longer) for n in range(count + 1))]


def shuffled(strata: Array, rng: np.random.Generator, member: int) -> Array:
    return rng.permutation(len(strata))


def patches(volumes: Tensor, masks: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Cut a random box of this size from each volume or image, and the same box from its mask."""
    boxes = [_box(mask, torch.tensor(size)) for mask in masks]
    cut = [volume[:, *box] for volume, box in zip(volumes, boxes, strict=True)]
    return torch.stack(cut), torch.stack([mask[box] for mask, box in zip(masks, boxes, strict=True)])


def _box(mask: Tensor, size: Tensor) -> tuple[slice, ...]:
    """Each structure in the mask is as likely to be the centre as any other, whatever its size."""
    room = torch.tensor(mask.shape) - size
    corner = (torch.rand(len(size)) * (room + 1)).long()
    present = [index for index in mask.unique().tolist() if index not in (0, IGNORED)]
    if present and torch.rand(()) < ON_FOREGROUND:
        voxels = (mask == present[int(torch.randint(len(present), ()))]).nonzero().cpu()
        corner = (voxels[torch.randint(len(voxels), ())] - size // 2).clamp(min=0).minimum(room)
    return tuple(map(slice, corner.tolist(), (corner + size).tolist()))
