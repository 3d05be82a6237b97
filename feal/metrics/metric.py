"""A `Metric` tallies predictions, and a `Scorer` keeps the running total of several metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from feal.errors import InputError, did_you_mean
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays, add_to, part, prefixed, summed
from feal.metrics import intervals

POOLED_ONLY = "pooled"
"""The prefix of large tallies, which the server adds up and does not keep for each site."""
BY_PATIENT = f"{POOLED_ONLY}/groups"

Decide = Callable[[Array], Array]
"""A rule that turns α into predicted classes."""


def likeliest(alpha: Array) -> Array:
    return np.asarray(dirichlet.mean(alpha).argmax(axis=1))


@dataclass(frozen=True)
class ScoreKind:
    """A kind of score has a stored name, a title, a scale, and a direction in which it gets better."""

    name: str
    title: str
    direction: int = 1
    """1 where higher is better, and -1 where lower is."""
    style: str = ".3f"
    limits: tuple[float, float] = (0, 1)

    def require_among(self, scored: Collection[str]) -> None:
        if scored and self.name not in scored:
            raise InputError(
                f"--metric '{self.name}' is not among the scores. {did_you_mean(self.name, scored)}"
            )


class Metric(ABC):
    """A metric gives one or more scores from tallies that add up across batches and sites."""

    with_interval: tuple[str, ...] = ()
    """The names of its scores that are means of `shares`."""

    @abstractmethod
    def tally(self, outputs: Array, targets: Array) -> Arrays:
        """Give what a batch of α and targets adds to the totals. No shape depends on the batch's size."""

    @abstractmethod
    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        """Compute the scores of one site's `total`, or of the federation's, which is `pooled`."""

    def shares(self, outputs: Array, targets: Array) -> Arrays:
        """Give samples × (hits, counts) × shares for each score with an interval, which is their mean."""
        return {}

    def averaged(self, name: str, counts: Array) -> Array:
        """Mark which shares a score is the mean of, given their summed counts."""
        return counts > 0

    def intervals(self, pooled: Arrays) -> dict[str, tuple[float, float]]:
        """Compute the 95% intervals from a `Scorer`'s total."""
        sums = {name: part(pooled, f"{BY_PATIENT}/{name}") for name in self.with_interval}
        used = {name: self.averaged(name, total["sums"][1]) for name, total in sums.items()}
        return {name: intervals.of_mean(sums[name], used[name]) for name in sums if used[name].any()}


class CaseMetric(Metric):
    """A case metric takes the predicted and true masks of one image or volume at a time."""

    def tally_case(self, predicted: Array, truth: Array, spacing: Array) -> Arrays:
        """`spacing` is the millimetres between their voxels along each axis, or NaN."""
        return self.tally(predicted, truth)


class SetMetric(Metric):
    """A set metric takes a site's whole test set at once, so it is not for outputs by pixel."""


class Scorer:
    """A scorer adds up metrics over a test set, whose volumes may span batches."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._total: Arrays = {}
        self._of_cases = [metric for metric in metrics if isinstance(metric, CaseMetric)]
        self._of_sets = [metric for metric in metrics if isinstance(metric, SetMetric)]
        self._of_batches = [metric for metric in metrics if not isinstance(metric, CaseMetric | SetMetric)]
        self._slices: list[tuple[Array, Array]] = []
        self._batches: list[tuple[Array, Array]] = []
        self._shares: dict[str, list[tuple[Array, Array]]] = {}
        self._added = 0

    @property
    def total(self) -> Arrays:
        total = summed([self._total])
        if whole := self.whole():
            total |= {name: sums for metric in self._of_sets for name, sums in metric.tally(*whole).items()}
        for name, batches in self._shares.items():
            shares, patients = map(np.concatenate, zip(*batches, strict=True))
            total |= prefixed(f"{BY_PATIENT}/{name}", intervals.tally(shares, patients))
        return total

    def whole(self) -> tuple[Array, Array] | None:
        """Give all α and targets so far, if a metric needs them kept."""
        if not self._batches:
            return None
        alpha, targets = map(np.concatenate, zip(*self._batches, strict=True))
        return alpha, targets

    def add(self, alpha: Array, targets: Array, ends_case: Array, patients: Array | None = None) -> None:
        """`patients` is equal for the samples of one patient. Without it, each sample is a patient."""
        patients = self._added + np.arange(len(alpha)) if patients is None else patients
        self._added += len(alpha)
        self.add_outputs(alpha, targets, patients)
        for row, predicted in enumerate(alpha.argmax(axis=1) if self._of_cases else ()):
            self.add_mask(predicted, targets[row], ends_case[row], np.ones(3), patients[row])

    def add_outputs(self, alpha: Array, targets: Array, patients: Array) -> None:
        """Add a batch to the metrics that take α."""
        for metric in self._of_batches:
            add_to(self._total, metric.tally(alpha, targets))
            self._keep(metric.shares(alpha, targets), patients)
        if self._of_sets:
            self._batches.append((alpha, targets))

    def add_mask(self, predicted: Array, truth: Array, ends_case: bool, spacing: Array, patient: int) -> None:
        """Add one sample to the metrics that take masks. A scan's slices are scored together at its end."""
        self._slices.append((predicted, truth))
        if not ends_case:
            return
        slices, self._slices = self._slices, []
        predicted, truth = slices[0] if len(slices) == 1 else map(np.stack, zip(*slices, strict=True))
        for metric in self._of_cases:
            add_to(self._total, metric.tally_case(predicted, truth, spacing[-truth.ndim :]))
            self._keep(metric.shares(predicted, truth), np.array([patient]))

    def _keep(self, shares: Arrays, patients: Array) -> None:
        for name, batch in shares.items():
            self._shares.setdefault(name, []).append((batch, patients))
