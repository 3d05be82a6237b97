"""One label for each sample."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.maths.calibration import Candidates
from feal.metrics import Metric
from feal.metrics import plugins
from feal.metrics.classification import ByClass, CalibrationError, Recall, average_recall
from feal.metrics.ranking import Ranking
from feal.targets import losses
from feal.targets.losses import Evidence
from feal.targets.target import Target

SMALLEST_FOR_CNN = 16


class Classification(Target):
    headline, headline_title = "uar", "UAR"
    per_pixel = False
    regulariser = 1e-2
    choices: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "train.stop_on": ("none", "uar", "accuracy", "loss")
    }

    @property
    def target_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def backbone(self) -> str:
        shape = self.schema.shape
        if len(shape) == 4 or (len(shape) == 3 and max(shape[1:]) >= SMALLEST_FOR_CNN):
            return "cnn"
        return "fcn" if len(shape) == 2 else "mlp"

    def head_inputs(self, features: Tensor) -> Tensor:
        return features.flatten(2).mean(dim=2) if features.ndim > 2 else features

    def vectors(self, features: Tensor) -> Tensor:
        return features

    def class_counts(self, targets: Array) -> Array:
        return np.asarray(targets[:, None] == np.arange(len(self.classes)))

    def strata(self, targets: Array) -> Array:
        return targets

    def evidential_loss(
        self, logits: Tensor, evidence: Evidence, targets: Tensor, shares: Tensor, round_: int, weight: float
    ) -> Tensor:
        return losses.quick_evidential(logits, evidence, targets, shares, round_, weight)

    def softmax_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets)

    def omega_tally(self, alpha: Array, targets: Array, candidates: Candidates, sizes: Array) -> Arrays:
        worth = 1 / (np.count_nonzero(sizes) * np.maximum(sizes[targets], 1))
        return {"uar": candidates.hits(alpha, targets, worth)}

    def omega_scores(self, total: Arrays) -> Array:
        return total["uar"]

    def validation_tally(self, alpha: Array, targets: Array, metric: str) -> Arrays:
        if metric == "loss":
            merit = np.log(dirichlet.mean(alpha)[np.arange(len(alpha)), targets])
        else:
            merit = alpha.argmax(axis=1) == targets
        size = len(self.classes)
        return {"merit": np.bincount(targets, merit, size), "samples": np.bincount(targets, minlength=size)}

    def validation_score(self, total: Arrays, metric: str) -> float:
        if metric == "accuracy":
            return float(total["merit"].sum() / total["samples"].sum())
        return average_recall(total["merit"], total["samples"])

    def metrics(self) -> list[Metric]:
        return [Recall(), CalibrationError(), Ranking(), ByClass(self.classes)]

    def metric_from(self, name: str, function: plugins.OfLabels) -> Metric:
        return plugins.FromConfusion(name, function)
