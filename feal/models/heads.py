"""The heads that belong to no one method."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from feal.models.network import BaseHead, Step
from feal.schema import IGNORED


class LinearHead(BaseHead):
    """One linear layer. On feature maps it classifies each pixel."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def forward(self, features: Tensor) -> Tensor:
        weights = self.linear.weight, self.linear.bias
        if features.ndim == 2:
            return functional.linear(features, *weights)
        return functional.linear(features.movedim(1, -1), *weights).movedim(-1, 1)


class PerLabel(BaseHead):
    """A head of two classes, absent and present, for each label. Logits and α are (batch, 2, labels)."""

    def __init__(self, heads: Iterable[BaseHead]) -> None:
        super().__init__()
        self._heads = list(heads)
        self.labels = nn.ModuleList(self._heads)
        self.evidential = self._heads[0].evidential

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([head(features) for head in self._heads], dim=2)

    def alpha(self, logits: Tensor) -> Tensor:
        return torch.stack(
            [head.alpha(z) for head, z in zip(self._heads, logits.unbind(2), strict=True)], dim=2
        )

    def loss(self, logits: Tensor, targets: Tensor, step: Step) -> Tensor:
        """The mean over the entries that are known."""
        known, total = targets != IGNORED, 0 * logits.sum()
        sizes = known.sum(dim=0).tolist()
        for label, (head, z, size) in enumerate(zip(self._heads, logits.unbind(2), sizes, strict=True)):
            if size:
                rows = slice(None) if size == len(z) else known[:, label]
                binary = replace(step, shares=step.shares[:, label], label_shares=step.label_shares[:, label])
                total = total + size * head.loss(z[rows], targets[rows, label], binary)
        return total / max(sum(sizes), 1)

    def set_class_counts(self, counts: Tensor) -> None:
        for head, pair in zip(self._heads, counts.view(2, -1).flip(0).T, strict=True):
            head.set_class_counts(pair)


def prefix(label: int | None) -> str:
    """The names of a head's weights, or of one label's head's, begin with this."""
    return "head." if label is None else f"head.labels.{label}."
