"""The Dice loss, on which all heads build, and the options of cross-entropy. Classes are on axis 1."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from feal.config.fields import Section

EPSILON = 1e-5


class SoftmaxOptions(Section):
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each label that is spread over all classes."""


def one_hot(targets: Tensor, like: Tensor) -> Tensor:
    """A target that is no class, such as that of an ignored pixel, gives all zeros."""
    classes = torch.arange(like.shape[1], device=like.device).view(-1, *[1] * (like.ndim - 2))
    return (targets.unsqueeze(1) == classes).to(like.dtype)


def dice(probabilities: Tensor, truth: Tensor, variance: Tensor | float = 0.0) -> Tensor:
    """1 − Dice, averaged over all classes, with sums over the whole batch's pixels."""
    pixels = 0, *range(2, truth.ndim)
    common = (probabilities * truth).sum(dim=pixels)
    size = ((probabilities.square() + variance) * truth.sum(dim=1, keepdim=True) + truth).sum(dim=pixels)
    return 1 - ((2 * common + EPSILON) / (size + EPSILON)).mean()
