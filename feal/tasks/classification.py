"""One label for each sample."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor
from torch.nn import functional

from feal import metrics
from feal.errors import InputError
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics import classification
from feal.models.heads import Head
from feal.tasks import losses
from feal.tasks.task import Task


class Classification(Task):
    headline = "uar"
    per_pixel = False

    def check(self) -> None:
        if self.experiment.train.stop_on == "dice":
            raise InputError('train.stop_on = "dice" is for segmentation. Use "uar", "accuracy" or "loss".')

    def strata(self, counts: Array) -> Array:
        return np.asarray(counts.argmax(axis=1))

    def loss(self, head: Head, logits: Tensor, targets: Tensor, shares: Tensor, round_: int) -> Tensor:
        if self.experiment.train.loss == "focal":
            return losses.focal(logits, targets)
        if self.experiment.model.head == "softmax":
            return functional.cross_entropy(logits, targets)
        logits = logits.double()  # lnΓ and ψ of a large α cancel badly in float32.
        if self.experiment.model.head == "postnet":
            return losses.posterior(head.alpha(logits), targets, self._regulariser(1e-5))
        return losses.evidential(logits, head.alpha(logits), targets, shares, round_, self._regulariser(1e-2))

    def validation_counts(self, alpha: Array, targets: Array, candidates: Array) -> Arrays:
        size = len(self.classes)
        hits = [
            np.bincount(targets[(alpha * w).argmax(axis=1) == targets], minlength=size) for w in candidates
        ]
        surprise = -np.log(dirichlet.mean(alpha)[np.arange(len(alpha)), targets])
        counts = {"hits": np.array(hits), "samples": np.bincount(targets, minlength=size)}
        if self.experiment.train.stop_on == "loss":
            counts["loss"] = np.bincount(targets, surprise, size)[None]
        return counts

    def validation_score(self, counts: Arrays, metric: str) -> Array:
        if metric == "accuracy":
            return np.asarray(counts["hits"].sum(axis=1) / counts["samples"].sum())
        per_class = -counts["loss"] if metric == "loss" else counts["hits"]
        return classification.average_recall(per_class, counts["samples"])

    def tally(self, batches: Iterable[tuple[Array, Array]], volumes: Array | None) -> Arrays:
        return metrics.total(classification.tally(dirichlet.mean(alpha), labels) for alpha, labels in batches)

    def scores(self, tally: Arrays, training_counts: Array) -> dict[str, float]:
        return classification.scores(tally, majority=int(training_counts.argmax()))
