"""`model.self_training` under the analytic head: the pool's surest predictions join the sums.

Each site first tries it alone, and sends only how its real labels fare. Nothing of the pool's features
leaves unless the server then goes on. The head keeps the evidence of the real labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import linalg

from feal.data import Samples
from feal.errors import FealError
from feal.federation import fixed_point
from feal.federation.statistic import Layout, SiteView, Statistic, floats
from feal.maths.arrays import Array, Arrays
from feal.methods import pseudo_labels
from feal.methods.analytic import passes, ridge
from feal.methods.analytic.ridge import Regression
from feal.methods.analytic.sums import Design, Problem, RidgeSums, Solved, Total, has_labels
from feal.methods.pseudo_labels import NONE, SHARES, Clusters
from feal.storage import store
from feal.storage.records import CycleRecord, Decision

MOST_SAMPLES = 1000
"""A site self-trains on at most so many of its pool, since the cost grows with their cube."""
WEIGHT = 3
"""A class's pseudo-labels together weigh up to so many times its real labels."""


class TrySelfTraining(Problem):
    """It asks how the site's labels fare without and with self-training. Arrays: a `Solved`."""


class CountPseudoLabels(Problem):
    """It asks for the pseudo-labels of each class, and for the trial's losses under each temperature."""


class PseudoProducts(Problem):
    """It asks for Σ w·xxᵀ and Σ w·xyᵀ over labels and pseudo-labels."""

    pseudo_weights: list[float]


class AdoptSelfTrained(PseudoProducts):
    """The site completes its personal head and keeps it. Arrays: a `Student`."""


class Student(NamedTuple):
    """The solution of a regression with pseudo-labels."""

    solution: Array
    offsets: Array
    temperature: Array

    def weight(self, problem: Problem) -> Arrays:
        known = np.array(problem.class_weights) > 0
        weight = ridge.sharpened(self.solution, self.offsets, float(self.temperature), known)
        return {"head.weight": weight.astype(np.float32)}


class Weighting(NamedTuple):
    """How a cycle's pseudo-labels are to be used. The arrays have one entry for each class."""

    factors: Array
    """On the weights of the real labels."""
    pseudo_weights: Array
    mass: Array
    """What the labels and pseudo-labels of a class weigh together."""
    temperature: float

    @classmethod
    def of(cls, weights: Array, labels: Array, pseudo: Array, temperature: float) -> "Weighting":
        """No pseudo-label outweighs a real label, and the classes keep their shares of the whole weight."""
        each = np.minimum(1, WEIGHT * labels / np.maximum(pseudo, 1))
        grown = 1 + each * pseudo / np.maximum(labels, 1)
        growth = grown[labels > 0].mean()
        return cls(growth / grown, growth / grown * each * weights, growth * labels * weights, temperature)

    def asking(self, problem: Problem) -> PseudoProducts:
        weighed = problem.model_copy(
            update={"class_weights": (self.factors * problem.class_weights).tolist()}
        )
        return weighed.asking(PseudoProducts, pseudo_weights=self.pseudo_weights.tolist())


def tried(site: SiteView, cycle: int) -> Arrays:
    """What the site kept of this cycle's trial: a `passes.Trial`, and the `rows` of `summed_pool` in it."""
    if site.files.pseudo_labels.exists():
        arrays, header = store.read_arrays(site.files.pseudo_labels)
        if header["cycle"] == cycle:
            return arrays
    raise FealError(f"it has lost its pseudo-labels of cycle {cycle}, which a new fit will choose again")


def _pseudo_labelled(site: SiteView, cycle: int, summed: bool = True) -> tuple[Samples, Array]:
    """The samples that have a pseudo-label, and those labels. Not all of them may be `summed`."""
    trial = tried(site, cycle)
    samples = site.summed_pool(cycle).subset(trial["rows"])
    if summed and site.policy.min_labels > 1:
        labels = Clusters(site).agreed(cycle, samples, trial["pool"].argmax(axis=1))
    else:
        labels = pseudo_labels.surest(trial["pool"], SHARES[-1])
    return samples.subset(np.flatnonzero(labels != NONE)), labels[labels != NONE]


