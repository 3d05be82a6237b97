"""A site's labelled training samples, and the order in which an epoch visits them."""

import math

import numpy as np
import torch
from torch import Tensor

from feal.data import Samples
from feal.maths.arrays import Array
from feal.training.learner import Learner

RESIDENT_BYTES = 256 << 20


def class_counts(targets: Array, classes: int) -> Array:
    """(samples, K): one-hot for labels, and pixels per class for masks."""
    counts = [np.bincount(np.ravel(target), minlength=classes) for target in targets]
    return np.array(counts, dtype=np.int64).reshape(len(targets), classes)


def balanced(strata: Array, rng: np.random.Generator, cap: float = math.inf) -> Array:
    """A shuffled epoch in which every class present is as large as the largest.

    Each sample appears, and smaller classes are topped up with replacement. Where that would make the epoch
    over `cap` times the data, the common size is lowered and larger classes are subsampled.
    """
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    size = int(min(max(map(len, members)), cap * len(strata) / len(members)))
    drawn = [
        np.concatenate([rng.permutation(rows)[:size], rng.choice(rows, max(size - len(rows), 0))])
        for rows in members
    ]
    return rng.permutation(np.concatenate(drawn))


def batches(order: Array, size: int) -> list[Array]:
    """Nearly equal batches of at most `size`, never of one sample, which BatchNorm cannot train on."""
    if len(order) == 1:
        order = order.repeat(2)
    return np.array_split(order, min(math.ceil(len(order) / size), len(order) // 2))


class Examples:
    """Held on the device where they fit, and otherwise read from the decoded array batch by batch."""

    def __init__(self, learner: Learner, samples: Samples, targets: Array) -> None:
        self.samples, self._learner = samples, learner
        self.strata = learner.task.strata(class_counts(targets, len(learner.schema.classes)))
        self._targets = torch.from_numpy(targets).to(learner.device)
        on_gpu = learner.device.type == "cuda"
        room = torch.cuda.mem_get_info(learner.device)[0] // 4 if on_gpu else RESIDENT_BYTES
        fits = 4 * len(samples) * math.prod(learner.schema.shape) <= room
        self._inputs = learner.inputs(samples, np.arange(len(samples))) if fits else None

    def __len__(self) -> int:
        return len(self.samples)

    def batch(self, rows: Array) -> tuple[Tensor, Tensor]:
        index = torch.from_numpy(rows).to(self._learner.device, non_blocking=True)
        inputs = self._learner.inputs(self.samples, rows) if self._inputs is None else self._inputs[index]
        return inputs, self._targets[index].long()

    def shares(self, order: Array) -> Tensor:
        """The share of each class in an epoch."""
        counts = np.bincount(self.strata[order], minlength=len(self._learner.schema.classes))
        return torch.from_numpy(counts / len(order)).to(self._learner.device, non_blocking=True)
