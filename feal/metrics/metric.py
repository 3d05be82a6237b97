"""What a metric is, and the running total of several."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from feal.maths.arrays import Array, Arrays, add_to, summed

POOLED_ONLY = "pooled"
"""The prefix of large tallies, which the server adds up and does not keep for each site."""


class Metric(ABC):
    @abstractmethod
    def tally(self, outputs: Array, targets: Array) -> Arrays:
        """What a batch of α and its targets adds to the totals. No shape depends on the batch's size."""

    @abstractmethod
    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        """The scores of one site's `total`, or of the federation's, which is `pooled`."""

    def intervals(self, total: Arrays) -> dict[str, tuple[float, float]]:
        """At 95%, for those of its scores that have one, as if the test samples were independent."""
        return {}


class CaseMetric(Metric):
    """Its `tally` takes the predicted and true masks of one case: an image, or a volume's slices."""

    def tally_case(self, predicted: Array, truth: Array, spacing: Array) -> Arrays:
        """`spacing` is the millimetres between a whole volume's voxels, or NaN."""
        return self.tally(predicted, truth)


class SetMetric(Metric):
    """Its `tally` takes a site's whole test set at once, so it is not for outputs by pixel."""


class Scorer:
    """Adds up metrics over a test set, whose volumes may span batches."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._total: Arrays = {}
        self._of_cases = [metric for metric in metrics if isinstance(metric, CaseMetric)]
        self._of_sets = [metric for metric in metrics if isinstance(metric, SetMetric)]
        self._of_batches = [metric for metric in metrics if not isinstance(metric, CaseMetric | SetMetric)]
        self._slices: list[tuple[Array, Array]] = []
        self._batches: list[tuple[Array, Array]] = []

    @property
    def total(self) -> Arrays:
        whole = self.whole()
        return summed([self._total, *(metric.tally(*whole) for metric in self._of_sets if whole)])

    def whole(self) -> tuple[Array, Array] | None:
        """All α and targets so far, where a metric needs them kept."""
        if not self._batches:
            return None
        alpha, targets = map(np.concatenate, zip(*self._batches, strict=True))
        return alpha, targets

    def add(self, alpha: Array, targets: Array, ends_case: Array, spacings: Array | None = None) -> None:
        for metric in self._of_batches:
            add_to(self._total, metric.tally(alpha, targets))
        if self._of_sets:
            self._batches.append((alpha, targets))
        if not self._of_cases:
            return
        for row, predicted in enumerate(alpha.argmax(axis=1)):
            self._slices.append((predicted, targets[row]))
            if ends_case[row]:
                self._close_case(np.ones(3) if spacings is None else spacings[row])

    def _close_case(self, spacing: Array) -> None:
        slices, self._slices = self._slices, []
        predicted, truth = slices[0] if len(slices) == 1 else map(np.stack, zip(*slices, strict=True))
        for metric in self._of_cases:
            add_to(self._total, metric.tally_case(predicted, truth, spacing))
