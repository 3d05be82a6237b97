"""These metrics give accuracy, recall, F1, specificity and calibration error."""

from collections.abc import Sequence

import numpy as np

from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics.metric import POOLED_ONLY, Decide, Metric, likeliest

CONFIDENCE_BINS = 50
ECE_BINS = 10
CONFUSION, MOST_CONFUSED = f"{POOLED_ONLY}/confusion", 64
"""With more classes than this there is no confusion matrix."""


def average_recall(hits: Array, samples: Array) -> float:
    """Give the mean recall of the classes that are present."""
    present = samples > 0
    return float((hits[present] / samples[present]).mean())


def each_share(kind: str, classes: Sequence[str], hits: Array, samples: Array) -> dict[str, float]:
    """Give the score KIND_CLASS of each class that has samples."""
    return {f"{kind}_{name}": float(h / n) for name, h, n in zip(classes, hits, samples, strict=True) if n}


def confidence_bins(confidence: Array, bins: int) -> Array:
    """Give each confidence's place among equal bins that are closed on the right."""
    return np.searchsorted(np.arange(1, bins) / bins, confidence, side="left")


class Recall(Metric):
    """This metric gives accuracy, UAR and minority recall. Its tally is (hits, samples) × classes."""

    with_interval = "accuracy", "uar"

    def __init__(self, decide: Decide = likeliest) -> None:
        self._decide = decide

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        counted = targets[self._decide(outputs) == targets], targets
        return {"recall": np.stack([np.bincount(rows, minlength=outputs.shape[1]) for rows in counted])}

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        hits, samples = total["recall"]
        scores = {"accuracy": float(hits.sum() / samples.sum()), "uar": average_recall(hits, samples)}
        minorities = np.where(np.arange(len(samples)) == pooled["recall"][1].argmax(), 0, samples)
        return scores | ({"minority_recall": average_recall(hits, minorities)} if minorities.any() else {})

    def shares(self, outputs: Array, targets: Array) -> Arrays:
        truth = targets[:, None] == np.arange(outputs.shape[1])
        is_right = self._decide(outputs) == targets
        by_class = np.stack([truth & is_right[:, None], truth], axis=1)
        return {"accuracy": by_class.sum(axis=2, keepdims=True), "uar": by_class}


class ByClass(Metric):
    """This metric scores each class against the rest, from (hits, samples, predictions) × classes."""

    def __init__(self, classes: Sequence[str], decide: Decide = likeliest) -> None:
        self._classes, self._decide = classes, decide

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        predicted, size = self._decide(outputs), len(self._classes)
        counted = targets[predicted == targets], targets, predicted
        tally = {"outcomes": np.stack([np.bincount(rows, minlength=size) for rows in counted])}
        if size <= MOST_CONFUSED:
            tally[CONFUSION] = np.bincount(targets * size + predicted, minlength=size**2).reshape(size, size)
        return tally

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        """F1 is the mean over the classes that are present or predicted, as in scikit-learn."""
        hits, samples, predictions = total["outcomes"]
        others = samples.sum() - samples
        scores = {"f1": average_recall(2 * hits, samples + predictions)}
        scores |= each_share("recall", self._classes, hits, samples)
        return scores | each_share("specificity", self._classes, others - predictions + hits, others)


class CalibrationError(Metric):
    """This metric gives ECE, from (samples, Σ confidence, hits) × bins that are closed on the right."""

    def judged(self, alpha: Array, targets: Array) -> tuple[Array, Array, Array]:
        """Give each decision's confidence, whether it is right, and its sample's row."""
        p = dirichlet.mean(alpha)
        return p.max(axis=1), p.argmax(axis=1) == targets, np.arange(len(p))

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        confidence, correct, _ = self.judged(outputs, targets)
        bins = confidence_bins(confidence, CONFIDENCE_BINS)
        sums = [np.bincount(bins, weights, CONFIDENCE_BINS) for weights in (None, confidence, correct)]
        return {"confidence": np.stack(sums)}

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        samples, confidence, correct = total["confidence"].reshape(3, ECE_BINS, -1).sum(axis=2)
        return {"ece": float(np.abs(correct - confidence).sum() / samples.sum())}
