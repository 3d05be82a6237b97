"""KAFAL's training loss (Cao et al., 2023): class priors on the logits, and distillation on the pool."""

import numpy as np
import torch
from torch import Tensor

from feal.data import Samples
from feal.maths.arrays import Arrays
from feal.models import Network
from feal.training.examples import Examples
from feal.training.learner import Learner

TINY = 1e-8


class Kafal:
    def __init__(
        self,
        learner: Learner,
        weights: Arrays,
        examples: Examples,
        pool: Samples,
        round_: int,
        rng: np.random.Generator,
    ) -> None:
        self._learner, self._pool, self._round, self._rng = learner, pool, round_, rng
        self._teacher = learner.copy(weights) if round_ > 0 and len(pool) > 1 else None
        shares = examples.shares(np.arange(len(examples))).float()
        rarity = torch.where(shares > 0, 1 / shares, 0)
        self._rarity = rarity / rarity.sum()

    def loss(self, network: Network, inputs: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
        # Relative to the largest class: softmax cannot tell, and evidence keeps its scale.
        prior = (shares / shares.max()).clamp(min=TINY).log().float()
        loss = self._learner.task.loss(network.head, network(inputs) + prior, labels, shares, self._round)
        return (
            loss if self._teacher is None else loss + self._distillation(network, self._teacher, len(inputs))
        )

    def _distillation(self, network: Network, teacher: Network, size: int) -> Tensor:
        """Follow the global model on mixed pool samples, most closely for the classes that are rare here."""
        rows = self._rng.choice(len(self._pool), min(size, len(self._pool)), replace=False)
        inputs = self._learner.inputs(self._pool, rows)
        partner = torch.randperm(len(rows), device=inputs.device)
        beta = inputs.new_tensor(self._rng.beta(2, 2, len(rows)))
        mixed = torch.lerp(inputs[partner], inputs, beta.view(-1, *[1] * (inputs.ndim - 1)))
        with torch.no_grad():
            target = teacher.probabilities(mixed)
        rarity = self._rarity[target.argmax(dim=1)]
        log_p = network.probabilities(mixed).clamp(min=TINY).log()
        divergence = (target.xlogy(target) - target * log_p).mean(dim=1)
        return (torch.lerp(rarity[partner], rarity, beta) * divergence).mean()
