"""What a benchmark refuses before any training."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from feal.assembly import check_experiment
from feal.benchmark.plan import Plan, Trial
from feal.config import Experiment
from feal.config.changes import differences, plugin_digests
from feal.coordinator import opening
from feal.engines.checks import ready_sites
from feal.errors import InputError
from feal.progress import Event, Progress
from feal.storage.records import CEILING, RunFolder, RunRecord, TrialRecord


@dataclass(frozen=True)
class Federated:
    """The data as one seed and variation deal it to the sites."""

    fingerprints: dict[str, str]
    task: str


class Checks:
    """Loads the data once for each seed and variation, which also fills the cache that the trials read."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self._seen: dict[tuple[object, ...], Federated] = {}
        self._warned: set[str] = set()
        self._digests: dict[Trial, dict[str, str]] = {}

    def settings(self, trials: list[Trial]) -> None:
        for trial in trials:
            check_experiment(trial.experiment)
            for run in filter(None, (trial, trial.start)):
                self._digests[run] = plugin_digests(run.experiment)
        for trial in trials:
            check_experiment(trial.experiment, self.data(trial).task)

    def data(self, trial: Trial) -> Federated:
        seed = trial.experiment.seed
        if (key := (seed, *sorted(trial.varied.items()))) not in self._seen:
            self._seen[key] = self._federate(self._plan.first_cycle(seed, trial.varied).experiment)
        return self._seen[key]

    def agreement(self, finished: list[TrialRecord], out: Path) -> None:
        """Refuse a plan whose trials could not stand beside those that are finished."""
        plan = self._plan
        labels = {CEILING, *(contender.label for contender in plan.contenders)}
        for record in finished:
            if record.varied.keys() != plan.vary.keys():
                before, now = (", ".join(keys) or "nothing" for keys in (record.varied, plan.vary))
                raise _different(out, [f"it varies {before}, and this command varies {now}"])
            start, stored = plan.first_cycle(record.seed, record.varied), RunFolder(out / record.folder).run()
            if record.strategy in labels:
                old, new = stored.experiment, plan.trial(record.strategy, start).experiment
            else:
                old, new = _with_strategy_of(start.experiment, stored.experiment), start.experiment
            if changes := differences(old, new, stored.plugins):
                own = out.joinpath(*Path(record.folder).parts[:2])
                theirs = all("query.strategy" in c or c.startswith("query.options") for c in changes)
                raise _different(out, changes, f", delete {own} to repeat its trials" if theirs else "")
            opening.check_data(stored, self.data(start).fingerprints, out)

    def resumable(self, trial: Trial, stored: RunRecord) -> bool:
        """Whether an unfinished run was begun with these settings, plug-ins and data."""
        same_data = {name: s.fingerprint for name, s in stored.sites.items()} == self.data(trial).fingerprints
        return same_data and not differences(stored.experiment, trial.experiment, stored.plugins)

    def edited(self, trial: Trial) -> str | None:
        """Trials that ran different code must not be averaged."""
        now = plugin_digests(trial.experiment)
        if changed := [key for key, digest in self._digests[trial].items() if now.get(key) != digest]:
            return f"The file behind {changed[0]} was edited while the benchmark ran."
        return None

    def _federate(self, experiment: Experiment) -> Federated:
        with tempfile.TemporaryDirectory() as nowhere:
            sites = ready_sites(experiment, Path(nowhere), self._progress).values()
        if not any(len(site.data.test) for site in sites):
            raise InputError("A benchmark compares scores on test data, and there is none. Set data.test.")
        if experiment.seed == self._plan.seeds[0]:
            for warning in (w for site in sites for w in site.data.warnings if w not in self._warned):
                self._warned.add(warning)
                self._progress(Event(text=f"Warning: {warning}"))
        task = next(iter(sites)).data.summary().task
        return Federated({site.name: site.data.fingerprint for site in sites}, task)


def _with_strategy_of(source: Experiment, experiment: Experiment) -> Experiment:
    return experiment.updated(
        {"query.strategy": source.query.strategy, "query.options": source.query.options}
    )


def _different(out: Path, changes: list[str], remedy: str = "") -> InputError:
    return InputError(
        f"{out} holds a different benchmark: {'; '.join(changes)}. "
        f"Restore the settings to add to it{remedy}, or choose another output folder."
    )
