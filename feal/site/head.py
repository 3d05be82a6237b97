"""A strategy may run a network's head on features of its choosing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from feal.maths.arrays import Array
from feal.models import ModelRunner, Network

ROWS = 1024


@dataclass(frozen=True)
class NetworkHead:
    """It is a pool's `query.Head`. Its probabilities are calibrated as the pool's are."""

    runner: ModelRunner
    network: Network
    omega: list[float] | None

    @torch.no_grad()
    def classify(self, features: Array) -> Array:
        return torch.cat([self._probabilities(z).argmax(dim=1) for z in self._blocks(features)]).cpu().numpy()

    @torch.enable_grad()
    def feature_gradients(self, features: Array) -> Array:
        gradients: list[Tensor] = []
        for z in self._blocks(features):
            loss = -self._probabilities(z.requires_grad_()).amax(dim=1).log().sum()
            gradients += torch.autograd.grad(loss, z)
        return torch.cat(gradients).cpu().numpy()

    def _blocks(self, features: Array) -> Iterator[Tensor]:
        for rows in np.split(features, range(ROWS, len(features), ROWS)):
            yield torch.tensor(rows, device=self.runner.device)

    def _probabilities(self, features: Tensor) -> Tensor:
        """An ensemble's features are its members', side by side. A head reads the last block's alone."""
        members, alphas = self.network.members(), []
        for member, z in zip(members, features.chunk(len(members), dim=1), strict=True):
            width = getattr(member, "widths", z.shape)[-1]
            alphas.append(member.head.alpha(member.head(z[:, -width:]).double()))
        alpha = torch.stack(alphas).mean(dim=0)
        return self.runner.calibrated_probabilities(alpha / alpha.sum(dim=1, keepdim=True), self.omega)
