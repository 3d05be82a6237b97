"""Strategies or methods are compared seed by seed, within one setting of a benchmark."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from feal.metrics import ScoreKind
from feal.report import statistics, words
from feal.report.results import Benchmark, Run, caveats_of, dealt_anew, mean_curve, setting
from feal.report.statistics import Difference, Estimate
from feal.storage.records import CEILING

DATA, HOLD_OUT = "data.source", "data.hold_out"

Measure = Callable[[Run], float | None]


def at_site(site: str) -> Measure:
    return lambda run: run.score(site)


def area(run: Run) -> float | None:
    return None if run.final is None else statistics.area(*run.curve())


@dataclass(frozen=True)
class Comparison:
    """A comparison holds the finished trials of one setting, and tests them against each other."""

    varied: Mapping[str, str]
    runs: Mapping[str, Mapping[int, Run]]
    """By strategy, the ceiling included, and by seed."""
    control: str
    noun: str
    """What is compared: `strategy` or `method`."""

    @property
    def setting(self) -> str:
        return setting(self.varied)

    @property
    def nouns(self) -> str:
        return words.PLURALS[self.noun]

    @property
    def metric(self) -> ScoreKind:
        return self.example.metric

    @property
    def example(self) -> Run:
        return self.trials[0]

    @property
    def trials(self) -> list[Run]:
        return [run for seeds in self.runs.values() for run in seeds.values()]

    @property
    def caveats(self) -> list[str]:
        return caveats_of(self.trials)

    @cached_property
    def dealt_anew(self) -> bool:
        return dealt_anew(self.trials)

    def about(self, metric: str) -> "Comparison":
        """Give the same trials with another headline."""
        runs = {name: {s: run.about(metric) for s, run in seeds.items()} for name, seeds in self.runs.items()}
        return replace(self, runs=runs)

    def values(self, strategy: str, measure: Measure = Run.score) -> dict[int, float]:
        runs = self.runs.get(strategy, {})
        return {seed: value for seed, run in runs.items() if (value := measure(run)) is not None}

    def estimate(self, strategy: str, measure: Measure = Run.score) -> Estimate | None:
        return Estimate.over(self.values(strategy, measure))

    @cached_property
    def finals(self) -> dict[str, Estimate]:
        """The final scores of the strategies, the best first. The ceiling is no strategy."""
        found = {name: e for name in self.runs if name != CEILING and (e := self.estimate(name))}
        return dict(sorted(found.items(), key=lambda item: -self.metric.direction * item[1].mean))

    @property
    def rivals(self) -> list[str]:
        return [name for name in self.finals if name != self.control]

    @property
    def rows(self) -> list[str]:
        """Everything that finished, in the order of a table."""
        return [*self.finals, *(name for name in self.runs if name not in self.finals)]

    def gains(self, measure: Measure = Run.score) -> dict[str, Difference]:
        """Test each rival against the control, as one family of tests."""
        reference = self.values(self.control, measure)
        pairs = {name: (self.values(name, measure), reference) for name in self.rivals}
        return statistics.family(pairs, self.metric.direction)

    @cached_property
    def pairs(self) -> dict[tuple[str, str], Difference]:
        """Each pair's difference, both ways round. Those without the control are a second family of tests."""
        values = {name: self.values(name) for name in self.rivals}
        among = {(a, b): (values[a], values[b]) for a, b in combinations(values, 2)}
        pairs = statistics.family(among, self.metric.direction)
        pairs |= {(name, self.control): gain for name, gain in self.gains().items()}
        return pairs | {(b, a): -difference for (a, b), difference in pairs.items()}

    def labels_to_reach(self, strategy: str) -> float | None:
        """Find where its mean curve reaches the control's final mean, over the seeds that both finished."""
        reference = self.values(self.control)
        if not (seeds := sorted(reference.keys() & self.values(strategy).keys())):
            return None
        curve = mean_curve([self.runs[strategy][seed].curve() for seed in seeds])
        target = Estimate.of([reference[seed] for seed in seeds]).mean
        return statistics.labels_to_reach(*curve, target, self.metric.direction)

    def against(self, first: str, sign: int) -> list[str]:
        """Name the rivals that `first` beats (1), loses to (-1), or was tested against to no outcome (0)."""
        pairs = {other: self.pairs.get((first, other)) for other in self.rivals}
        return [other for other, d in pairs.items() if d and d.p is not None and d.sign == sign]


def comparisons(benchmark: Benchmark) -> list[Comparison]:
    varied = {setting(trial.varied): trial.varied for trial in benchmark.record.trials}
    return [
        Comparison(varied[name], runs, benchmark.control, benchmark.noun)
        for name, runs in benchmark.finished.items()
    ]


def along(groups: list[Comparison], key: str) -> dict[str, dict[str, Comparison]]:
    """Group the comparisons in which `key` has several values, by the rest of the setting and by value."""
    found: dict[str, dict[str, Comparison]] = {}
    for group in (group for group in groups if key in group.varied):
        rest = setting({k: value for k, value in group.varied.items() if k != key})
        found.setdefault(rest, {})[group.varied[key]] = group
    return {rest: by_value for rest, by_value in found.items() if len(by_value) > 1}


def first_like(group: Comparison, groups: list[Comparison]) -> Comparison:
    """Find the first setting with the same data and held-out site. Any other has other test sets."""
    return next(g for g in groups if all(g.varied.get(k) == group.varied.get(k) for k in (DATA, HOLD_OUT)))


def effects(groups: list[Comparison]) -> dict[tuple[str, str], Difference]:
    """Test each strategy in each setting against itself in the first like setting, as one family."""
    pairs = {
        (group.setting, name): (group.values(name), first.values(name))
        for group in groups
        if (first := first_like(group, groups)) is not group and group.metric == first.metric
        for name in group.finals
    }
    return statistics.family(pairs, groups[0].metric.direction)
