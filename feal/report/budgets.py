"""A budget is a number of labels at which a benchmark's strategies are compared."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from feal.errors import InputError
from feal.report.comparison import Comparison
from feal.report.results import Run, stacked
from feal.report.statistics import ROUNDING

_AMOUNT = re.compile(r"\d{1,15}|\d{1,3}(\.\d+)?%")


@dataclass(frozen=True)
class Budget:
    """A budget is what all sites had spent together after one cycle."""

    by_seed: Mapping[int, float]
    pool: float
    as_share: bool
    """Whether the experiment gives its budget as a share of the pool."""

    @property
    def labels(self) -> float:
        return float(np.mean(list(self.by_seed.values())))

    @property
    def percent(self) -> float:
        return 100 * self.labels / self.pool

    @property
    def count(self) -> str:
        return f"{self.labels:,.0f} labels"

    @property
    def share(self) -> str:
        return f"{self.percent:.2g}%" if self.percent < 1 else f"{round(self.percent, 1):g}%"

    def spent_by(self, run: Run) -> float:
        return self.by_seed.get(run.record.experiment.seed, self.labels)

    def score(self, run: Run) -> float | None:
        return run.score_with(self.spent_by(run))


def budgets_of(group: Comparison) -> list[Budget]:
    """List the budgets of the control's cycles, or else of the leader's."""
    name = group.control if group.control in group.finals else next(iter(group.finals))
    runs = {seed: group.runs[name][seed] for seed in group.values(name)}
    spent = stacked([run.curve() for run in runs.values()]).labels
    pool = float(np.mean([run.pool for run in runs.values()]))
    amount = next(iter(runs.values())).record.experiment.query.budget
    as_share = all(isinstance(a, str) for a in (amount.values() if isinstance(amount, dict) else [amount]))
    distinct = np.unique(spent.mean(axis=0), return_index=True)[1]
    return [Budget(dict(zip(runs, spent[:, c].tolist(), strict=True)), pool, as_share) for c in distinct]


def contested(group: Comparison) -> list[Budget]:
    """Leave out a first cycle that all strategies share, since none has chosen a sample by then."""
    first, *later = budgets_of(group)
    scores: dict[int, list[float]] = {}
    for name in group.finals:
        for seed, score in group.values(name, first.score).items():
            scores.setdefault(seed, []).append(score)
    compared = [same_seed for same_seed in scores.values() if len(same_seed) > 1]
    # A strategy with a hook trains its own first cycle, which can differ in rounding.
    is_shared = compared and (group.noun == "strategy" or all(np.ptp(s) <= ROUNDING for s in compared))
    return later if later and is_shared else [first, *later]


def chosen(groups: Sequence[Comparison], wanted: str | None, most: int) -> list[dict[str, Budget]]:
    """Give each setting's budgets by their titles: those `wanted`, or up to `most` that end with the last."""
    if wanted is None:
        steps = ((every, math.ceil(len(every) / most)) for every in map(contested, groups))
        return [_titled([(at, at.as_share) for at in every[::-step][::-1]]) for every, step in steps]
    amounts = [word.strip() for word in wanted.split(",")]
    if wrong := [amount for amount in amounts if not _AMOUNT.fullmatch(amount)]:
        raise InputError(f"--budgets takes labels or shares, as in 200,400 or 10%,20%, but got '{wrong[0]}'.")
    every = list(map(budgets_of, groups))
    found = [{amount: at for amount in amounts if (at := _nearest(each, amount))} for each in every]
    if missing := [amount for amount in amounts if not any(amount in each for each in found)]:
        first, last = every[0][0], every[0][-1]
        raise InputError(
            f"--budgets asks for {missing[0]}, and no cycle is near that. The cycles go from {first.count} "
            f"({first.share}) to {last.count} ({last.share})."
        )
    return [_titled([(at, amount.endswith("%")) for amount, at in each.items()]) for each in found]


def _nearest(budgets: list[Budget], amount: str) -> Budget | None:
    """Find the cycle that is nearest to an amount, unless that lies half a step beyond them all."""
    wanted = float(amount.removesuffix("%"))
    places = np.array([budget.percent if amount.endswith("%") else budget.labels for budget in budgets])
    steps = np.diff(places) if len(places) > 1 else places
    within = places[0] - steps[0] / 2 <= wanted <= places[-1] + steps[-1] / 2
    return budgets[int(np.abs(places - wanted).argmin())] if within else None


def _titled(budgets: list[tuple[Budget, bool]]) -> dict[str, Budget]:
    return {budget.share if as_share else budget.count: budget for budget, as_share in budgets}
