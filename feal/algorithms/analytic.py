"""The analytic head: exactly the pooled model, from three exchanges of sums and with no label held out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feal.algorithms.algorithm import Algorithm, Fitted, Previous, Stage
from feal.algorithms.omega import OmegaSearch, Outputs
from feal.algorithms.state import State
from feal.annotation.labels import SiteLabels
from feal.data import Samples
from feal.errors import FealError
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Asked, Layout, SiteView, Statistic, floats
from feal.maths import ridge
from feal.maths.arrays import Array, Arrays, part, prefixed
from feal.maths.ridge import Spectrum
from feal.models import Learner, Network


class Products(Request):
    """Asks for Σ w·xxᵀ and Σ w·xyᵀ, with a weight w for each class."""

    class_weights: list[float]


class LeaveOneOut(Request):
    """Asks for the summed leave-one-out error under each ridge. Arrays: the decomposed pooled sums."""

    class_weights: list[float]
    ridges: list[float]


class Confidence(Request):
    """Asks for the leave-one-out losses under each temperature. Arrays: the decomposed pooled sums."""

    class_weights: list[float]
    ridge: float


@dataclass(frozen=True)
class _Design:
    """A site's samples as rows of features, each ending in 1."""

    learner: Learner

    @property
    def width(self) -> int:
        return math.prod(self.learner.schema.shape) + 1

    @property
    def classes(self) -> int:
        return len(self.learner.schema.classes)

    def rows(self, samples: Samples) -> Array:
        return ridge.with_bias(samples.batch(np.arange(len(samples)), self.learner.schema).flatten(1).numpy())

    def left_out(self, labels: SiteLabels, spectrum: Spectrum, weights: Array, penalty: float) -> Array:
        x, y = self.rows(labels.training.samples), labels.training.targets
        return np.asarray(
            spectrum.left_out(x, y, weights, np.array([penalty]))[0] + spectrum.offsets(penalty)
        )


class _Products(_Design, Statistic[Products]):
    request = Products

    def layout(self, request: Products) -> Layout:
        return floats(gram=(self.width, self.width), cross=(self.width, self.classes))

    def at_site(self, site: SiteView, request: Products) -> Arrays:
        labelled = site.labels(request.cycle).training
        return ridge.moments(self.rows(labelled.samples), labelled.targets, np.array(request.class_weights))


class _SquaredErrors(_Design, Statistic[LeaveOneOut]):
    request = LeaveOneOut

    def layout(self, request: LeaveOneOut) -> Layout:
        return floats(squared=(len(request.ridges),))

    def at_site(self, site: SiteView, request: LeaveOneOut) -> Arrays:
        labelled, weights = site.labels(request.cycle).training, np.array(request.class_weights)
        x, y = self.rows(labelled.samples), labelled.targets
        outputs = Spectrum(**request.arrays).left_out(x, y, weights, np.array(request.ridges))
        return {"squared": ridge.squared_errors(outputs, y, weights)}


class _ConfidenceErrors(_Design, Statistic[Confidence]):
    request = Confidence

    def layout(self, request: Confidence) -> Layout:
        classes = self.classes
        return floats(brier=(classes, len(ridge.TEMPERATURES)), labelled=(classes,), pool=(classes,))

    def at_site(self, site: SiteView, request: Confidence) -> Arrays:
        labels, spectrum = site.labels(request.cycle), Spectrum(**request.arrays)
        weights, solution = np.array(request.class_weights), spectrum.solution(request.ridge)
        pool = np.empty((len(labels.unasked), self.classes))
        for rows in self.learner.blocks(len(pool)):
            pool[rows] = self.rows(labels.unasked.subset(rows)) @ solution
        pool += spectrum.offsets(request.ridge)
        left_out = self.left_out(labels, spectrum, weights, request.ridge)
        return ridge.confidence_errors(left_out, labels.training.targets, pool, weights > 0)


def leave_one_out(learner: Learner, site: SiteView, cycle: int, fit: Arrays) -> Outputs:
    """What ω is judged by: each label's prediction by the fit without it."""
    labels, weights = site.labels(cycle), fit["class_weights"]
    outputs = _Design(learner).left_out(
        labels, Spectrum(**part(fit, "spectrum")), weights, float(fit["ridge"])
    )
    return [(ridge.probabilities(outputs, float(fit["temperature"]), weights > 0), labels.training.targets)]


class Analytic(Algorithm):
    def __init__(self, learner: Learner, balanced: bool, omega: OmegaSearch | None) -> None:
        self._learner, self._balanced, self._omega = learner, balanced, omega
        self._sums = _Products(learner), _SquaredErrors(learner), _ConfidenceErrors(learner)

    @property
    def statistics(self) -> Sequence[Statistic[Any]]:
        return [*self._sums, *filter(None, [self._omega])]

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        record, step = state.record, f"the fit of cycle {state.record.cycle}"
        yield Stage("fitting", 0.5)
        sites = [site for site in federation.present if record.holdings[site].training]
        counts = np.sum([record.holdings[site].training_counts for site in sites], axis=0)
        weights = ridge.class_weights(counts) if self._balanced else (counts > 0).astype(float)

        def total(statistic: Statistic[Asked], request: Asked) -> Arrays:
            """A site that missed one request is left out of the later ones."""
            summed, sites[:] = federation.sum(statistic, request, sites, step)
            if not sites:
                raise FealError(f"No site answered in {step}. The same command resumes the run.")
            return summed

        with federation.phase("train"):
            spectrum, penalty, temperature = self._solve(total, record.cycle, weights)
        if self._omega:
            chosen = {
                "class_weights": weights,
                "ridge": np.array(penalty),
                "temperature": np.array(temperature),
            }
            fit = chosen | prefixed("spectrum", vars(spectrum))
            record.omega = self._omega.search(federation, fit, sites, counts, counts)
        state.weights = spectrum.head(penalty, temperature, known=counts > 0)

    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        """In every role, the same fit on this site's labels alone."""
        counts = self._learner.task.class_counts(site.labels(fitted.cycle).training.targets).sum(axis=0)
        spectrum, penalty, temperature = self._solve(
            lambda statistic, request: statistic.at_site(site, request),
            fitted.cycle,
            ridge.class_weights(counts),
        )
        return self._learner.copy(spectrum.head(penalty, temperature, known=counts > 0))

    def _solve(
        self, total: Callable[[Statistic[Any], Any], Arrays], cycle: int, weights: Array
    ) -> tuple[Spectrum, float, float]:
        """The decomposed sums, with the ridge and the temperature that leave-one-out chooses."""
        products, squared, confidence = self._sums
        common: dict[str, Any] = {"cycle": cycle, "class_weights": weights.tolist()}
        spectrum = Spectrum.of(**total(products, Products(**common)))
        common["arrays"], ridges = vars(spectrum), (ridge.RIDGES * products.width).tolist()
        penalty = ridges[total(squared, LeaveOneOut(**common, ridges=ridges))["squared"].argmin()]
        return (
            spectrum,
            penalty,
            ridge.best_temperature(total(confidence, Confidence(**common, ridge=penalty))),
        )