def _regression(design: Design, site: SiteView, request: PseudoProducts, summed: bool = True) -> Regression:
    real, (samples, labels) = design.regression(site, request), _pseudo_labelled(site, request.cycle, summed)
    return real.joined(design.rows(samples, request.view), labels, np.array(request.pseudo_weights)[labels])


@dataclass(frozen=True)
class _Trial(Statistic[TrySelfTraining]):
    design: Design
    request = TrySelfTraining
    needs_company = True
    says = "how many labels are predicted rightly from the others, without and with self-training"

    def layout(self, request: TrySelfTraining) -> Layout:
        return floats(right=(2,), spread=(1,))

    def at_site(self, site: SiteView, request: TrySelfTraining) -> Arrays:
        if not has_labels(site, request.cycle):
            return {}
        real, pool = self.design.regression(site, request), site.summed_pool(request.cycle)
        rows = self._rows(site, pool)
        x = self.design.rows(pool.subset(rows), request.view)
        unknown = self.design.rows(site.labels(request.cycle).unknown, request.view)
        familiar = pseudo_labels.familiar(x, real.x, unknown)
        real = replace(real, groups=site.labels(request.cycle).training.samples.groups)
        trial = passes.trial(real, x[familiar], pool.groups[rows[familiar]], *Solved.of(request.arrays))
        kept = trial._asdict() | {"rows": rows[familiar]}
        store.write_arrays(site.files.pseudo_labels, kept, {"cycle": request.cycle})

        scores = np.where(real.weights > 0, [trial.plain, trial.trained], -np.inf)
        right = (scores.argmax(axis=2) == real.labels) * real.weights[real.labels]
        gains = np.bincount(np.unique(real.patients, return_inverse=True)[1], right[1] - right[0])
        return {"right": right.sum(axis=1), "spread": np.array([gains @ gains])}

    def _rows(self, site: SiteView, pool: Samples) -> Array:
        """A draw from a large pool, which keeps its clusters whole as the pool grows."""
        if len(pool) <= MOST_SAMPLES:
            return np.arange(len(pool))
        clustered = Clusters(site).members()
        order = [(sample not in clustered, site.seed("self-training", sample)) for sample in pool.ids]
        return np.sort(sorted(range(len(pool)), key=order.__getitem__)[:MOST_SAMPLES])


@dataclass(frozen=True)
class _Counts(Statistic[CountPseudoLabels]):
    design: Design
    request = CountPseudoLabels
    says = "how many samples of the pool are taken for each class in self-training, and summed losses"

    def layout(self, request: CountPseudoLabels) -> Layout:
        return floats(brier=ridge.TEMPERATURES.shape, pseudo=(self.design.classes,))

    def at_site(self, site: SiteView, request: CountPseudoLabels) -> Arrays:
        if not has_labels(site, cycle := request.cycle):
            return {}
        trial, pool, real = tried(site, cycle), site.summed_pool(cycle), self.design.regression(site, request)
        samples = pool.subset(trial["rows"])
        x = self.design.rows(samples, request.view)
        if site.policy.min_labels > 1:
            Clusters(site).form(cycle, samples, x, pseudo_labels.surest(trial["pool"], SHARES[-1]))
        # Queried samples are the hard ones, so each counts for the part of the pool that is most like it.
        stands_for = 1 + max(len(pool) / MOST_SAMPLES, 1) * pseudo_labels.represented(x, real.x)
        return {
            "brier": ridge.brier_scores(trial["trained"], real.labels, real.weights > 0) @ stands_for,
            "pseudo": np.bincount(_pseudo_labelled(site, cycle)[1], minlength=self.design.classes).astype(
                float
            ),
        }


@dataclass(frozen=True)
class _Products(Statistic[PseudoProducts]):
    sums: RidgeSums
    request = PseudoProducts
    needs_company = True
    says = (
        "in a cycle with self-training, the same sums of features over samples of the pool too, by their "
        "predicted class and in fixed clusters of min_labels patients"
    )

    def sums_features(self) -> bool:
        return True

    def precision(self, name: str, dtype: np.dtype[np.generic]) -> fixed_point.Precision:
        return fixed_point.GRAM

    def layout(self, request: PseudoProducts) -> Layout:
        return self.sums.products.layout(request)

    def at_site(self, site: SiteView, request: PseudoProducts) -> Arrays:
        return (
            _regression(self.sums.design, site, request).moments() if has_labels(site, request.cycle) else {}
        )


