"""An experiment's network on its device, run over samples a batch at a time."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from feal.data import Samples
from feal.maths import dirichlet, seeding
from feal.maths.arrays import Array, Arrays
from feal.models import feature_augmentation, runtime
from feal.models.network import Network
from feal.schema import Schema
from feal.targets import Target

VALUES_PER_BATCH = {"cpu": 1 << 18, "cuda": 1 << 24}
MAX_BATCH = 4096


@dataclass(frozen=True, eq=False)
class ModelRunner:
    """It makes and runs networks, and holds no state between calls, so the sites of a process share one."""

    target: Target
    build: Callable[[bool], Network]
    """Makes a network on the CPU. The argument says whether it is to be trained, and needs its start."""
    device_name: str
    omega_rule: str
    seed: int

    @property
    def schema(self) -> Schema:
        return self.target.schema

    @property
    def evidential(self) -> bool:
        return self.template.head.evidential

    @cached_property
    def device(self) -> torch.device:
        return runtime.choose_device(self.device_name)

    @cached_property
    def template(self) -> Network:
        """A network whose form matters, and whose weights do not."""
        with runtime.seeded(0):
            return self.build(False)

    @cached_property
    def feature_width(self) -> int:
        """The width of the features that a strategy sees."""
        with runtime.seeded(0), torch.no_grad():
            return self.build(False).eval().predict(torch.zeros(2, *self.target.input_shape))[1].shape[1]

    @cached_property
    def shared(self) -> Network:
        return self.template.to(self.device).eval()

    def initial_network(self, cycle: int) -> Network:
        """A cycle's first weights are the same for every strategy and every engine."""
        with runtime.threads(1), runtime.seeded(seeding.derive(self.seed, cycle, "weights")):
            return self.build(True)

    def load(self, weights: Arrays, training: bool = False) -> Network:
        """The shared network with these weights. It is valid until the next `load`."""
        self.shared.load(weights)
        return self.shared if self.shared.training == training else self.shared.train(training)

    def copy(self, weights: Arrays) -> Network:
        """Make a network with these weights that nothing else uses."""
        network = copy.deepcopy(self.shared, {id(self.target): self.target})  # A schema can be large.
        network.load(self.widened(weights))
        return network.eval()

    def widened(self, weights: Arrays) -> Arrays:
        """Weights from before a class was added, with the new outputs as in an untrained network."""
        shapes = {name: tuple(tensor.shape) for name, tensor in self.template.tensors().items()}
        short = [name for name, array in weights.items() if array.shape != shapes.get(name, array.shape)]
        if not short:
            return weights
        with runtime.seeded(0):
            fresh = self.build(False).weights()
        for name in short:
            fresh[name][tuple(map(slice, weights[name].shape))] = weights[name]
        return weights | {name: fresh[name] for name in short}

    def read_by(self, network: Network, samples: Samples) -> Samples:
        """The samples with those features alone that this network reads, so that no others are computed."""
        return samples.in_view(feature_augmentation.chosen_by(network)) if self.schema.encoded else samples

    def inputs(self, samples: Samples, rows: Array) -> Tensor:
        return samples.batch(rows, self.schema).to(self.device, non_blocking=True)

    @cached_property
    def block_size(self) -> int:
        """How many samples go through the network at once, without gradients."""
        fitting = VALUES_PER_BATCH[self.device.type] // math.prod(self.schema.shape)
        return min(max(fitting, 1 if self.schema.geometry.is_large else 2), MAX_BATCH)

    def blocks(self, count: int) -> Iterator[Array]:
        size = self.block_size
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def outputs(self, network: Network, samples: Samples) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of (rows, α, features)."""
        samples = self.read_by(network, samples)
        for rows in self.blocks(len(samples)):
            with torch.no_grad():
                alpha, features = network.predict(self.inputs(samples, rows))
            yield rows, alpha.cpu().numpy(), features.cpu().numpy()

    def calibrated(self, alpha: Array, omega: list[float] | None) -> Array:
        if omega is None:
            return alpha
        rescale = self.omega_rule != "paper" or not self.evidential
        return dirichlet.reweighted(alpha, self.target.factors(omega), rescale)

    def calibrated_probabilities(self, probabilities: Tensor, omega: list[float] | None) -> Tensor:
        """The mean of the `calibrated` Dirichlet, as a tensor through which gradients pass."""
        if omega is None:
            return probabilities
        factors = probabilities.new_tensor(self.target.factors(omega))
        pixels = [1] * (probabilities.ndim - 1 - factors.ndim)
        weighted = probabilities * factors.view(*factors.shape, *pixels)
        return weighted / weighted.sum(dim=1, keepdim=True)

    def for_novelty(self, alpha: Array, omega: list[float] | None) -> Array:
        """The α by which unfamiliar inputs are told. ω makes even "no evidence" look like a preference."""
        return alpha if self.omega_rule == "probabilities" else self.calibrated(alpha, omega)
