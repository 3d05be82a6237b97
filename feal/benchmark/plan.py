"""A plan says which trials a benchmark has, and the experiment of each."""

import hashlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Self

from feal import query
from feal.benchmark import arguments
from feal.benchmark.arguments import Contender
from feal.config import Experiment, parsing
from feal.errors import InputError, did_you_mean
from feal.query.options import parameters
from feal.storage import migrate, store
from feal.storage.records import CEILING, TrialRecord

FIRST_CYCLE = "first cycle"
MAX_TRIALS = 100_000
DATA = "data.source"
NO_STRATEGY = {"query.strategy": "random", "query.options": {}}
_ALL_LABELS = {"query.cycles": 1, "query.initial": "100%", "query.limit": None}


class Cell(NamedTuple):
    """The trials that differ in their seed alone."""

    label: str
    varied: dict[str, str]

    def __str__(self) -> str:
        return ", ".join([self.label, *(f"{key}={value}" for key, value in self.varied.items())])


@dataclass(frozen=True, eq=False)
class Trial:
    """One run. `start` is the first cycle that it shares with those that differ in their strategy alone."""

    label: str
    varied: dict[str, str]
    experiment: Experiment
    top: tuple[str, ...]
    start: "Trial | None" = None
    until: int | None = None
    method: dict[str, Any] | None = None

    @property
    def folder(self) -> str:
        """The trial's folder, relative to the benchmark's."""
        variation = [store.folder_name(f"{key}={value}") for key, value in sorted(self.varied.items())]
        return str(PurePosixPath(*self.top, *variation, f"seed-{self.experiment.seed}"))

    def record(self) -> TrialRecord:
        return TrialRecord(
            strategy=self.label,
            seed=self.experiment.seed,
            varied=self.varied,
            folder=self.folder,
            method=self.method,
        )

    def __str__(self) -> str:
        return f"{Cell(self.label, self.varied)}, seed {self.experiment.seed}"


