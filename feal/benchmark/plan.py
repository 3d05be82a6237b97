"""Which trials a benchmark has, and the experiment of each."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import PurePosixPath
from typing import Any, Self

from feal import query
from feal.benchmark import words
from feal.benchmark.words import Contender
from feal.config import Experiment, objects, parsing
from feal.errors import InputError, did_you_mean
from feal.query.options import parameters
from feal.storage import store
from feal.storage.records import CEILING, TrialRecord

FIRST_CYCLE = "first cycle"
MAX_TRIALS = 100_000
_NO_STRATEGY = {"query.strategy": "random", "query.options": {}}
_ALL_LABELS = {"query.cycles": 1, "query.initial": "100%", "query.limit": None}


@dataclass(frozen=True, eq=False)
class Trial:
    """One run. `start` is the first cycle that it shares with the other strategies."""

    label: str
    varied: dict[str, str]
    experiment: Experiment
    start: "Trial | None" = None

    @property
    def folder(self) -> str:
        """Relative to the benchmark's."""
        top = ["first-cycles"] if self.until else ["trials", store.folder_name(self.label)]
        variation = [store.folder_name(f"{key}={value}") for key, value in sorted(self.varied.items())]
        return str(PurePosixPath(*top, *variation, f"seed-{self.experiment.seed}"))

    @property
    def until(self) -> int | None:
        return 1 if self.label == FIRST_CYCLE else None

    def record(self) -> TrialRecord:
        seed = self.experiment.seed
        return TrialRecord(strategy=self.label, seed=seed, varied=self.varied, folder=self.folder)

    def __str__(self) -> str:
        varied = (f"{key}={value}" for key, value in self.varied.items())
        return ", ".join([self.label, *varied, f"seed {self.experiment.seed}"])


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    contenders: list[Contender]
    seeds: range
    vary: dict[str, list[str]]
    ceiling: bool

    @classmethod
    def parse(
        cls,
        experiment: Experiment,
        strategies: str | Iterable[str | objects.Plugin],
        seeds: int,
        vary: list[str],
        ceiling: bool,
    ) -> Self:
        """From the words of the command line, or with functions among the strategies."""
        if not isinstance(seeds, Integral) or not 1 <= seeds <= MAX_TRIALS:
            raise InputError(f"--seeds should be from 1 to {MAX_TRIALS}, but is {seeds}.")
        span = range(experiment.seed, experiment.seed + seeds)
        plan = cls(experiment, words.contenders(strategies), span, words.variations(vary), ceiling)
        count = seeds * len(plan.contenders) * math.prod(map(len, plan.vary.values()))
        if count > MAX_TRIALS:
            raise InputError(f"That makes {count} trials, and {MAX_TRIALS} is the most. Vary less.")
        for varied in plan.variations():
            plan._check(plan._varied(experiment.seed, varied))
        return plan

    def variations(self) -> list[dict[str, str]]:
        return [dict(zip(self.vary, v, strict=True)) for v in itertools.product(*self.vary.values())]

    def trials(self) -> list[Trial]:
        """Seed by seed, so that a benchmark that is stopped early has whole pairs."""
        labels = [CEILING] * self.ceiling + [contender.label for contender in self.contenders]
        starts = [self.first_cycle(seed, varied) for seed in self.seeds for varied in self.variations()]
        return [self.trial(label, start) for start in starts for label in labels]

    def first_cycle(self, seed: int, varied: dict[str, str]) -> Trial:
        """No strategy has a say in it: its labels are drawn at random."""
        return Trial(FIRST_CYCLE, varied, self._varied(seed, varied).updated(_NO_STRATEGY))

    def trial(self, label: str, start: Trial) -> Trial:
        if label == CEILING:
            return Trial(label, start.varied, start.experiment.updated(_ALL_LABELS))
        contender = next(contender for contender in self.contenders if contender.label == label)
        experiment = self._varied(start.experiment.seed, start.varied)
        options = _taken(contender, experiment.query.options) | contender.options
        own = experiment.updated({"query.strategy": contender.strategy, "query.options": options})
        return Trial(label, start.varied, own, start)

    def _varied(self, seed: int, varied: dict[str, str]) -> Experiment:
        settings = {key: parsing.parse_value(text) for key, text in varied.items()}
        return self.experiment.updated(settings | {"seed": seed})

    def _check(self, experiment: Experiment) -> None:
        if experiment.query.oracle == "human":
            raise InputError(
                "A benchmark would ask people for the labels of every trial. Use `feal run` with them, "
                'or set query.oracle = "simulated".'
            )
        options = experiment.query.options
        taken = {key for contender in self.contenders for key in _taken(contender, options)}
        if unknown := sorted(options.keys() - taken):
            known = [key for c in self.contenders for key in query.resolve(c.strategy).defaults]
            hint = did_you_mean(unknown[0], known) if known else "They take none."
            raise InputError(f"None of the strategies has the option query.options.{unknown[0]}. {hint}")


def _taken(contender: Contender, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the experiment's options that this strategy has."""
    strategy = query.resolve(contender.strategy)
    accepted = parameters(strategy.name, strategy.function)
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
    return {key: value for key, value in options.items() if takes_any or key in accepted}
