"""Training losses. Logits and α are (batch, K) with labels (batch,), or (batch, K, H, W) with masks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feal.maths.arrays import Array
from feal.maths.evidential import LOGIT_LIMIT, SLOPES, Terms

ANNEALING_ROUNDS = 10
EPSILON = 1e-5
FOCAL_POWER = 2

Evidence = Callable[[Tensor], Tensor]
"""From logits to α."""


def bounded_exp(logits: Tensor) -> Tensor:
    """exp, with the logit held below a limit. The gradient passes the limit, so that it can come back."""
    return (logits - (logits - LOGIT_LIMIT).relu().detach()).exp()


EVIDENCE: dict[str, Evidence] = {
    "exp": lambda z: 1 + bounded_exp(z),
    "relu": lambda z: 1 + z.relu(),
    "softplus": lambda z: 1 + functional.softplus(z),
    "squared": lambda z: (1 + z.relu()) ** 2,
}
_CLOSED_FORMS = {EVIDENCE[name]: slope for name, slope in SLOPES.items()}


def one_hot(targets: Tensor, like: Tensor) -> Tensor:
    """All zeros for a target that is no class, as that of an ignored pixel is."""
    classes = torch.arange(like.shape[1], device=like.device).view(-1, *[1] * (like.ndim - 2))
    return (targets.unsqueeze(1) == classes).to(like.dtype)


def divergence_from_uniform(alpha: Tensor) -> Tensor:
    """KL(Dir(α) ‖ Dir(1)), which is the differential entropy's distance below its maximum."""
    classes, total = alpha.shape[1], alpha.sum(dim=1)
    each = ((alpha - 1) * alpha.digamma() - alpha.lgamma()).sum(dim=1)
    return each + total.lgamma() - (total - classes) * total.digamma() - math.lgamma(classes)


def expected_cross_entropy(alpha: Tensor, labels: Tensor) -> Tensor:
    """ψ(S) − ψ(α_y), per sample."""
    return alpha.sum(dim=1).digamma() - alpha.gather(1, labels[:, None])[:, 0].digamma()


def evidence_penalty(logits: Tensor, alpha: Tensor, truth: Tensor, round_: int) -> Tensor:
    """FEAL's regulariser: the annealed KL of the wrong classes' evidence, and a pull on the true logit.

    It is a mean over the samples or pixels that have a class in `truth`.
    """
    known = truth.sum(dim=1, keepdim=True)
    # lnΓ and ψ of a large α cancel badly in float32.
    wrong = divergence_from_uniform(torch.where(known > truth, alpha, 1).double()).sum()
    vacuity = alpha.shape[1] / alpha.detach().sum(dim=1)
    pull = (vacuity * (truth * logits).sum(dim=1)).sum()
    return (min(1, round_ / ANNEALING_ROUNDS) * wrong - pull) / known.sum().clamp(min=1)


def evidential(
    logits: Tensor, alpha: Tensor, labels: Tensor, shares: Tensor, round_: int, weight: float
) -> Tensor:
    """FEAL's classification loss. `shares` is the share of each class in the site's epoch."""
    target = ((2 - shares[labels]) * expected_cross_entropy(alpha, labels)).mean()
    return target + weight * evidence_penalty(logits, alpha, one_hot(labels, alpha), round_)


def quick_evidential(
    logits: Tensor, evidence: Evidence, labels: Tensor, shares: Tensor, round_: int, weight: float
) -> Tensor:
    """The same. On a CPU, autograd's many small operations would cost more than a small network does."""
    if not logits.is_cpu or evidence not in _CLOSED_FORMS:
        logits = logits.double()  # lnΓ and ψ of a large α cancel badly in float32.
        return evidential(logits, evidence(logits), labels, shares, round_, weight)
    kl_weight, slope = weight * min(1, round_ / ANNEALING_ROUNDS), _CLOSED_FORMS[evidence]
    terms = Terms(logits.detach().numpy(), slope, labels.numpy(), shares.numpy(), kl_weight, weight)
    loss: Tensor = _Known.apply(logits, (terms.loss(), terms.gradient()))
    return loss


class _Known(torch.autograd.Function):
    """A loss whose value and gradient are known already."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, known: tuple[float, Array]) -> Tensor:
        value, ctx.gradient = known
        return torch.from_numpy(np.array(value))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("A head's loss has no second derivative. feal.nn.evidential_loss has.")
        return torch.from_numpy(upstream.item() * ctx.gradient), None


def posterior(alpha: Tensor, labels: Tensor, weight: float) -> Tensor:
    """The Posterior Network's loss, ψ(S) − ψ(α_y) − λ·H(Dir(α)), up to a constant."""
    return (expected_cross_entropy(alpha, labels) + weight * divergence_from_uniform(alpha)).mean()


def focal(logits: Tensor, labels: Tensor) -> Tensor:
    surprise = functional.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-surprise).exp()) ** FOCAL_POWER * surprise).mean()


def dice(probabilities: Tensor, truth: Tensor, variance: Tensor | float = 0.0) -> Tensor:
    """1 − Dice, averaged over all classes, with sums over the whole batch's pixels."""
    pixels = 0, *range(2, truth.ndim)
    common = (probabilities * truth).sum(dim=pixels)
    size = ((probabilities.square() + variance) * truth.sum(dim=1, keepdim=True) + truth).sum(dim=pixels)
    return 1 - ((2 * common + EPSILON) / (size + EPSILON)).mean()


def evidential_dice(
    logits: Tensor, alpha: Tensor, masks: Tensor, round_: int, weight: float, step: int = 1
) -> Tensor:
    """FEAL's segmentation loss, with the penalty's mean taken over every `step`-th row and column."""
    truth, total = one_hot(masks, alpha), alpha.sum(dim=1, keepdim=True)
    p = alpha / total
    lattice = ..., slice(step // 2, None, step), slice(step // 2, None, step)
    overlap = dice(p, truth, p * (1 - p) / (total + 1))
    return overlap + weight * evidence_penalty(logits[lattice], alpha[lattice], truth[lattice], round_)