@dataclass(frozen=True)
class _PersonalHead(Statistic[AdoptSelfTrained]):
    design: Design
    request = AdoptSelfTrained
    says = "nothing of the self-trained personal model, which stays at the centre"

    def layout(self, request: AdoptSelfTrained) -> Layout:
        return {}

    def at_site(self, site: SiteView, request: AdoptSelfTrained) -> Arrays:
        shared = Student(**request.arrays)
        own = _regression(self.design, site, request, summed=False).solution(shared.solution)
        weights = shared._replace(solution=own).weight(request)
        site.state.save_personal(request.cycle, self.design.padded(weights))
        return {}


class SelfTraining:
    """Its statistics, and the server's steps that ask for them."""

    def __init__(self, sums: RidgeSums, setting: Literal[True, "auto"], personal: bool) -> None:
        self._design, self._is_forced = sums.design, setting is True
        self._trial, self._counts, self._products = _Trial(sums.design), _Counts(sums.design), _Products(sums)
        self.personal_head = _PersonalHead(sums.design)
        served: list[Statistic[Any]] = [self._trial, self._counts, self._products]
        served += [self.personal_head] * personal
        self.statistics: Sequence[Statistic[Any]] = [] if sums.design.runner.target.multilabel else served

    def decide(
        self, total: Total, record: CycleRecord, counts: Array, problem: Problem, solved: Solved
    ) -> Weighting | None:
        """Say how this cycle self-trains, if it does. The decision is entered in the `record`."""
        if not self.statistics:
            record.decide(_decision(False, "It needs data with one class for each sample.", {}))
            return None
        weights = np.array(problem.class_weights)
        sums = total(self._trial, problem.asking(TrySelfTraining, arrays=solved.arrays()))
        plain, trained, error = np.append(sums["right"], np.sqrt(sums["spread"])) / (counts @ weights)
        evidence = {"without": plain, "with": trained, "standard_error": error}
        # Rounding keeps a tie a tie, whatever the order of the sums behind it.
        is_clear = round(trained - plain - error, 9) > 0
        score = "UAR" if self._design.levelled else "accuracy"
        reason = (
            f"On labels that were left out, {score} is {trained:.3f} with it and {plain:.3f} without. That "
            f"is {'a' if is_clear else 'no'} gain of more than the standard error, {error:.3f}."
        )
        if not (is_clear or self._is_forced):
            record.decide(_decision(False, reason, evidence))
            return None
        sums = total(self._counts, problem.asking(CountPseudoLabels))
        count = round(sums["pseudo"].sum())
        reason += f" It takes {count:,} pseudo-labels." if count else " But no pseudo-label can be taken."
        reason += " The experiment asks for it in any case." * self._is_forced
        record.decide(_decision(count > 0, reason, evidence | {"pseudo_labels": count}))
        temperature = float(ridge.TEMPERATURES[sums["brier"].argmin()])
        return Weighting.of(weights, counts, sums["pseudo"], temperature) if count else None

    def solve(self, total: Total, weighting: Weighting, problem: Problem, penalty: float) -> Student:
        """Solve `problem` with the pseudo-labels, under the ridge that the real labels chose."""
        sums = total(self._products, weighting.asking(problem))
        solution = linalg.solve(
            sums["gram"] + penalty * np.eye(len(sums["gram"])), sums["cross"], assume_a="pos"
        )
        offsets = ridge.handicaps((solution * sums["cross"]).sum(axis=0) + sums.get("own", 0), weighting.mass)
        return Student(solution, offsets, np.array(weighting.temperature))


def _decision(choice: bool, reason: str, evidence: dict[str, float]) -> Decision:
    return Decision(setting="model.self_training", choice=choice, reason=reason, evidence=evidence)
