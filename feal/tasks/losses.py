"""Training losses. Logits and α are (batch, K) with labels (batch,), or (batch, K, H, W) with masks."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

ANNEALING_ROUNDS = 10
EPSILON = 1e-5
FOCAL_POWER = 2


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
    kl_weight = weight * min(1, round_ / ANNEALING_ROUNDS)
    loss: Tensor = _Evidential.apply(logits, alpha, labels[:, None], shares, kl_weight, weight)
    return loss


class _Evidential(torch.autograd.Function):
    """The loss with its gradient in closed form. Through autograd it costs more than a small network does."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, alpha: Tensor, y: Tensor, shares: Tensor, kl_weight: float, weight: float
    ) -> Tensor:
        (batch, classes), wrong = alpha.shape, alpha.scatter(1, y, 1.0)
        total, wrong_total = alpha.sum(dim=1, keepdim=True), wrong.sum(dim=1, keepdim=True)
        rarity, pull = 2 - shares[y], weight * classes / total
        # Columns: α̃, S̃, S and α_y. The loss is Σ factor·ψ over them all, less the KL's lnΓ over α̃ and S̃.
        points = torch.cat([wrong, wrong_total, total, alpha.gather(1, y)], dim=1)
        factors = torch.cat(
            [kl_weight * (wrong - 1), kl_weight * (classes - wrong_total), rarity, -rarity], dim=1
        )
        slopes = factors * points.polygamma(1)
        of_wrong, of_wrong_total, of_total, of_true = slopes.split([classes, 1, 1, 1], dim=1)
        ctx.gradients = (
            torch.zeros_like(logits).scatter_(1, y, -pull),
            (of_wrong + of_wrong_total).scatter_(1, y, of_true).add_(of_total),
        )
        log_beta = wrong.lgamma().sum() - wrong_total.lgamma().sum() + batch * math.lgamma(classes)
        return (
            (factors * points.digamma()).sum() - kl_weight * log_beta - (pull * logits.gather(1, y)).sum()
        ) / batch

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        of_logits, of_alpha = ctx.gradients
        scale = upstream / len(of_alpha)
        return scale * of_logits, scale * of_alpha, None, None, None, None


def posterior(alpha: Tensor, labels: Tensor, weight: float) -> Tensor:
    """The Posterior Network's loss, ψ(S) − ψ(α_y) − λ·H(Dir(α)), up to a constant."""
    return (expected_cross_entropy(alpha, labels) + weight * divergence_from_uniform(alpha)).mean()


def focal(logits: Tensor, labels: Tensor) -> Tensor:
    surprise = functional.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-surprise).exp()) ** FOCAL_POWER * surprise).mean()


def dice(probabilities: Tensor, truth: Tensor, variance: Tensor | float = 0.0) -> Tensor:
    """1 − Dice, averaged over all classes, with sums over the whole batch's pixels."""
    common = (probabilities * truth).sum(dim=(0, 2, 3))
    size = ((probabilities.square() + variance) * truth.sum(dim=1, keepdim=True) + truth).sum(dim=(0, 2, 3))
    return 1 - ((2 * common + EPSILON) / (size + EPSILON)).mean()


def evidential_dice(logits: Tensor, alpha: Tensor, masks: Tensor, round_: int, weight: float) -> Tensor:
    """FEAL's segmentation loss."""
    truth, total = one_hot(masks, alpha), alpha.sum(dim=1, keepdim=True)
    p = alpha / total
    return dice(p, truth, p * (1 - p) / (total + 1)) + weight * evidence_penalty(logits, alpha, truth, round_)
