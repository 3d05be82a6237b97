"""One label for each pixel. Class 0 is the background."""

from collections.abc import Iterable, Iterator
from itertools import count, groupby

import numpy as np
from torch import Tensor

from feal import metrics
from feal.errors import InputError
from feal.maths.arrays import Array, Arrays
from feal.metrics import segmentation
from feal.models.heads import Head
from feal.tasks import losses
from feal.tasks.task import Task

_ALLOWED: dict[str, tuple[object, ...]] = {
    "model.head": ("edl", "softmax"),
    "model.baseline": ("none",),
    "model.frozen": (False,),
    "train.loss": ("auto",),
    "train.stop_on": ("none", "dice"),
}


class Segmentation(Task):
    headline = "dice"
    per_pixel = True

    def check(self) -> None:
        for key, allowed in _ALLOWED.items():
            table, name = key.split(".")
            if getattr(getattr(self.experiment, table), name) not in allowed:
                choices = " or ".join(str(value).lower() for value in allowed)
                raise InputError(f"This data is for segmentation, where {key} must be {choices}.")

    def strata(self, counts: Array) -> Array:
        """An image stands for the class in it that the fewest images show; an empty one for background."""
        present = counts > 0
        rarity = np.where(present, present.sum(axis=0), np.inf)
        rarity[:, 0] = len(counts) + 1
        return np.asarray(rarity.argmin(axis=1))

    def loss(self, head: Head, logits: Tensor, targets: Tensor, shares: Tensor, round_: int) -> Tensor:
        logits = logits.contiguous()
        alpha = head.alpha(logits)
        if self.experiment.model.head == "softmax":
            return losses.dice(alpha, losses.one_hot(targets, alpha))
        return losses.evidential_dice(logits, alpha, targets, round_, self._regulariser(1e-3))

    def validation_counts(self, alpha: Array, targets: Array, candidates: Array) -> Arrays:
        predictions = ((alpha * omega[:, None, None]).argmax(axis=1) for omega in candidates)
        return {
            "overlap": np.array([segmentation.overlaps(p, targets, len(self.classes)) for p in predictions])
        }

    def validation_score(self, counts: Arrays, metric: str) -> Array:
        overlap = counts["overlap"]
        present = overlap[0, 2, 1:] > 0
        dice = segmentation.dice(overlap)[:, 1:]
        return np.asarray((dice[:, present] if present.any() else dice).mean(axis=1))

    def tally(self, batches: Iterable[tuple[Array, Array]], volumes: Array | None) -> Arrays:
        return metrics.total(
            segmentation.tally(predicted, truth, len(self.classes))
            for predicted, truth in _cases(batches, volumes)
        )

    def scores(self, tally: Arrays, training_counts: Array) -> dict[str, float]:
        return segmentation.scores(tally, self.classes)


def _cases(batches: Iterable[tuple[Array, Array]], volumes: Array | None) -> Iterator[tuple[Array, Array]]:
    """Predicted and true masks, an image or a volume at a time. A volume's slices come one after another."""
    slices = (pair for alpha, masks in batches for pair in zip(alpha.argmax(axis=1), masks, strict=True))
    owners: Iterable[int] = count() if volumes is None else volumes
    for _, members in groupby(zip(owners, slices, strict=False), key=lambda member: member[0]):
        predicted, truth = map(np.stack, zip(*(pair for _, pair in members), strict=True))
        yield (predicted[0], truth[0]) if len(truth) == 1 else (predicted, truth)
