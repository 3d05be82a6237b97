"""A benchmark is checked before any training, and against the trials that its folder already holds."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feal import data
from feal.assembly import check_experiment
from feal.assembly.idle import Facts, idle, refusal
from feal.benchmark.plan import DATA, NO_STRATEGY, Cell, Plan, Trial
from feal.config import DataConfig, Experiment
from feal.config.changes import differences, plugin_digests
from feal.engines.checks import facts_of, fingerprints, ready_sites
from feal.errors import InputError
from feal.progress import Event, Progress
from feal.report.results import Run, require_control
from feal.server import opening
from feal.site import simulated_sites
from feal.storage.folders import RunFolder
from feal.storage.records import CEILING, RunRecord, SkippedCell, TrialRecord
from feal.targets import score_kind


@dataclass(frozen=True)
class DealtData:
    """The data as one seed and variation deal it to the sites."""

    fingerprints: dict[str, str]
    task: str


class Checks:
    """The checks of one plan. They load the data once for each first cycle, which also fills the cache."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self._seen: dict[str, DealtData] = {}
        self._facts: dict[str, Facts] = {}
        self._earlier: dict[str, dict[str, str]] = {}
        self._unchecked_metric = score_kind(plan.metric) if plan.metric else None
        self._warned: set[str] = set()
        self._digests: dict[str, dict[str, str]] = {}

    def possible(self, finished: list[TrialRecord]) -> tuple[list[Trial], list[SkippedCell]]:
        """Return the trials of the cells that can be run, and the other cells.

        A name or a value that is possible in no cell is a mistake, and is refused.
        """
        plan, reasons = self._plan, {}
        cells = dict(enumerate(plan.cells()))
        # Whatever needs no data is refused before any is read.
        for check in self._settings, self._suits_data:
            for place, cell in cells.items():
                try:
                    if place not in reasons:
                        check(plan.trial(cell, plan.seeds[0]))
                except InputError as reason:
                    reasons[place] = reason
            kept = [cell for place, cell in cells.items() if place not in reasons]
            used = {part for cell in kept for part in _parts(cell)}
            for place, error in reasons.items():
                if not used >= _parts(cells[place]):
                    raise self._named(cells[place], error)
        self._refuse_idle(kept, finished)
        trials = plan.trials(kept)
        for trial in trials:
            self._suits_data(trial)
            for run in filter(None, (trial, trial.start)):
                self._digests[run.folder] = plugin_digests(run.experiment)
        for place, error in reasons.items():
            self._progress(Event(text=f"Skipping {cells[place]}: {error}"))
        return trials, [
            SkippedCell(strategy=cells[place].label, varied=cells[place].varied, reason=str(error))
            for place, error in reasons.items()
        ]

    def _refuse_idle(self, cells: list[Cell], finished: list[TrialRecord]) -> None:
        """A shared or varied value must act in some cell, and a method's in one of its cells."""
        plan, stored = self._plan, [Cell(record.strategy, record.varied) for record in finished]
        begun = plan.begun.settings() if plan.begun else {}
        varied = frozenset(_setting(key) for key, values in plan.vary.items() if len(values) > 1)
        named = set(map(_setting, plan.vary))
        unused: dict[tuple[str | None, str, str], tuple[Cell, str]] = {}
        used = set()
        for cell in cells:
            trial = plan.trial(cell, plan.seeds[0])
            facts = self._facts[_up_to_strategy((trial.start or trial).experiment)]
            found = {} if cell in stored else idle(trial.experiment, facts, varied)
            for key, value in trial.experiment.settings().items():
                owner = cell.label if key in map(_setting, trial.method or ()) and key not in named else None
                if key in found and begun.get(key) != value:
                    unused.setdefault((owner, key, repr(value)), (cell, found[key]))
                else:
                    used.add((owner, key, repr(value)))
        for (owner, key, value), (cell, text) in unused.items():
            if (owner, key, value) not in used:
                error = InputError(f"{text} Do not vary it.") if key in named else refusal({key: text})
                raise self._named(cell, InputError(f"{text} Remove it.")) if owner else error

    def _named(self, cell: Cell, error: InputError) -> InputError:
        is_method = any(c.is_method and c.label == cell.label for c in self._plan.contenders)
        return InputError(f"With the method '{cell.label}': {error}") if is_method else error

    def _settings(self, trial: Trial) -> None:
        if trial.experiment.query.oracle == "human":
            raise InputError(
                "A benchmark would ask people for the labels of every trial. Use `feal run` with them, "
                'or set query.oracle = "simulated".'
            )
        check_experiment(trial.experiment)

    def _suits_data(self, trial: Trial) -> None:
        check_experiment(trial.experiment, self.data(trial).task)
        if keys := [key for key in trial.method or () if key.startswith("data.")]:
            plan, seed = self._plan, trial.experiment.seed
            grid = {k: v for k, v in plan.settings(trial.varied).items() if k.startswith("data.")}
            shared = plan.as_resumed(plan.experiment.updated(grid))
            if _tested(trial.experiment.data, seed) != _tested(shared.data, seed):
                raise InputError(
                    f"It sets {', '.join(keys)}, and so has other test samples than the rest. Methods are "
                    "compared on one split: set that for all of them, or use --vary."
                )

    def data(self, trial: Trial) -> DealtData:
        first = trial.start or trial
        if (key := _up_to_strategy(first.experiment)) not in self._seen:
            self._seen[key] = self._federate(first.experiment)
        return self._seen[key]

    def require_control(self, finished: list[TrialRecord]) -> None:
        names = [n for n in (*self._plan.labels, *(r.strategy for r in finished)) if n != CEILING]
        if self._plan.control is not None:
            require_control(self._plan.control, names)

    def require_metric(self, folder: Path) -> None:
        """Check `--metric` on the first run with scores, since a user's metric names its values only then."""
        if self._unchecked_metric and (scored := Run.read(folder).scored):
            self._unchecked_metric.require_among(scored)
            self._unchecked_metric = None

    def require_agreement(self, finished: list[TrialRecord], out: Path) -> None:
        """Refuse a plan whose trials could not stand beside those that are finished."""
        plan = self._plan
        for record in finished:
            if record.varied.keys() != plan.vary.keys():
                before, now = (", ".join(keys) or "nothing" for keys in (record.varied, plan.vary))
                raise _different(out, [f"it varies {before}, and this command varies {now}"])
            stored = RunFolder(out / record.folder).run()
            old, new = self._then_and_now(record, stored.experiment)
            if changes := differences(old, new, stored.plugins):
                trials = out.joinpath(*Path(record.folder).parts[:2])
                keys = ["query.strategy", "query.options", *(record.method or ()), *self._keys_of(record)]
                theirs = all(any(key in change for key in keys) for change in changes)
                raise _different(out, changes, f", delete {trials} to repeat its trials" if theirs else "")
            opening.check_data(stored, found := self._fingerprints(new), out)
            if added := sorted(found.keys() - stored.sites.keys()):
                raise _different(out, [f"site '{added[0]}' is new"])

    def _keys_of(self, record: TrialRecord) -> list[str]:
        return [key for c in self._plan.contenders if c.label == record.strategy for key in c.settings]

    def _then_and_now(self, record: TrialRecord, stored: Experiment) -> tuple[Experiment, Experiment]:
        """A strategy that the plan no longer names is left out of both, since its code may be gone."""
        plan = self._plan
        unnamed_data = plan.sources and record.varied[DATA] not in plan.sources
        place = {DATA: stored.data.source} if unnamed_data else {}
        if record.strategy in (CEILING, *plan.labels):
            varied = {key: value for key, value in record.varied.items() if key not in place}
            return stored, plan.experiment_for(Cell(record.strategy, varied), record.seed).updated(place)
        settings = (record.method or {}) | plan.settings(record.varied) | place | {"seed": record.seed}
        return stored.updated(NO_STRATEGY), plan.as_resumed(
            plan.experiment.updated(settings).updated(NO_STRATEGY)
        )

    def _fingerprints(self, experiment: Experiment) -> dict[str, str]:
        if (key := _up_to_strategy(experiment)) in self._seen:
            return self._seen[key].fingerprints
        if key not in self._earlier:
            with tempfile.TemporaryDirectory() as nowhere:
                self._earlier[key] = fingerprints(simulated_sites(experiment, Path(nowhere)))
        return self._earlier[key]

    def resumable(self, trial: Trial, stored: RunRecord) -> bool:
        """Whether an unfinished run was begun with these settings, plug-ins and data."""
        same_data = {name: s.fingerprint for name, s in stored.sites.items()} == self.data(trial).fingerprints
        return same_data and not differences(stored.experiment, trial.experiment, stored.plugins)

    def edited(self, trial: Trial) -> str | None:
        """Trials that ran different code must not be averaged."""
        now = plugin_digests(trial.experiment)
        if changed := [key for key, digest in self._digests[trial.folder].items() if now.get(key) != digest]:
            return f"The file behind {changed[0]} was edited while the benchmark ran."
        return None

    def _once(self, event: Event) -> None:
        """Every seed reads the same data, and would say the same of it."""
        if event.total or event.text not in self._warned:
            self._warned.add(event.text)
            self._progress(event)

    def _federate(self, experiment: Experiment) -> DealtData:
        with tempfile.TemporaryDirectory() as nowhere:
            by_name = ready_sites(experiment, Path(nowhere), self._once)
        sites = by_name.values()
        if not any(len(site.data.test) for site in sites):
            raise InputError("A benchmark compares scores on test data, and there is none. Set data.test.")
        if experiment.seed == self._plan.seeds[0]:
            self._facts[_up_to_strategy(experiment)] = facts_of(by_name)
            for warning in (w for site in sites for w in site.data.warnings):
                self._once(Event(text=f"Warning: {warning}"))
        task = next(iter(sites)).data.summary().task
        return DealtData(fingerprints(by_name), task)


def _setting(key: str) -> str:
    """An option, such as `train.optimiser_options.momentum`, is judged with the table that holds it."""
    return ".".join(key.split(".")[:2])


def _parts(cell: Cell) -> set[object]:
    return {cell.label, *cell.varied.items()}


def _up_to_strategy(experiment: Experiment) -> str:
    return experiment.model_dump_json(exclude={"query": {"strategy", "options"}})


def _tested(config: DataConfig, seed: int) -> list[tuple[int, str]]:
    """The test samples and their labels, wherever they are dealt."""
    sites = data.federate(data.load(config), config, seed).values()
    rows = np.concatenate([site.test.rows for site in sites])
    return sorted(zip(rows, np.concatenate([site.test_truth.names for site in sites]), strict=True))


def _different(out: Path, changes: list[str], remedy: str = "") -> InputError:
    return InputError(
        f"{out} holds a different benchmark: {'; '.join(changes)}. "
        f"Restore the settings to add to it{remedy}, or choose another output folder."
    )
