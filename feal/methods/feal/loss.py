"""FEAL's evidence and losses. They are the definition, which `feal.training.fast` is tested against.

Logits z and α are (batch, K) with labels y (batch,), or (batch, K, *pixels) with masks. S = Σα, p = α/S, and
t is the round, from 0.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from feal.errors import InputError, did_you_mean
from feal.models.losses import dice, one_hot

ANNEALING_ROUNDS = 10
LOGIT_LIMIT = 20.0

EVIDENCE: dict[str, Callable[[Tensor], Tensor]] = {
    "exp": lambda z: 1 + _bounded_exp(z),
    "relu": lambda z: 1 + z.relu(),
    "softplus": lambda z: 1 + functional.softplus(z),
    "squared": lambda z: (1 + z.relu()) ** 2,
}
"""The ways from logits to α. The paper classifies with `relu`, and segments with `squared`."""


def classification(
    logits: Tensor, alpha: Tensor, labels: Tensor, shares: Tensor, round_: int, weight: float
) -> Tensor:
    """mean (2 − n_y/n)·(ψ(S) − ψ(α_y)) + λ·penalty, where `shares` are the n_c/n and `weight` is λ."""
    task = ((2 - shares[labels]) * expected_cross_entropy(alpha, labels)).mean()
    return task + weight * penalty(logits, alpha, one_hot(labels, alpha), round_)


def segmentation(
    logits: Tensor, alpha: Tensor, masks: Tensor, round_: int, weight: float, step: int = 1
) -> Tensor:
    """1 − mean 2Σp·y / Σ(p² + y + p(1−p)/(S+1)) + λ·penalty, the latter on every `step`-th row and column."""
    truth, total = one_hot(masks, alpha), alpha.sum(dim=1, keepdim=True)
    p = alpha / total
    lattice = ..., slice(step // 2, None, step), slice(step // 2, None, step)
    task = dice(p, truth, variance=p * (1 - p) / (total + 1))
    return task + weight * penalty(logits[lattice], alpha[lattice], truth[lattice], round_)


def penalty(logits: Tensor, alpha: Tensor, truth: Tensor, round_: int) -> Tensor:
    """min(1, t/10)·KL(Dir(α̃) ‖ Dir(1)) − (K/S)·z_y, where α̃ is α with 1 for the true class.

    It is a mean over the samples or pixels that have a class in `truth`. No gradient passes through S.
    """
    known = truth.sum(dim=1, keepdim=True)
    # lnΓ and ψ of a large α cancel badly in float32.
    wrong = divergence_from_uniform(torch.where(known > truth, alpha, 1).double()).sum()
    vacuity = alpha.shape[1] / alpha.detach().sum(dim=1)
    pull = (vacuity * (truth * logits).sum(dim=1)).sum()
    return (annealing(round_) * wrong - pull) / known.sum().clamp(min=1)


def annealing(round_: int) -> float:
    return min(1, round_ / ANNEALING_ROUNDS)


def expected_cross_entropy(alpha: Tensor, labels: Tensor) -> Tensor:
    """ψ(S) − ψ(α_y), for each sample."""
    return alpha.sum(dim=1).digamma() - alpha.gather(1, labels[:, None])[:, 0].digamma()


def divergence_from_uniform(alpha: Tensor) -> Tensor:
    """KL(Dir(α) ‖ Dir(1)), which is the differential entropy's distance below its maximum."""
    classes, total = alpha.shape[1], alpha.sum(dim=1)
    each = ((alpha - 1) * alpha.digamma() - alpha.lgamma()).sum(dim=1)
    return each + total.lgamma() - (total - classes) * total.digamma() - math.lgamma(classes)


def evidence_named(name: str) -> Callable[[Tensor], Tensor]:
    if name not in EVIDENCE:
        raise InputError(f"There is no evidence '{name}'. {did_you_mean(name, EVIDENCE)}")
    return EVIDENCE[name]


def _bounded_exp(logits: Tensor) -> Tensor:
    """The logit is held below a limit. The gradient passes the limit, so that the logit can come back."""
    return (logits - (logits - LOGIT_LIMIT).relu().detach()).exp()
