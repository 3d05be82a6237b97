"""These metrics score multi-label data. α is (samples, 2, labels), and unknown entries are left out."""

from collections.abc import Sequence

import numpy as np

from feal.maths.arrays import Array, Arrays
from feal.metrics import plugins
from feal.metrics.classification import CalibrationError, average_recall, each_share
from feal.metrics.metric import Metric
from feal.schema import IGNORED


def confusions(alpha: Array, targets: Array) -> Array:
    """Count the decisions as (true, predicted, labels), with absent before present."""
    predicted = alpha.argmax(axis=1)
    return np.array(
        [[((targets == y) & (predicted == guess)).sum(axis=0) for guess in (0, 1)] for y in (0, 1)]
    )


class Decisions(Metric):
    """Accuracy counts each label of each sample. The other scores are means over the labels."""

    with_interval = "accuracy", "uar"

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        """Count (hits, samples) × labels, where the label is present and where it is absent."""
        counts = confusions(outputs, targets)
        hits, samples = counts.diagonal().T, counts.sum(axis=1)
        return {name: np.stack([hits[y], samples[y]]) for y, name in enumerate(("specificity", "recall"))}

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        hits, samples = np.stack([total["specificity"], total["recall"]], axis=1)
        predictions, both = hits[1] + samples[0] - hits[0], samples.all(axis=0)
        scores = {"accuracy": float(hits.sum() / samples.sum())} if samples.any() else {}
        if both.any():
            scores["uar"] = average_recall(hits[:, both], samples[:, both])
        if (samples[1] + predictions).any():
            scores["f1"] = average_recall(2 * hits[1], samples[1] + predictions)
        scores |= each_share("recall", self._labels, *total["recall"])
        return scores | each_share("specificity", self._labels, *total["specificity"])

    def shares(self, outputs: Array, targets: Array) -> Arrays:
        """UAR's shares are each label's specificity, and after those each label's recall."""
        truth, is_right = np.hstack([targets == 0, targets == 1]), outputs.argmax(axis=1) == targets
        by_outcome = np.stack([truth & np.tile(is_right, 2), truth], axis=1)
        return {"accuracy": by_outcome.sum(axis=2, keepdims=True), "uar": by_outcome}

    def averaged(self, name: str, counts: Array) -> Array:
        return np.tile(counts.reshape(2, -1).all(axis=0), 2) if name == "uar" else counts > 0


class CalibrationOfLabels(CalibrationError):
    """This metric gives ECE as if each label of each sample were a sample with two classes."""

    def judged(self, alpha: Array, targets: Array) -> tuple[Array, Array, Array]:
        known = targets != IGNORED
        confidence, correct, _ = super().judged(np.moveaxis(alpha, 1, 2)[known], targets[known])
        return confidence, correct, np.nonzero(known)[0]


class MeanOverLabels(Metric):
    """This metric averages a user's function over the labels that are both present and absent."""

    def __init__(self, name: str, function: plugins.OfLabels) -> None:
        self._key, self._of_one = f"own/{name}/confusion", plugins.FromConfusion(name, function)

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        return {self._key: confusions(outputs, targets)}

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        tables = [table for table in np.moveaxis(total[self._key], 2, 0) if table.any(axis=1).all()]
        each = [self._of_one.value({self._key: table}, pooled) for table in tables]
        return {name: float(np.mean([scores[name] for scores in each])) for name in (each[0] if each else ())}
