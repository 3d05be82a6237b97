"""FEAL's classification loss with its gradient in closed form. `feal.tasks.losses` has the plain formula."""

import math

import numpy as np
import torch
from scipy.special import digamma, gammaln

from feal.maths.arrays import Array


def loss_and_gradients(
    logits: Array, alpha: Array, labels: Array, shares: Array, kl_weight: float, weight: float
) -> tuple[float, Array, Array]:
    """The batch's mean loss, and its gradients by the logits and by α, each with the other held still."""
    (batch, classes), rows = alpha.shape, np.arange(len(alpha))
    # The columns are α̃, Σα̃, S and α_y. The loss is Σ factor·ψ over them all, less the KL's lnΓ terms.
    points, factors = np.empty((2, batch, classes + 3))
    wrong = points[:, :classes]
    wrong[:] = alpha
    points[:, -1], wrong[rows, labels] = wrong[rows, labels], 1
    points[:, -3] = wrong.sum(axis=1)
    points[:, -2] = points[:, -3] + points[:, -1] - 1
    factors[:, :classes], factors[:, -3] = kl_weight * (wrong - 1), kl_weight * (classes - points[:, -3])
    factors[:, -2] = 2 - shares[labels]
    factors[:, -1] = -factors[:, -2]
    pull, log_gamma = weight * classes / points[:, -2], gammaln(points[:, :-2])
    log_beta = log_gamma.sum() - 2 * log_gamma[:, -1].sum() + batch * math.lgamma(classes)
    loss = np.vdot(factors, digamma(points)) - kl_weight * log_beta - pull @ logits[rows, labels]

    # SciPy's trigamma goes through the zeta function, and is slower than torch's.
    slopes = factors * torch.from_numpy(points).polygamma(1).numpy() / batch
    by_alpha = slopes[:, :classes] + (slopes[:, -3] + slopes[:, -2])[:, None]
    by_alpha[rows, labels] = slopes[:, -1] + slopes[:, -2]
    by_logits = np.zeros(logits.shape, logits.dtype)
    by_logits[rows, labels] = -pull / batch
    return loss / batch, by_logits, by_alpha.astype(alpha.dtype)
