"""These classes make a metric of each of the three forms that a user's plug-in can take."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feal.maths.arrays import Array, Arrays, part, prefixed
from feal.metrics.metric import CaseMetric, Decide, Metric, likeliest
from feal.schema import IGNORED

OfLabels = Callable[[Array, Array], Any]
"""A function `(y_true, y_pred)`, as in scikit-learn."""


def _named(name: str, value: Any) -> dict[str, float]:
    values = value if isinstance(value, Mapping) else {name: value}
    return {str(key): float(number) for key, number in values.items()}


class Tallied(Metric):
    """This metric wraps an object with `tally(alpha, targets)` and `value(total)`."""

    def __init__(self, name: str, metric: Any) -> None:
        self._name, self._metric = name, metric

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        tally = self._metric.tally(outputs.copy(), targets.copy())
        if not isinstance(tally, Mapping):
            raise TypeError(f"tally should return a dict of arrays, not a {type(tally).__name__}")
        return prefixed(f"own/{self._name}", {key: np.asarray(v, np.float64) for key, v in tally.items()})

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        sums = {key: array.copy() for key, array in part(total, f"own/{self._name}").items()}
        return _named(self._name, self._metric.value(sums))


class FromConfusion(Metric):
    """This metric gives a function the labels rebuilt from the summed confusion matrix, so none is sent."""

    def __init__(self, name: str, function: OfLabels, decide: Decide = likeliest) -> None:
        self._name, self._function, self._decide = name, function, decide

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        classes = outputs.shape[1]
        cells = np.bincount(targets * classes + self._decide(outputs), minlength=classes**2)
        return {f"own/{self._name}/confusion": cells.reshape(classes, classes)}

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        confusion = total[f"own/{self._name}/confusion"]
        cells = np.repeat(np.arange(confusion.size), confusion.ravel())
        return _named(self._name, self._function(*np.divmod(cells, len(confusion))))


class MeanOverCases(CaseMetric):
    """This metric gives a function each case's masks at its site, and averages what is not NaN.

    Ignored pixels are background in both masks.
    """

    def __init__(self, name: str, function: OfLabels) -> None:
        self._name, self._function = name, function

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        known = targets != IGNORED
        value = float(self._function(targets * known, outputs * known))
        return {f"own/{self._name}/sum": np.array([value, 1]) if np.isfinite(value) else np.zeros(2)}

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        summed, cases = total[f"own/{self._name}/sum"]
        return {self._name: float(summed / cases)} if cases else {}
