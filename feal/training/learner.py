"""An experiment's network on its device, run over samples a batch at a time."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from feal import models, tasks
from feal.config import Experiment
from feal.data import Samples
from feal.maths import calibration
from feal.maths.arrays import Array, Arrays
from feal.models import Network, runtime
from feal.schema import Schema
from feal.training import augment

VALUES_PER_BATCH = {"cpu": 1 << 18, "cuda": 1 << 24}
MAX_BATCH = 4096


class Learner:
    """Holds no state between calls, so the sites of one process share one."""

    def __init__(self, experiment: Experiment, schema: Schema) -> None:
        self.experiment, self.schema = experiment, schema
        self.device = runtime.choose_device(experiment.device)
        self.task = tasks.task_for(experiment, schema)
        self.task.check()
        self.augmentations = augment.kinds_for(experiment, schema)
        with runtime.seeded(0):
            self._network = models.build(experiment.model, schema).to(self.device)

    def load(self, weights: Arrays) -> Network:
        """The shared network with these weights. It is valid until the next `load`."""
        self._network.load(weights)
        return self._network.eval()

    def copy(self, weights: Arrays) -> Network:
        """A network of the caller's own."""
        network = copy.deepcopy(self._network)
        network.load(weights)
        return network.eval()

    def inputs(self, samples: Samples, rows: Array) -> Tensor:
        return samples.batch(rows, self.schema).to(self.device, non_blocking=True)

    def blocks(self, count: int) -> Iterator[Array]:
        size = min(max(VALUES_PER_BATCH[self.device.type] // math.prod(self.schema.shape), 2), MAX_BATCH)
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def outputs(self, network: Network, samples: Samples) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of (rows, α, features)."""
        for rows in self.blocks(len(samples)):
            with torch.no_grad():
                alpha, features = network.predict(self.inputs(samples, rows))
            yield rows, alpha.cpu().numpy(), features.cpu().numpy()

    def calibrated(self, alpha: Array, omega: list[float] | None) -> Array:
        rescale = self.experiment.calibration.rule != "paper" or not self.experiment.model.evidential
        return calibration.apply(alpha, omega, rescale)

    def for_novelty(self, alpha: Array, omega: list[float] | None) -> Array:
        """The α by which unfamiliar inputs are told. ω makes even "no evidence" look like a preference."""
        return alpha if self.experiment.calibration.rule == "probabilities" else self.calibrated(alpha, omega)
