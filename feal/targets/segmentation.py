"""One label for each pixel. Class 0 is the background."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from feal.maths import calibration
from feal.maths.arrays import Array, Arrays
from feal.maths.calibration import Candidates
from feal.metrics import Metric
from feal.metrics import plugins
from feal.metrics.segmentation import Dice, Hausdorff, dice, overlaps
from feal.targets import losses
from feal.targets.losses import Evidence
from feal.targets.target import Target

POOLED_GRID = 4
PENALISED_SIDE = 40


class Segmentation(Target):
    headline, headline_title = "dice", "Dice"
    per_pixel = True
    regulariser = 1e-3
    shown = 50
    choices: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "query.noise": (0,),
        "model.head": ("edl", "softmax"),
        "model.baseline": ("none",),
        "model.views": ("none",),
        "train.loss": ("auto",),
        "train.stop_on": ("none", "dice"),
    }

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.input_shape[1:]

    @property
    def backbone(self) -> str:
        return "unet"

    def head_inputs(self, features: Tensor) -> Tensor:
        return features

    def vectors(self, features: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(features, POOLED_GRID).flatten(1)

    def class_counts(self, targets: Array) -> Array:
        size = len(self.classes)
        counts = [np.bincount(mask.ravel(), minlength=size)[:size] for mask in targets]
        return np.array(counts, dtype=np.int64).reshape(len(targets), size)

    def strata(self, targets: Array) -> Array:
        """An image stands for the class in it that the fewest images show; an empty one for background."""
        present = self.class_counts(targets) > 0
        rarity = np.where(present, present.sum(axis=0), np.inf)
        rarity[:, 0] = len(targets) + 1
        return np.asarray(rarity.argmin(axis=1))

    def evidential_loss(
        self, logits: Tensor, evidence: Evidence, targets: Tensor, shares: Tensor, round_: int, weight: float
    ) -> Tensor:
        logits = logits.contiguous()
        return losses.evidential_dice(logits, evidence(logits), targets, round_, weight, self._penalty_step)

    @property
    def _penalty_step(self) -> int:
        """At every pixel, the penalty's lnΓ and ψ would cost more than a frozen encoder's decoder does."""
        return max(min(self.target_shape) // PENALISED_SIDE, 1) if self.schema.encoded else 1

    def softmax_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        p = logits.contiguous().softmax(dim=1)
        return losses.dice(p, losses.one_hot(targets, p))

    def omega_tally(self, alpha: Array, targets: Array, candidates: Candidates, sizes: Array) -> Arrays:
        predictions = (calibration.apply(alpha, omega, False).argmax(axis=1) for omega in candidates.listed())
        return {"overlap": np.array([overlaps(p, targets, len(self.classes)) for p in predictions])}

    def omega_scores(self, total: Arrays) -> Array:
        overlap = total["overlap"]
        present, foreground = overlap[0, 2, 1:] > 0, dice(overlap)[:, 1:]
        return np.asarray((foreground[:, present] if present.any() else foreground).mean(axis=1))

    def validation_tally(self, alpha: Array, targets: Array, metric: str) -> Arrays:
        return {"overlap": overlaps(alpha.argmax(axis=1), targets, len(self.classes))[None]}

    def validation_score(self, total: Arrays, metric: str) -> float:
        return float(self.omega_scores(total)[0])

    def metrics(self) -> list[Metric]:
        return [Dice(self.classes), Hausdorff(self.classes)]

    def metric_from(self, name: str, function: plugins.OfLabels) -> Metric:
        return plugins.MeanOverCases(name, function)
