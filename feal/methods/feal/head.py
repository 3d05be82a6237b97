"""The heads that are trained by FEAL's loss."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from feal.config.fields import Section
from feal.methods.feal import loss
from feal.models.heads import LinearHead
from feal.models.network import BaseHead, Step


class HeadOptions(Section):
    prior: Annotated[float, Field(ge=1e-4)] = 1.0
    """The α of no evidence, which Re-EDL (Chen et al., 2024) tunes."""


class Head(BaseHead):
    """A head is made as `Head(features, classes, **options)`. Its `forward` turns features into logits."""

    evidential = True
    _prior = 1.0

    def alpha(self, logits: Tensor) -> Tensor:
        """The Dirichlet's parameters, 1 + exp(logits)."""
        return loss.EVIDENCE["exp"](logits) if self.evidential else super().alpha(logits)

    def loss(self, logits: Tensor, targets: Tensor, step: Step) -> Tensor:
        """FEAL's loss; without evidence, cross-entropy or Dice."""
        if not self.evidential:
            return super().loss(logits, targets, step)
        target, weight = step._target, penalty_weight(step)
        options = step._options if isinstance(step._options, loss.LossOptions) else loss.PUBLISHED
        if target.loss == "dice":
            z = logits.contiguous()
            return loss.segmentation(
                z, self.alpha(z), targets, step.round, weight, target.penalty_step, options, self._prior
            )
        z = logits.double()  # lnΓ and ψ of a large α cancel badly in float32.
        return loss.classification(
            z, self.alpha(z), targets, step.shares, step.round, weight, options, self._prior
        )


class EvidentialHead(Head, LinearHead):
    """A linear layer that gives logits, for samples or for pixels. `head.alpha(logits)` gives α."""

    def __init__(self, features: int, classes: int, evidence: str = "exp", prior: float = 1.0) -> None:
        loss.evidence_named(evidence)
        super().__init__(features, classes)
        self.evidence, self._prior = evidence, prior

    def alpha(self, logits: Tensor) -> Tensor:
        alpha = loss.EVIDENCE[self.evidence](logits)
        return alpha if self._prior == 1 else alpha - 1 + self._prior


def penalty_weight(step: Step) -> float:
    """λ is `train.regulariser`, or else the paper's for the kind of target."""
    return step._target.regulariser if step.regulariser is None else step.regulariser
