"""The analytic head: exactly the pooled model, from exchanges of sums and with no label held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feal.algorithms.algorithm import Algorithm, Fitted, Previous, Stage
from feal.algorithms.omega import OmegaSearch, Outputs
from feal.algorithms.ridge_sums import Design, Problem, RidgeSums, Solved, Summing
from feal.algorithms.state import State
from feal.federation.federation import Federation
from feal.federation.statistic import Layout, SiteView, Statistic
from feal.maths import personal, ridge
from feal.maths.arrays import Array, Arrays
from feal.models import Network, views


class Adopt(Problem):
    """The site completes its own head and keeps it. Arrays: a `Solved`."""

    temperature: float


def leave_one_out(design: Design, site: SiteView, cycle: int, fit: Arrays) -> Outputs:
    """What ω is judged by: each label's prediction by the fit without it."""
    weights, own_ridge = fit["class_weights"], float(fit["own_ridge"]) or None
    problem = Problem(cycle=cycle, class_weights=weights.tolist(), view=int(fit["view"]), own_ridge=own_ridge)
    own = design.regression(site, problem)
    return [
        (
            ridge.probabilities(Solved.of(fit).left_out(own), float(fit["temperature"]), weights > 0),
            own.labels,
        )
    ]


@dataclass(frozen=True)
class Analytic(Algorithm):
    sums: RidgeSums
    balanced: bool
    omega: OmegaSearch | None

    @property
    def statistics(self) -> Sequence[Statistic[Any]]:
        return [self.sums.products, self.sums.squared, self.sums.confidence, *filter(None, [self.omega])]

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        yield Stage("fitting", 0.5)
        total = Summing(federation)
        counts = total.counts.sum(axis=0)
        weights = ridge.class_weights(counts) if self.balanced else (counts > 0).astype(float)
        with federation.phase("train"):
            problem, solved = self.sums.best_view(total, state.record.cycle, weights, counts)
            temperature = self.sums.temperature(total, problem, solved)
            state.weights = self._weights(problem, solved, temperature)
            problem, solved, temperature = self._at_sites(federation, total, problem, solved, temperature)
        if self.omega:
            named = problem.model_dump(include={"class_weights", "view"})
            named |= {"own_ridge": problem.own_ridge or 0.0, "temperature": temperature}
            fit = solved.arrays() | {name: np.array(value) for name, value in named.items()}
            state.record.omega = self.omega.search(federation, fit, total.sites, counts, counts)

    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        """In every role, the same fit on this site's labels alone."""

        def alone(statistic: Statistic[Any], request: Problem) -> Arrays:
            return statistic.at_site(site, request)

        learner = self.sums.design.learner
        counts = learner.task.class_counts(site.labels(fitted.cycle).training.targets).sum(axis=0)
        weights, view = ridge.class_weights(counts), views.chosen(fitted.weights)
        problem = Problem(cycle=fitted.cycle, class_weights=weights.tolist(), view=view)
        solved, _ = self.sums.solve(alone, problem, weights * counts)
        return learner.copy(self._weights(problem, solved, self.sums.temperature(alone, problem, solved)))

    def _at_sites(
        self, federation: Federation, total: Summing, problem: Problem, solved: Solved, temperature: float
    ) -> tuple[Problem, Solved, float]:
        """The fit that the sites will use, given the shared one."""
        return problem, solved, temperature

    def _weights(self, problem: Problem, solved: Solved, temperature: float) -> Arrays:
        head = solved.spectrum.head(solved.ridge, temperature, _known(problem))
        return head | views.choice(self.sums.design.learner.template.backbone, problem.view)


@dataclass(frozen=True)
class _OwnHead(Statistic[Adopt]):
    design: Design
    request = Adopt

    def layout(self, request: Adopt) -> Layout:
        return {}

    def at_site(self, site: SiteView, request: Adopt) -> Arrays:
        solved = Solved.of(request.arrays)
        solution = solved.weights(self.design.regression(site, request))
        weight = ridge.sharpened(solution, solved.offsets, request.temperature, _known(request))
        site.memory.save_own(request.cycle, {"head.weight": weight.astype(np.float32)})
        return {}


class PersonalAnalytic(Analytic):
    """After the shared model, which serves outsiders, a second fit in which each site has its own part."""

    @property
    def statistics(self) -> Sequence[Statistic[Any]]:
        return [*super().statistics, _OwnHead(self.sums.design)]

    def _at_sites(
        self, federation: Federation, total: Summing, problem: Problem, solved: Solved, temperature: float
    ) -> tuple[Problem, Solved, float]:
        mass = np.array(problem.class_weights) * total.counts.sum(axis=0)
        changes: dict[str, Any] = {"own_ridge": personal.OWN_RIDGE * solved.ridge}
        if self.balanced:
            changes["class_weights"] = personal.class_weights(total.counts).tolist()
        problem = problem.model_copy(update=changes)
        solved, _ = self.sums.solve(total, problem, mass)
        temperature = self.sums.temperature(total, problem, solved)
        request = problem.asking(Adopt, temperature=temperature, arrays=solved.arrays())
        step = f"the personal heads of cycle {problem.cycle}"
        federation.each(_OwnHead(self.sums.design), dict.fromkeys(federation.labelled, request), step)
        return problem, solved, temperature


def _known(problem: Problem) -> Array:
    return np.array(problem.class_weights) > 0
