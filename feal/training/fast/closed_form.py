"""FEAL's classification loss with its gradient in closed form."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import digamma, gammaln
from torch import Tensor

from feal.maths.arrays import Array
from feal.methods.feal.head import EvidentialHead, penalty_weight
from feal.methods.feal.loss import LOGIT_LIMIT, annealing
from feal.models.network import Step

SLOPES: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "exp": lambda z: (evidence := np.exp(np.minimum(z, LOGIT_LIMIT)), evidence),
    "relu": lambda z: (np.maximum(z, 0), z > 0),
}
"""Each gives the evidence α − 1 of some logits, and its derivative."""


class ClosedFormHead(EvidentialHead):
    """An evidential head whose loss is one node of autograd's graph, where it classifies on a CPU."""

    def loss(self, logits: Tensor, targets: Tensor, step: Step) -> Tensor:
        if not logits.is_cpu or step._target.loss != "cross-entropy" or step._options:
            return super().loss(logits, targets, step)
        loss: Tensor = _Node.apply(logits, Terms(logits.detach(), targets, step, self.evidence))
        return loss


class Terms:
    """The loss of a batch, as Σ factor·ψ(point), less the KL's lnΓ terms and the pull on the true logit.

    With α̃ the α that has 1 for the true class, the points are α̃, Σα̃, S and α_y.
    """

    def __init__(self, logits: Tensor, targets: Tensor, step: Step, evidence_name: str) -> None:
        given, labels, weight = logits.numpy(), targets.numpy(), penalty_weight(step)
        self._kl_weight = kl_weight = weight * annealing(step.round)
        classes, self._dtype = given.shape[1], given.dtype
        self._z = z = given.astype(np.float64)
        self._true = true = np.arange(0, z.size, classes) + labels
        evidence, self._slope = SLOPES[evidence_name](z)
        wrong, right = evidence.copy(), evidence.take(true)
        wrong.put(true, 0)
        wrong_total, rarity = wrong.sum(axis=1), 2 - step.shares.numpy()[labels]
        total = wrong_total + right + classes
        self._points = np.concatenate([wrong.ravel() + 1, wrong_total + classes, total, right + 1])
        self._factors = np.concatenate([kl_weight * wrong.ravel(), -kl_weight * wrong_total, rarity, -rarity])
        self._pull = weight * classes / total

    def loss(self) -> float:
        z, (batch, classes) = self._z, self._z.shape
        log_gamma = gammaln(self._points[: z.size + batch])
        log_beta = log_gamma[: z.size].sum() - log_gamma[z.size :].sum() + batch * math.lgamma(classes)
        digammas, pull = self._factors @ digamma(self._points), self._pull @ z.take(self._true)
        return float((digammas - self._kl_weight * log_beta - pull) / batch)

    def gradient(self) -> Array:
        """The loss's gradient by the logits, (batch, K)."""
        z, true, slope = self._z, self._true, self._slope
        # SciPy's trigamma goes through the zeta function, and is slower than torch's.
        slopes = self._factors * torch.from_numpy(self._points).polygamma(1).numpy()
        by_wrong_total, by_total, by_right = slopes[z.size :].reshape(3, len(z))
        gradient = (slopes[: z.size].reshape(z.shape) + (by_wrong_total + by_total)[:, None]) * slope
        gradient.put(true, (by_right + by_total) * slope.take(true) - self._pull)
        return np.asarray(gradient / len(z), self._dtype)


class _Node(torch.autograd.Function):
    """It hands autograd a loss whose value and gradient are known already."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, terms: Terms) -> Tensor:
        ctx.gradient = terms.gradient()
        return torch.from_numpy(np.array(terms.loss()))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("A head's loss has no second derivative. feal.nn.evidential_loss has.")
        return torch.from_numpy(upstream.item() * ctx.gradient), None
