"""Heads: from features to logits, from logits to α, and from those to a loss. Classes are on axis 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from feal.maths.ridge import KEPT_AXES
from feal.models.objective import Step
from feal.targets.losses import EVIDENCE
from feal.targets.losses import Evidence


class Head(nn.Module):
    """Made as `Head(features, classes)`. Its `forward` turns features into logits."""

    evidential = True
    """False says that `alpha` gives probabilities, which carry no epistemic uncertainty."""

    def alpha(self, logits: Tensor) -> Tensor:
        """The Dirichlet's parameters."""
        return EVIDENCE["exp"](logits) if self.evidential else torch.softmax(logits, dim=1)

    def loss(self, logits: Tensor, targets: Tensor, step: Step) -> Tensor:
        """FEAL's loss for the task; without evidence, cross-entropy or Dice."""
        target = step._target
        if not self.evidential:
            return target.softmax_loss(logits, targets)
        weight = target.regulariser if step.regulariser is None else step.regulariser
        return target.evidential_loss(logits, self._evidence(), targets, step.shares, step.round, weight)

    def set_class_counts(self, counts: Tensor) -> None:
        """Told at the start of each cycle how many training labels the federation has of each class."""

    def _evidence(self) -> Evidence:
        return self.alpha


class Linear(Head):
    """On feature maps it classifies each pixel."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def forward(self, features: Tensor) -> Tensor:
        weights = self.linear.weight, self.linear.bias
        if features.ndim == 2:
            return functional.linear(features, *weights)
        return functional.linear(features.movedim(1, -1), *weights).movedim(-1, 1)


class Softmax(Linear):
    evidential = False


class Evidential(Linear):
    def __init__(self, features: int, classes: int, evidence: str) -> None:
        super().__init__(features, classes)
        self.evidence = evidence

    def alpha(self, logits: Tensor) -> Tensor:
        return EVIDENCE[self.evidence](logits)

    def _evidence(self) -> Evidence:
        """The bare function, whose gradient is known, unless a subclass has put another in its place."""
        return EVIDENCE[self.evidence] if type(self).alpha is Evidential.alpha else self.alpha


class Analytic(Head):
    """Ridge regression's softmax as the mean of a Dirichlet whose total grows with 1/(xᵀA⁻¹x).

    `feal.maths.ridge` fills it. xᵀA⁻¹x is taken along A's leading axes; along the others only λ is counted.
    """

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
