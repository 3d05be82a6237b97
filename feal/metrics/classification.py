"""Accuracy, recall and calibration error."""

import numpy as np

from feal.maths.arrays import Array, Arrays

CONFIDENCE_BINS = 50
ECE_BINS = 10


def tally(probabilities: Array, labels: Array) -> Arrays:
    """`recall` is (hits, samples) × classes; `confidence` is (samples, Σ confidence, hits) × bins."""
    classes = probabilities.shape[1]
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    upper_edges = np.arange(1, CONFIDENCE_BINS) / CONFIDENCE_BINS
    bins = np.searchsorted(upper_edges, confidence, side="left")
    return {
        "recall": np.stack([np.bincount(rows, minlength=classes) for rows in (labels[correct], labels)]),
        "confidence": np.stack([np.bincount(bins, w, CONFIDENCE_BINS) for w in (None, confidence, correct)]),
    }


def average_recall(hits: Array, samples: Array) -> Array:
    """The mean recall of the classes that are present; `hits` may have leading axes."""
    present = samples > 0
    return np.asarray((hits[..., present] / samples[present]).mean(axis=-1))


def scores(tally: Arrays, majority: int) -> dict[str, float]:
    hits, samples = tally["recall"]
    _, confidence, correct = tally["confidence"].reshape(3, ECE_BINS, -1).sum(axis=2)
    result = {"accuracy": hits.sum() / samples.sum(), "uar": average_recall(hits, samples)}
    minorities = np.where(np.arange(len(samples)) == majority, 0, samples)
    if minorities.any():
        result["minority_recall"] = average_recall(hits, minorities)
    result["ece"] = np.abs(correct - confidence).sum() / samples.sum()
    return {name: float(value) for name, value in result.items()}
