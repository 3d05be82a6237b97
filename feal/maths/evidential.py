"""FEAL's classification loss with its gradient in closed form. `feal.tasks.losses` has the plain formula."""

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


def loss_and_gradient(
    logits: Array, evidence_of: Slope, labels: Array, shares: Array, kl_weight: float, weight: float
) -> tuple[float, Array]:
    """The batch's mean loss, and its gradient by the logits (batch, K)."""
    (batch, classes), z = logits.shape, logits.astype(np.float64)
    true = np.arange(0, z.size, classes) + labels
    evidence, slope = evidence_of(z)
    wrong, right = evidence.copy(), evidence.take(true)
    wrong.put(true, 0)
    wrong_total, rarity = wrong.sum(axis=1), 2 - shares[labels]
    total = wrong_total + right + classes
    # With α̃ the α that has 1 for the true class, these are α̃, Σα̃, S and α_y. The loss is Σ factor·ψ(point),
    # less the KL's lnΓ terms and the pull on the true logit.
    points = np.concatenate([wrong.ravel() + 1, wrong_total + classes, total, right + 1])
    factors = np.concatenate([kl_weight * wrong.ravel(), -kl_weight * wrong_total, rarity, -rarity])
    pull, log_gamma = weight * classes / total, gammaln(points[: z.size + batch])
    log_beta = log_gamma[: z.size].sum() - log_gamma[z.size :].sum() + batch * math.lgamma(classes)
    loss = factors @ digamma(points) - kl_weight * log_beta - pull @ z.take(true)

    # SciPy's trigamma goes through the zeta function, and is slower than torch's.
    slopes = factors * torch.from_numpy(points).polygamma(1).numpy()
    by_wrong_total, by_total, by_right = slopes[z.size :].reshape(3, batch)
    gradient = (slopes[: z.size].reshape(z.shape) + (by_wrong_total + by_total)[:, None]) * slope
    gradient.put(true, (by_right + by_total) * slope.take(true) - pull)
    return loss / batch, (gradient / batch).astype(logits.dtype)
