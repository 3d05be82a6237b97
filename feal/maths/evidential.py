"""FEAL's classification loss with its gradient in closed form."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import digamma, gammaln

from feal.maths.arrays import Array

LOGIT_LIMIT = 20.0

Slope = Callable[[Array], tuple[Array, Array]]
"""From logits to the evidence α − 1, and its derivative."""


def exp_evidence(logits: Array) -> tuple[Array, Array]:
    evidence = np.exp(np.minimum(logits, LOGIT_LIMIT))
    return evidence, evidence


def relu_evidence(logits: Array) -> tuple[Array, Array]:
    return np.maximum(logits, 0), logits > 0


SLOPES: dict[str, Slope] = {"exp": exp_evidence, "relu": relu_evidence}


class Terms:
    """With α̃ the α that has 1 for the true class, the `points` are α̃, Σα̃, S and α_y. The loss is
    Σ factor·ψ(point), less the KL's lnΓ terms and the pull on the true logit."""

    def __init__(
        self, logits: Array, evidence_of: Slope, labels: Array, shares: Array, kl_weight: float, weight: float
    ) -> None:
        classes, self._kl_weight, self._dtype = logits.shape[1], kl_weight, logits.dtype
        self._z = z = logits.astype(np.float64)
        self._true = true = np.arange(0, z.size, classes) + labels
        evidence, self._slope = evidence_of(z)
        wrong, right = evidence.copy(), evidence.take(true)
        wrong.put(true, 0)
        wrong_total, rarity = wrong.sum(axis=1), 2 - shares[labels]
        total = wrong_total + right + classes
        self._points = np.concatenate([wrong.ravel() + 1, wrong_total + classes, total, right + 1])
        self._factors = np.concatenate([kl_weight * wrong.ravel(), -kl_weight * wrong_total, rarity, -rarity])
        self._pull = weight * classes / total

    def loss(self) -> float:
        """The batch's mean."""
        z, (batch, classes) = self._z, self._z.shape
        log_gamma = gammaln(self._points[: z.size + batch])
        log_beta = log_gamma[: z.size].sum() - log_gamma[z.size :].sum() + batch * math.lgamma(classes)
        loss = (
            self._factors @ digamma(self._points)
            - self._kl_weight * log_beta
            - self._pull @ z.take(self._true)
        )
        return float(loss / batch)

    def gradient(self) -> Array:
        """By the logits, (batch, K)."""
        z, true, slope = self._z, self._true, self._slope
        # SciPy's trigamma goes through the zeta function, and is slower than torch's.
        slopes = self._factors * torch.from_numpy(self._points).polygamma(1).numpy()
        by_wrong_total, by_total, by_right = slopes[z.size :].reshape(3, len(z))
        gradient = (slopes[: z.size].reshape(z.shape) + (by_wrong_total + by_total)[:, None]) * slope
        gradient.put(true, (by_right + by_total) * slope.take(true) - self._pull)
        return np.asarray(gradient / len(z), self._dtype)
