"""FEAL's losses and Hybrid-EDL's oversampler."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Sampler

from feal.errors import InputError
from feal.methods.feal import loss
from feal.methods.hybrid_edl.oversampling import balanced
from feal.query.precomputed import as_array
from feal.targets import Classification, Segmentation


def evidential_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    round: int = loss.ANNEALING_ROUNDS,
    class_counts: ArrayLike | Tensor | None = None,
    regulariser: float = Classification.regulariser,
    evidence: str = "exp",
) -> Tensor:
    """FEAL's classification loss. Its KL term rises over the first ten rounds, counted from 0.

    `class_counts` are those of the site's epoch. Without them the classes are taken to be level, as they are
    under `Oversampler`.
    """
    counts = torch.ones(logits.shape[1]) if class_counts is None else torch.as_tensor(class_counts)
    counts, logits = counts.to(logits.device, torch.float64), logits.double()
    return loss.classification(
        logits, loss.evidence_named(evidence)(logits), labels, counts / counts.sum(), round, regulariser
    )


def evidential_dice_loss(
    logits: Tensor,
    masks: Tensor,
    *,
    round: int = loss.ANNEALING_ROUNDS,
    regulariser: float = Segmentation.regulariser,
    evidence: str = "exp",
) -> Tensor:
    """FEAL's segmentation loss. A pixel whose value is no class index, such as 255, is left out."""
    return loss.segmentation(logits, loss.evidence_named(evidence)(logits), masks, round, regulariser)


class Oversampler(Sampler[int]):
    """For a DataLoader. Each epoch draws anew, until every class is as large as the largest.

    An epoch is at most `cap` times as long as the data.
    """

    def __init__(self, labels: ArrayLike | Tensor, *, cap: float = math.inf, seed: int = 0) -> None:
        self._labels, self._cap, self._rng = as_array(labels), cap, np.random.default_rng(seed)
        if self._labels.ndim != 1 or not len(self._labels) or cap < 1:
            raise InputError("Oversampler needs one label for each of some samples, and a cap of at least 1.")
        self._labels = np.unique(self._labels, return_inverse=True)[1]

    def __iter__(self) -> Iterator[int]:
        return map(int, balanced(self._labels, self._rng, self._cap))

    def __len__(self) -> int:
        return len(balanced(self._labels, np.random.default_rng(0), self._cap))
