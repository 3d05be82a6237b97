"""The head that holds a ridge regression's solution."""

import torch
from torch import Tensor
from torch.nn import functional

from feal.methods.analytic.ridge import KEPT_AXES
from feal.models.network import BaseHead


class AnalyticHead(BaseHead):
    """Ridge regression's softmax as the mean of a Dirichlet whose total grows with 1/(xᵀA⁻¹x).

    `Spectrum.head` fills it. xᵀA⁻¹x is taken along A's leading axes; along the others only λ is counted.
    """

    evidential = True
    weight: Tensor
    explained: Tensor
    ridge: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(features + 1, classes))
        self.register_buffer("explained", torch.zeros(features + 1, KEPT_AXES))
        self.register_buffer("ridge", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        """ln α."""
        x = functional.pad(features, (0, 1), value=1.0)
        spread = (x.square().sum(dim=1) - (x @ self.explained).square().sum(dim=1)) / self.ridge
        total = self.weight.shape[1] * (1 + 1 / spread.clamp(min=1e-6))
        return functional.log_softmax(x @ self.weight, dim=1) + total.log()[:, None]

    def alpha(self, logits: Tensor) -> Tensor:
        return logits.exp()