@dataclass(frozen=True)
class Plan:
    """What one command compares: its contenders, for each seed and each combination of varied values."""

    experiment: Experiment
    contenders: list[Contender]
    seeds: range
    vary: dict[str, list[str]]
    ceiling: bool
    sources: dict[str, str] = field(default_factory=dict)
    """Where there are several data sets, by the names that they have as values of `data.source`."""
    control: str | None = None
    metric: str | None = None
    begun: Experiment | None = None
    """The shared settings of the benchmark that this plan adds to."""
    _starts: dict[str, Trial] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def parse(
        cls,
        experiment: Experiment,
        strategies: arguments.Strategies | None,
        seeds: int,
        vary: list[str],
        ceiling: bool,
        *,
        methods: arguments.Methods | None = None,
        data: Sequence[str] = (),
        control: str | None = None,
        metric: str | None = None,
    ) -> Self:
        """Make a plan from the words of the command line. Strategies may also be functions."""
        if not isinstance(seeds, Integral) or not 1 <= seeds <= MAX_TRIALS:
            raise InputError(f"--seeds should be from 1 to {MAX_TRIALS}, but is {seeds}.")
        contenders, varied = arguments.contenders(experiment, strategies, methods), arguments.variations(vary)
        sources = {}
        if len(data) > 1:
            if DATA in varied:
                raise InputError(f"Name the data sets with --data or with --vary {DATA}, not with both.")
            sources = arguments.data_sets([experiment.updated({DATA: path}).data.source for path in data])
            varied = {DATA: list(sources)} | varied
        count = seeds * len(contenders) * math.prod(map(len, varied.values()))
        if count > MAX_TRIALS:
            raise InputError(f"That makes {count} trials, and {MAX_TRIALS} is the most. Vary less.")
        span, shared = range(experiment.seed, experiment.seed + seeds), experiment.updated({"methods": {}})
        plan = cls(shared, contenders, span, varied, ceiling, sources, control, metric)
        plan._check_options()
        return plan

    def adding_to(self, begun: Experiment) -> Self:
        return replace(self, begun=begun, _starts={})

    def as_resumed(self, experiment: Experiment) -> Experiment:
        """The experiment, with the defaults and the preset that the benchmark began with.

        Whether its settings act is judged over all trials together, and so not again in each.
        """
        return migrate.resumed(experiment, self.begun) if self.begun else experiment.accepted()

    @property
    def labels(self) -> list[str]:
        return [CEILING] * self.ceiling + [contender.label for contender in self.contenders]

    def cells(self) -> list[Cell]:
        grid = (dict(zip(self.vary, v, strict=True)) for v in itertools.product(*self.vary.values()))
        return [Cell(label, varied) for varied in grid for label in self.labels]

    def trials(self, cells: list[Cell] | None = None) -> list[Trial]:
        """Trials come seed by seed, so that a benchmark that is stopped early has whole pairs."""
        cells = self.cells() if cells is None else cells
        return [self.trial(cell, seed) for seed in self.seeds for cell in cells]

    def trial(self, cell: Cell, seed: int) -> Trial:
        label, varied = cell
        top, experiment = ("trials", store.folder_name(label)), self.experiment_for(cell, seed)
        if label == CEILING:
            return Trial(label, varied, experiment, top)
        contender = self._contender(label)
        # A strategy that watches the training must see the first cycle's too.
        watches = query.resolve(experiment.query.strategy).after_epoch is not None
        start = None if watches else self._start(experiment, contender.settings, varied)
        return Trial(
            label, varied, experiment, top, start, method=contender.settings if contender.is_method else None
        )

    def experiment_for(self, cell: Cell, seed: int) -> Experiment:
        grid = self.settings(cell.varied) | {"seed": seed}
        if cell.label == CEILING:
            return self.as_resumed(self.experiment.updated(grid).updated(NO_STRATEGY | _ALL_LABELS))
        contender = self._contender(cell.label)
        return self.as_resumed(experiment_of(self.experiment, contender.settings, grid, contender.is_method))

    def _contender(self, label: str) -> Contender:
        return next(contender for contender in self.contenders if contender.label == label)

    def settings(self, varied: dict[str, str]) -> dict[str, Any]:
        found = {key: parsing.parse_value(text) for key, text in varied.items()}
        return found | ({DATA: self.sources[varied[DATA]]} if varied.get(DATA) in self.sources else {})

    def _start(self, experiment: Experiment, overrides: dict[str, Any], varied: dict[str, str]) -> Trial:
        """No strategy has a say in the first cycle, so trials that agree otherwise share it."""
        shared = dict(parsing.leaves(self.as_resumed(self.experiment).model_dump()))
        changes = {
            key: value
            for key, value in overrides.items()
            if shared.get(key, ...) != value
            and key != "query.strategy"
            and key not in _only_options(overrides)
        }
        digest = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()[:8]
        top = ("first-cycles", f"method-{digest}") if changes else ("first-cycles",)
        first = experiment.updated(NO_STRATEGY).accepted()
        start = Trial(FIRST_CYCLE, varied, first, top, until=1)
        return self._starts.setdefault(start.folder, start)

    def _check_options(self) -> None:
        """Each option that is shared or varied must be of use to some strategy."""
        settings = self.settings({key: values[0] for key, values in self.vary.items()})
        options = self.experiment.updated(_only_options(settings)).query.options
        names = [
            str(c.settings.get("query.strategy", self.experiment.query.strategy)) for c in self.contenders
        ]
        taken = {key for name in names for key in _taken(name, options)}
        if unknown := sorted(options.keys() - taken):
            known = [key for name in names for key in query.resolve(name).defaults]
            hint = did_you_mean(unknown[0], known) if known else "They take none."
            raise InputError(f"None of the strategies has the option query.options.{unknown[0]}. {hint}")


def experiment_of(
    shared: Experiment, overrides: Mapping[str, Any], over: Mapping[str, Any], is_method: bool = True
) -> Experiment:
    """Lay a contender's `overrides` over the shared experiment.

    `over` wins against a method's keys, but not against the options in a strategy's brackets.
    An option that `overrides` does not name goes to the strategy only if that has it.
    """
    experiment = shared.updated({**overrides, **over} if is_method else {**over, **overrides})
    options = experiment.query.options
    named = {key.split(".")[2] for key in overrides if key.startswith("query.options.")}
    kept = named | _taken(experiment.query.strategy, options).keys()
    return experiment.updated({"query.options": {key: options[key] for key in options if key in kept}})


def _only_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if f"{key}.".startswith("query.options.")}


def _taken(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the experiment's options that this strategy has."""
    strategy = query.resolve(name)
    accepted = parameters(strategy.name, strategy.function)
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
    return {key: value for key, value in options.items() if takes_any or key in accepted}
