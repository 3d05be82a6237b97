"""The analytic head's fit gives exactly the pooled model, from exchanges of sums alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, floats
from feal.maths.arrays import Array, Arrays, part, prefixed
from feal.methods.algorithm import Algorithm, Fitted, Previous, Stage, State
from feal.methods.analytic import personal, ridge, self_training
from feal.methods.analytic.self_training import AdoptSelfTrained, SelfTraining, Weighting
from feal.methods.analytic.sums import Design, Problem, RidgeSums, Solved, Summing, Total, has_labels
from feal.methods.hybrid_edl.omega_search import OmegaSearch, Outputs
from feal.models import Network, heads
from feal.schema import IGNORED

_SELF_TRAINED = "self-trained temperature"
FEWEST_FOR_OMEGA = 4
"""With fewer labels to a class on average, left-out outputs can be worse than chance, and mislead ω."""


class Adopt(Request):
    """The site completes its personal head and keeps it. Arrays: the fits."""


class Level(Problem):
    """It asks for the weight that each class's labels have once every site has levelled its classes."""


class Fit(NamedTuple):
    """One regression, solved. A model has one, or in multi-label data one for each label."""

    problem: Problem
    solved: Solved
    temperature: float

    @property
    def known(self) -> Array:
        return np.array(self.problem.class_weights) > 0


def _as_arrays(fits: list[Fit]) -> Arrays:
    arrays: Arrays = {}
    for place, (problem, solved, temperature) in enumerate(fits):
        named = problem.model_dump(exclude={"cycle"}, exclude_none=True) | {"temperature": temperature}
        arrays |= prefixed(str(place), solved.arrays() | {name: np.array(v) for name, v in named.items()})
    return arrays


def _from_arrays(cycle: int, arrays: Arrays) -> Iterator[Fit]:
    for place in sorted({name.partition("/")[0] for name in arrays}):
        fit = part(arrays, place)
        named = {name: fit[name].tolist() for name in Problem.model_fields if name in fit}
        yield Fit(Problem(cycle=cycle, **named), Solved.of(fit), float(fit["temperature"]))


def leave_one_out(design: Design, site: SiteView, cycle: int, arrays: Arrays) -> Outputs:
    """What ω is judged by: each label's prediction by the fit without its patient."""
    if not has_labels(site, cycle):
        return []
    targets = site.labels(cycle).training.targets
    if _SELF_TRAINED in arrays:
        outputs = self_training.tried(site, cycle)["trained"]
        return [(ridge.probabilities(outputs, float(arrays[_SELF_TRAINED]), arrays["known"] > 0), targets)]
    p = np.ones((len(targets), design.classes, *targets.shape[1:]))
    for fit in _from_arrays(cycle, arrays):
        outputs = fit.solved.left_out(design.regression(site, fit.problem))
        label = fit.problem.label
        place: Any = ... if label is None else np.s_[targets[:, label] != IGNORED, :, label]
        p[place] = ridge.probabilities(outputs, fit.temperature, fit.known)
    return [(p, targets)]


@dataclass(frozen=True)
class AnalyticFit(Algorithm):
    """It chooses the view, λ, the temperature and ω in turn, each by the labels' leave-one-out outputs."""

    sums: RidgeSums
    balanced: bool
    omega: OmegaSearch | None
    self_training: SelfTraining | None = None

    @property
    def statistics(self) -> Sequence[Statistic[Any]]:
        sums, pseudo = self.sums, self.self_training.statistics if self.self_training else ()
        return [sums.products, sums.squared, sums.confidence, *pseudo, *filter(None, [self.omega])]

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        yield Stage("fitting", 0.5)
        total = Summing(federation)
        counts = total.counts
        with federation.phase("train"):
            record, views = state.record, self.sums.design.allowed(federation.guarded)
            solved = self.sums.best_view(total, record.cycle, counts, self.balanced, views, record)
            fits = self._tempered(total, solved)
            state.weights = self._weights(fits)
            pool = self.self_training
            if pool and (weighting := pool.decide(total, record, counts, *solved[0])):
                state.weights |= self._self_trained(federation, total, pool, weighting, fits[0])
                judged = {_SELF_TRAINED: np.array(weighting.temperature), "known": counts}
            else:
                judged = _as_arrays(self._at_sites(federation, total, fits))
        design = self.sums.design
        if self.omega and design.by_patient and counts[counts > 0].mean() < FEWEST_FOR_OMEGA:
            state.record.omega = [1.0] * len(design.runner.target.classes)
        elif self.omega:
            state.record.omega = self.omega.search(federation, judged, total.sites, counts, counts)

    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        """In every role, the same fit on this site's labels alone."""

        def here(statistic: Statistic[Any], request: Problem) -> Arrays:
            return statistic.at_site(site, request)

        runner = self.sums.design.runner
        counts = runner.target.class_counts(site.labels(fitted.cycle).training.targets).sum(axis=0)
        view = self.sums.design.chosen(fitted.weights)
        solved = self.sums.best_view(here, fitted.cycle, counts, among=[view])
        return runner.copy(self._weights(self._tempered(here, solved)))

    def _tempered(self, total: Total, solved: list[tuple[Problem, Solved]]) -> list[Fit]:
        return [Fit(*pair, self.sums.temperature(total, *pair)) for pair in solved]

    def _at_sites(self, federation: Federation, total: Summing, fits: list[Fit]) -> list[Fit]:
        """The fits that the sites will use, given the shared ones."""
        return fits

    def _self_trained(
        self, federation: Federation, total: Summing, pool: SelfTraining, weighting: Weighting, shared: Fit
    ) -> Arrays:
        """The weights that the pseudo-labels change in the shared model."""
        student = pool.solve(total, weighting, shared.problem, shared.solved.ridge)
        return self.sums.design.padded(student.weight(shared.problem))

    def _weights(self, fits: list[Fit]) -> Arrays:
        design, weights = self.sums.design, Arrays()
        for fit in fits:
            prefix = heads.prefix(fit.problem.label)
            share = design.kernel.shown_axes(fit.problem.view) if design.kernel else 1.0
            weights |= fit.solved.spectrum.head(fit.solved.ridge, fit.temperature, fit.known, prefix, share)
        untrained = design.runner.build(False).weights()
        return untrained | design.choice(fits[0].problem.view) | design.padded(weights)


