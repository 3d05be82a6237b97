"""Heads: from features to logits, and from logits to α, with classes on axis 1."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

LOGIT_LIMIT = 20.0


def bounded_exp(logits: Tensor) -> Tensor:
    """exp, with the logit held below a limit. The gradient passes the limit, so that it can come back."""
    return (logits - (logits - LOGIT_LIMIT).relu().detach()).exp()


EVIDENCE: dict[str, Callable[[Tensor], Tensor]] = {
    "exp": lambda z: 1 + bounded_exp(z),
    "relu": lambda z: 1 + z.relu(),
    "softplus": lambda z: 1 + functional.softplus(z),
    "squared": lambda z: (1 + z.relu()) ** 2,
}


class Head(nn.Module):
    evidential = True

    def alpha(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def set_class_counts(self, counts: Tensor) -> None:
        """Told at the start of each cycle how many training labels the federation has of each class."""


class Linear(Head):
    """On feature maps it classifies each pixel."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.linear(features.movedim(1, -1))
        return logits.movedim(-1, 1)


class Softmax(Linear):
    """Its α are probabilities."""

    evidential = False

    def alpha(self, logits: Tensor) -> Tensor:
        return torch.softmax(logits, dim=1)


class Evidential(Linear):
    def __init__(self, features: int, classes: int, evidence: str) -> None:
        super().__init__(features, classes)
        self.evidence = evidence

    def alpha(self, logits: Tensor) -> Tensor:
        return EVIDENCE[self.evidence](logits)
