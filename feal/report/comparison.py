"""Strategies compared, seed by seed, within one setting of a benchmark."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from feal.report import statistics
from feal.report.results import Benchmark, Run, stacked
from feal.report.statistics import Difference, Estimate
from feal.storage.records import CEILING

REFERENCE = "random"

Measure = Callable[[Run], float | None]


def final(run: Run) -> float | None:
    return run.final


def area(run: Run) -> float | None:
    return None if run.final is None else statistics.area(*run.curve())


@dataclass(frozen=True)
class Comparison:
    setting: str
    runs: Mapping[str, Mapping[int, Run]]
    """By strategy, the ceiling included, and by seed."""

    @property
    def example(self) -> Run:
        return next(run for seeds in self.runs.values() for run in seeds.values())

    def values(self, strategy: str, measure: Measure = final) -> dict[int, float]:
        runs = self.runs.get(strategy, {})
        return {seed: value for seed, run in runs.items() if (value := measure(run)) is not None}

    def estimate(self, strategy: str, measure: Measure = final) -> Estimate | None:
        values = list(self.values(strategy, measure).values())
        return Estimate.of(values) if values else None

    @cached_property
    def finals(self) -> dict[str, Estimate]:
        """Of the strategies that have scores, the best first. The ceiling is no strategy."""
        found = {name: e for name in self.runs if name != CEILING and (e := self.estimate(name))}
        return dict(sorted(found.items(), key=lambda item: -item[1].mean))

    @property
    def rivals(self) -> list[str]:
        return [name for name in self.finals if name != REFERENCE]

    @property
    def rows(self) -> list[str]:
        """Everything that finished, in the order of a table."""
        return [*self.finals, *(name for name in self.runs if name not in self.finals)]

    def gains(self, measure: Measure = final) -> dict[str, Difference]:
        """Over random. The rivals are one family of tests."""
        reference = self.values(REFERENCE, measure)
        return statistics.family({name: (self.values(name, measure), reference) for name in self.rivals})

    @cached_property
    def pairs(self) -> dict[tuple[str, str], Difference]:
        """Both ways round. The pairs without random are a second family, so no two tables can disagree."""
        values = {name: self.values(name) for name in self.rivals}
        pairs = statistics.family({(a, b): (values[a], values[b]) for a, b in combinations(values, 2)})
        pairs |= {(name, REFERENCE): gain for name, gain in self.gains().items()}
        return pairs | {(b, a): -difference for (a, b), difference in pairs.items()}

    def labels_to_reach(self, strategy: str) -> float | None:
        """For its mean curve to reach random's mean final score, over the seeds that both finished."""
        reference = self.values(REFERENCE)
        if not (seeds := sorted(reference.keys() & self.values(strategy).keys())):
            return None
        labels, scores = stacked([self.runs[strategy][seed].curve() for seed in seeds])
        target = Estimate.of([reference[seed] for seed in seeds]).mean
        return statistics.labels_to_reach(labels.mean(axis=0), scores.mean(axis=0), target)

    @property
    def same_seeds(self) -> bool:
        return len({frozenset(self.values(name)) for name in self.finals}) <= 1

    @property
    def same_labels(self) -> bool:
        spent = {
            (seed, run.cycles[-1].labels) for name in self.finals for seed, run in self.runs[name].items()
        }
        return len(spent) == len({seed for seed, _ in spent})


def comparisons(benchmark: Benchmark) -> list[Comparison]:
    return [Comparison(setting, runs) for setting, runs in benchmark.finished.items()]


def effects(groups: list[Comparison]) -> dict[tuple[str, str], Difference]:
    """By (setting, strategy): the final score less that strategy's in the first setting. One family."""
    first = groups[0]
    return statistics.family(
        {
            (group.setting, name): (group.values(name), first.values(name))
            for group in groups[1:]
            if group.example.headline == first.example.headline
            for name in group.finals
        }
    )