@dataclass(frozen=True)
class _PersonalHead(Statistic[Adopt]):
    design: Design
    request = Adopt
    says = "nothing of the personal model, which stays at the centre"

    def layout(self, request: Adopt) -> Layout:
        return {}

    def at_site(self, site: SiteView, request: Adopt) -> Arrays:
        weights = {}
        for fit in _from_arrays(request.cycle, request.arrays):
            solution = fit.solved.weights(self.design.regression(site, fit.problem))
            weight = ridge.sharpened(solution, fit.solved.offsets, fit.temperature, fit.known)
            weights[f"{heads.prefix(fit.problem.label)}weight"] = weight.astype(np.float32)
        site.state.save_personal(request.cycle, self.design.padded(weights))
        return {}


@dataclass(frozen=True)
class _Levelled(Statistic[Level]):
    design: Design
    request = Level
    says = "the weight that the labels of each class have in the personal models"

    def layout(self, request: Level) -> Layout:
        return floats(levelled=(self.design.classes,))

    def at_site(self, site: SiteView, request: Level) -> Arrays:
        targets = site.labels(request.cycle).training.targets
        counts = request.among(self.design.runner.target.class_counts(targets).sum(axis=0))
        return {"levelled": counts * personal.levelling(counts)}


class PersonalAnalyticFit(AnalyticFit):
    """After the shared model, which serves outsiders, it fits one with a personal part for each site."""

    @property
    def statistics(self) -> Sequence[Statistic[Any]]:
        design = self.sums.design
        return [*super().statistics, _PersonalHead(design), *[_Levelled(design)] * self.balanced]

    def _at_sites(self, federation: Federation, total: Summing, fits: list[Fit]) -> list[Fit]:
        fits, cycle = [self._personal(total, fit) for fit in fits], federation.record.cycle
        requests = dict.fromkeys(federation.labelled, Adopt(cycle=cycle, arrays=_as_arrays(fits)))
        federation.each(_PersonalHead(self.sums.design), requests, f"the personal heads of cycle {cycle}")
        return fits

    def _self_trained(
        self, federation: Federation, total: Summing, pool: SelfTraining, weighting: Weighting, shared: Fit
    ) -> Arrays:
        weights = super()._self_trained(federation, total, pool, weighting, shared)
        problem = self._problem(total, shared)
        student = pool.solve(total, weighting, problem, shared.solved.ridge)
        request = AdoptSelfTrained(**weighting.asking(problem).model_dump(), arrays=student._asdict())
        requests = dict.fromkeys(total.sites, request)
        federation.each(pool.personal_head, requests, f"the personal heads of cycle {problem.cycle}")
        return weights

    def _personal(self, total: Summing, shared: Fit) -> Fit:
        problem, mass = (
            self._problem(total, shared),
            shared.problem.among(total.counts) * shared.problem.class_weights,
        )
        solved, _ = self.sums.solve(total, problem, mass)
        return Fit(problem, solved, self.sums.temperature(total, problem, solved))

    def _problem(self, total: Summing, shared: Fit) -> Problem:
        """The shared fit's regression, with a personal part for each site."""
        changes: dict[str, Any] = {"own_ridge": personal.PERSONAL_RIDGE * shared.solved.ridge}
        if self.balanced:
            levelled = total(_Levelled(self.sums.design), shared.problem.asking(Level))["levelled"]
            changes["class_weights"] = personal.class_weights(
                shared.problem.among(total.counts), levelled
            ).tolist()
        return shared.problem.model_copy(update=changes)
