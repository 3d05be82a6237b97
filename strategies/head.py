"""A head to copy: `feal run --set model.head=strategies/head.py:CosineHead`."""

import torch
from torch import Tensor
from torch.nn import functional

import feal.nn


class CosineHead(feal.nn.Head):
    """Logits from the angle to a prototype of each class, so that long feature vectors add no evidence.

    It inherits α = 1 + exp(logits) and FEAL's loss. Override `alpha` or `loss` to change them.
    """

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.prototypes = torch.nn.Parameter(torch.randn(features, classes) / features**0.5)
        self.scale = torch.nn.Parameter(torch.tensor(8.0))

    def forward(self, features: Tensor) -> Tensor:
        """From (batch, features) to (batch, classes). For masks, both go on with height and width."""
        directions = functional.normalize(features, dim=1), functional.normalize(self.prototypes, dim=0)
        return self.scale * torch.einsum("bf...,fk->bk...", *directions)
