"""A benchmark keeps `benchmark.json` up to date, and gathers the finished trials' tables."""

from collections.abc import Iterable
from pathlib import Path

from feal.benchmark.plan import Plan, Trial
from feal.report.results import Run
from feal.storage import records, store
from feal.storage.folders import BenchmarkFolder, RunFolder
from feal.storage.records import BenchmarkRecord, SkippedCell, TrialRecord
from feal.targets import score_kind


def finished(out: Path) -> list[TrialRecord]:
    """The trials that earlier commands completed. One whose folder has been deleted is missing again."""
    if not BenchmarkFolder(out).benchmark_file.exists():
        return []
    trials = BenchmarkFolder(out).benchmark().trials
    return [trial for trial in trials if trial.done and RunFolder(out / trial.folder).model_file.exists()]


class TrialLog:
    """The record of the plan's trials, and of those finished earlier that it does not name."""

    def __init__(
        self,
        out: Path,
        plan: Plan,
        trials: list[Trial],
        earlier: list[TrialRecord],
        skipped: list[SkippedCell],
    ) -> None:
        self._out, self._plan, self._skipped = out, plan, skipped
        self.trials = {trial.folder: trial.record() for trial in trials}
        for record in earlier:
            self.trials[record.folder] = record
        self._save()

    def enter(self, trial: Trial, error: str | None) -> None:
        record = self.trials[trial.folder]
        record.done, record.error = error is None, error
        self._save()

    def write_tables(self) -> None:
        for name, (header, rows) in tables(self._out, self.trials.values(), list(self._plan.vary)).items():
            store.write_csv(getattr(BenchmarkFolder(self._out), name), header, rows)

    def _save(self) -> None:
        record = BenchmarkRecord(
            experiment=self._plan.as_resumed(self._plan.experiment),
            trials=list(self.trials.values()),
            skipped=self._skipped,
            control=self._plan.control,
            metric=self._plan.metric,
        )
        records.write(BenchmarkFolder(self._out).benchmark_file, record)


def tables(
    out: Path, trials: Iterable[TrialRecord], keys: list[str]
) -> dict[str, tuple[list[str], list[tuple[object, ...]]]]:
    """The header and the rows of `metrics` and of `costs`, with a column for each of the varied `keys`."""
    metrics: list[tuple[object, ...]] = []
    costs: list[tuple[object, ...]] = []
    for trial in (trial for trial in trials if trial.done):
        folder, varied = RunFolder(out / trial.folder), [trial.varied[key] for key in keys]
        run, cycles = folder.run(), folder.cycles()
        metrics += [(trial.strategy, *row[1:], *varied) for row in records.metric_rows(run, cycles)]
        costs += [(trial.strategy, *row[1:], *varied) for row in records.cost_rows(run, cycles)]
    return {
        "metrics": ([*records.METRIC_COLUMNS, *keys], metrics),
        "costs": ([*records.COST_COLUMNS, *keys], costs),
    }


def headline(folder: Path, metric: str | None) -> str:
    run = Run.read(folder, score_kind(metric) if metric else None)
    return f"no {run.metric.title}" if run.final is None else f"pooled {run.metric.title} {run.final:.3f}"
