"""In classification, each sample has one class."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics import Metric, ScoreKind, plugins
from feal.metrics.classification import ByClass, CalibrationError, Recall, average_recall
from feal.metrics.ranking import Ranking
from feal.schema import TaskName
from feal.targets.target import Control, Target, indented

SMALLEST_FOR_CNN = 16


class Classification(Target):
    """A target is a class's index, and α is (samples, classes)."""

    stored_as: ClassVar[TaskName] = "classification"
    one_class = True
    control: ClassVar[Control] = "choice"
    loss, regulariser = "cross-entropy", 1e-2
    allowed: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "train.stop_on": ("none", "uar", "accuracy", "loss")
    }
    scores: ClassVar[tuple[ScoreKind, ...]] = (
        ScoreKind("uar", "UAR"),
        ScoreKind("accuracy", "Accuracy"),
        ScoreKind("minority_recall", "Minority recall"),
        ScoreKind("ece", "ECE", direction=-1),
        ScoreKind("auroc", "AUROC"),
        ScoreKind("average_precision", "AP"),
        ScoreKind("f1", "F1"),
        ScoreKind("recall", "Recall"),
        ScoreKind("specificity", "Specificity"),
    )
    headline = "uar"
    meaning = (
        "UAR is the mean recall of the classes in that test set. ECE is the gap between confidence and "
        "accuracy, so lower is better."
    )
    class_scores: ClassVar[tuple[str, ...]] = "recall", "specificity"

    @property
    def instructions(self) -> str:
        return f"The classes are:\n{indented(self.classes)}"

    @property
    def target_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def backbone(self) -> str:
        shape = self.schema.shape
        if len(shape) == 4 or (len(shape) == 3 and max(shape[1:]) >= SMALLEST_FOR_CNN):
            return "cnn"
        return "fcn" if len(shape) == 2 else "mlp"

    def class_counts(self, targets: Array) -> Array:
        return np.asarray(targets[:, None] == np.arange(len(self.classes)))

    def strata(self, targets: Array) -> Array:
        return targets

    def validation_tally(self, alpha: Array, targets: Array, metric: str) -> Arrays:
        if metric == "loss":
            merit = np.log(dirichlet.mean(alpha)[np.arange(len(alpha)), targets])
        else:
            merit = self.decide(alpha) == targets
        size = len(self.classes)
        return {"merit": np.bincount(targets, merit, size), "samples": np.bincount(targets, minlength=size)}

    def validation_score(self, total: Arrays, metric: str) -> float:
        if metric == "accuracy":
            return float(total["merit"].sum() / total["samples"].sum())
        return average_recall(total["merit"], total["samples"])

    def metrics(self) -> list[Metric]:
        return [Recall(self.decide), CalibrationError(), Ranking(), ByClass(self.classes, self.decide)]

    def metric_from(self, name: str, function: plugins.OfLabels) -> Metric:
        return plugins.FromConfusion(name, function, self.decide)
