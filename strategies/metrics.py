"""Metrics to copy: `feal run --set 'metrics=["strategies/metrics.py:kappa"]'`."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import cohen_kappa_score


def kappa(y_true: NDArray[np.int64], y_pred: NDArray[np.int64]) -> float:
    """A function of the true and the predicted class indices is all that most metrics need."""
    return float(cohen_kappa_score(y_true.ravel(), y_pred.ravel()))


class Brier:
    """A metric of the probabilities says what a batch adds to the totals, and what the totals come to."""

    def tally(self, alpha: NDArray[np.float64], targets: NDArray[np.int64]) -> dict[str, float]:
        p = alpha / alpha.sum(axis=1, keepdims=True)
        return {"squared": np.square(p - np.eye(p.shape[1])[targets]).sum(), "samples": len(targets)}

    def value(self, total: dict[str, NDArray[np.float64]]) -> dict[str, float]:
        return {"brier": float(total["squared"] / total["samples"])}
