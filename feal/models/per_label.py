"""Any head, made to serve multi-label data."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from feal.models.heads import Head
from feal.models.objective import Step
from feal.schema import IGNORED


class PerLabel(Head):
    """A head of two classes, absent and present, for each label. Logits and α are (batch, 2, labels)."""

    def __init__(self, heads: Iterable[Head]) -> None:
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
                own = replace(step, shares=step.shares[:, label], label_shares=step.label_shares[:, label])
                total = total + size * head.loss(z[rows], targets[rows, label], own)
        return total / max(sum(sizes), 1)

    def set_class_counts(self, counts: Tensor) -> None:
        for head, own in zip(self._heads, counts.view(2, -1).flip(0).T, strict=True):
            head.set_class_counts(own)


def prefix(label: int | None) -> str:
    """Of the names of a head's weights."""
    return "head." if label is None else f"head.labels.{label}."
