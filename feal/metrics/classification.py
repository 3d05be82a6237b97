"""Accuracy, recall and calibration error."""

import numpy as np

from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics.metric import Metric

CONFIDENCE_BINS = 50
ECE_BINS = 10


def average_recall(hits: Array, samples: Array) -> float:
    """The mean recall of the classes that are present."""
    present = samples > 0
    return float((hits[present] / samples[present]).mean())


class Recall(Metric):
    """`recall` is (hits, samples) × classes."""

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        hit = targets[dirichlet.mean(outputs).argmax(axis=1) == targets]
        return {
            "recall": np.stack([np.bincount(rows, minlength=outputs.shape[1]) for rows in (hit, targets)])
        }

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        hits, samples = total["recall"]
        scores = {"accuracy": float(hits.sum() / samples.sum()), "uar": average_recall(hits, samples)}
        minorities = np.where(np.arange(len(samples)) == pooled["recall"][1].argmax(), 0, samples)
        return scores | ({"minority_recall": average_recall(hits, minorities)} if minorities.any() else {})


class CalibrationError(Metric):
    """`confidence` is (samples, Σ confidence, hits) × bins, which are closed on the right."""

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        p = dirichlet.mean(outputs)
        confidence, correct = p.max(axis=1), p.argmax(axis=1) == targets
        bins = np.searchsorted(np.arange(1, CONFIDENCE_BINS) / CONFIDENCE_BINS, confidence, side="left")
        sums = [np.bincount(bins, weights, CONFIDENCE_BINS) for weights in (None, confidence, correct)]
        return {"confidence": np.stack(sums)}

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        samples, confidence, correct = total["confidence"].reshape(3, ECE_BINS, -1).sum(axis=2)
        return {"ece": float(np.abs(correct - confidence).sum() / samples.sum())}
