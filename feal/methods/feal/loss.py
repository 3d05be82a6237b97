"""FEAL's evidence and losses. They are the definition, which `feal.training.fast` is tested against.

Logits z and α are (batch, K) with labels y (batch,), or (batch, K, *pixels) with masks. S = Σα, p = α/S, and
t is the round, from 0.
"""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from feal.config.fields import Section, Weight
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


class LossOptions(Section):
    """These are the parts of the loss that evidential papers vary. The defaults are FEAL's."""

    risk: Literal["digamma", "log", "squared"] = "digamma"
    variance: bool = True
    """Whether the squared error and the Dice loss include the Dirichlet's variance."""
    balance: bool = True
    """Whether a sample is weighted by 2 − n_y/n."""
    kl: Weight = 1.0
    pull: Weight = 1.0
    annealing: Annotated[int, Field(ge=0)] = ANNEALING_ROUNDS


PUBLISHED = LossOptions()


def classification(
    logits: Tensor,
    alpha: Tensor,
    labels: Tensor,
    shares: Tensor,
    round_: int,
    weight: float,
    options: LossOptions = PUBLISHED,
    prior: float = 1.0,
) -> Tensor:
    """mean (2 − n_y/n)·(ψ(S) − ψ(α_y)) + λ·penalty, where `shares` are the n_c/n and `weight` is λ."""
    task = ((2 - shares[labels] if options.balance else 1) * risk(alpha, labels, options)).mean()
    return task + weight * penalty(logits, alpha, one_hot(labels, alpha), round_, options, prior)


def risk(alpha: Tensor, labels: Tensor, options: LossOptions) -> Tensor:
    """Sensoy et al.'s (2018) three losses of a sample: ψ(S) − ψ(α_y), −ln p_y, or Σ (y − p)² + Var p."""
    if options.risk == "digamma":
        return expected_cross_entropy(alpha, labels)
    total = alpha.sum(dim=1, keepdim=True)
    p = alpha / total
    if options.risk == "log":
        return -p.gather(1, labels[:, None])[:, 0].log()
    variance = p * (1 - p) / (total + 1) if options.variance else 0
    return ((one_hot(labels, p) - p).square() + variance).sum(dim=1)


def segmentation(
    logits: Tensor,
    alpha: Tensor,
    masks: Tensor,
    round_: int,
    weight: float,
    step: int = 1,
    options: LossOptions = PUBLISHED,
    prior: float = 1.0,
) -> Tensor:
    """1 − mean 2Σp·y / Σ(p² + y + p(1−p)/(S+1)) + λ·penalty, the latter on every `step`-th row and column."""
    truth, total = one_hot(masks, alpha), alpha.sum(dim=1, keepdim=True)
    p = alpha / total
    lattice = ..., slice(step // 2, None, step), slice(step // 2, None, step)
    task = dice(p, truth, variance=p * (1 - p) / (total + 1) if options.variance else 0.0)
    return task + weight * penalty(logits[lattice], alpha[lattice], truth[lattice], round_, options, prior)


def penalty(
    logits: Tensor,
    alpha: Tensor,
    truth: Tensor,
    round_: int,
    options: LossOptions = PUBLISHED,
    prior: float = 1.0,
) -> Tensor:
    """min(1, t/10)·KL(Dir(α̃) ‖ Dir(1)) − (K/S)·z_y, where α̃ is α with 1 for the true class.

    It is a mean over the samples or pixels that have a class in `truth`. No gradient passes through S.
    Another `prior` takes the place of each 1 in the KL, and multiplies K.
    """
    known = truth.sum(dim=1, keepdim=True)
    # lnΓ and ψ of a large α cancel badly in float32.
    wrong = divergence_from_uniform(torch.where(known > truth, alpha.double(), prior), prior).sum()
    vacuity = prior * alpha.shape[1] / alpha.detach().sum(dim=1)
    pull = (vacuity * (truth * logits).sum(dim=1)).sum()
    kl_weight = options.kl * annealing(round_, options.annealing)
    return (kl_weight * wrong - options.pull * pull) / known.sum().clamp(min=1)


def annealing(round_: int, rounds: int = ANNEALING_ROUNDS) -> float:
    return min(1, round_ / rounds) if rounds else 1


def expected_cross_entropy(alpha: Tensor, labels: Tensor) -> Tensor:
    """ψ(S) − ψ(α_y), for each sample."""
    return alpha.sum(dim=1).digamma() - alpha.gather(1, labels[:, None])[:, 0].digamma()


def divergence_from_uniform(alpha: Tensor, prior: float = 1.0) -> Tensor:
    """KL(Dir(α) ‖ Dir(prior)). From Dir(1), it is the differential entropy's distance below its maximum."""
    classes, total = alpha.shape[1], alpha.sum(dim=1)
    each = ((alpha - prior) * alpha.digamma() - alpha.lgamma()).sum(dim=1)
    log_beta = classes * math.lgamma(prior) - math.lgamma(classes * prior)
    return each + total.lgamma() - (total - classes * prior) * total.digamma() + log_beta


def evidence_named(name: str) -> Callable[[Tensor], Tensor]:
    if name not in EVIDENCE:
        raise InputError(f"There is no evidence '{name}'. {did_you_mean(name, EVIDENCE)}")
    return EVIDENCE[name]


def _bounded_exp(logits: Tensor) -> Tensor:
    """The logit is held below a limit. The gradient passes the limit, so that the logit can come back."""
    return (logits - (logits - LOGIT_LIMIT).relu().detach()).exp()
