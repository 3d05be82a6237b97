"""The driver finds the trials that a benchmark's folder lacks, and hands them to workers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from feal.benchmark import folders, results
from feal.benchmark.checks import Checks
from feal.benchmark.plan import Plan, Trial
from feal.benchmark.workers import Ending, LocalWorker, Resources, Workers
from feal.errors import FealError
from feal.progress import Event, Progress
from feal.server import opening
from feal.storage import store
from feal.storage.folders import BenchmarkFolder, RunFolder

FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Outcome:
    """How many trials a benchmark's folder holds after a command, and which failed."""

    done: int
    """The finished trials in the folder, earlier ones included."""
    failures: dict[str, str]

    def raise_failures(self) -> None:
        if not (count := len(self.failures)):
            return
        lines = [f"  {trial}: {error}" for trial, error in list(self.failures.items())[:FAILURES_SHOWN]]
        if count > FAILURES_SHOWN:
            lines.append("  The rest are in benchmark.json.")
        summary = f"{count} of {count + self.done} trials failed. The same command tries them again."
        raise FealError("\n".join([summary, *lines]))


def run(plan: Plan, out: Path, resources: Resources, progress: Progress) -> Outcome:
    folder = BenchmarkFolder(out)
    if not folder.benchmark_file.exists():
        opening.require_empty(out)
    elif folder.runs():
        plan = plan.adding_to(folder.benchmark().experiment)
    checks = Checks(plan, progress)
    checks.require_control(results.finished(out))
    trials, skipped = checks.possible(results.finished(out))
    failures: dict[str, str] = {}
    with store.exclusive(out):
        earlier = results.finished(out)
        checks.require_agreement(earlier, out)
        for record in earlier[:1]:
            checks.require_metric(out / record.folder)
        log = results.TrialLog(out, plan, trials, earlier, skipped)
        missing = [trial for trial in trials if not log.trials[trial.folder].done]
        if already := len(trials) - len(missing):
            progress(Event(text=f"{already} of {len(trials)} trials are already done in {out}."))
        try:
            with _workers(missing, resources, checks, progress) as workers:
                endings = Dispatcher(missing, out, checks, progress).run(workers)
                for count, (trial, error) in enumerate(endings, already + 1):
                    log.enter(trial, error)
                    if error is None:
                        folders.drop_state(out / trial.folder)
                    else:
                        failures[str(trial)] = error
                    result = (
                        f"failed. {error}" if error else results.headline(out / trial.folder, plan.metric)
                    )
                    progress(Event(text=f"Trial {count} of {len(trials)} ({trial}): {result}"))
        finally:
            log.write_tables()
    return Outcome(sum(trial.done for trial in log.trials.values()), failures)


def _workers(
    trials: list[Trial], resources: Resources, checks: Checks, progress: Progress
) -> AbstractContextManager[Workers]:
    if not trials or (resources.ray_address is None and resources.local_workers(trials) == 1):
        return nullcontext(LocalWorker(progress))
    from feal.benchmark import cluster

    return cluster.workers(trials, resources, checks, progress)


class Dispatcher:
    """The queue of a benchmark's work. First cycles go first, so that no worker waits for one at the end."""

    def __init__(self, trials: list[Trial], out: Path, checks: Checks, progress: Progress) -> None:
        self._out, self._checks, self._progress = out, checks, progress
        self._fresh = {trial for trial in trials if not self._cycles_done(trial)}
        starts = dict.fromkeys(trial.start for trial in trials if trial.start and trial in self._fresh)
        self._waiting = [*(start for start in starts if not self._cycles_done(start)), *trials]
        self._running: set[Trial] = set()
        self._awaited = {trial for trial in self._waiting if trial.until}
        self._done, self._total = 0, sum(map(_cycles, self._waiting))

    def run(self, workers: Workers) -> Iterator[Ending]:
        while self._waiting or self._running:
            while len(self._running) < workers.capacity and (trial := self._next()):
                if edit := self._checks.edited(trial):
                    yield from self._ended(trial, edit)
                else:
                    workers.start(trial, self._prepared(trial))
            if self._running:
                trial, error = workers.wait(self._show)
                if edit := self._checks.edited(trial):
                    folders.remove(self._out / trial.folder)
                yield from self._ended(trial, edit or error)
                if not (edit or error):
                    self._checks.require_metric(self._out / trial.folder)

    def _ended(self, trial: Trial, error: str | None) -> Iterator[Ending]:
        """A first cycle is no trial, but its failure is that of all that start from it."""
        self._running.discard(trial)
        self._awaited.discard(trial)
        self._done += _cycles(trial)
        self._show(0)
        if not trial.until:
            yield trial, error
        elif error is not None:
            for orphan in [t for t in self._waiting if t.start is trial and t in self._fresh]:
                self._waiting.remove(orphan)
                yield from self._ended(orphan, error)

    def _next(self) -> Trial | None:
        if trial := next((trial for trial in self._waiting if trial.start not in self._awaited), None):
            self._waiting.remove(trial)
            self._running.add(trial)
        return trial

    def _prepared(self, trial: Trial) -> Path:
        folder = self._out / trial.folder
        if trial.start and trial in self._fresh:
            folders.unpack(folders.pack(self._out / trial.start.folder), folder, trial.experiment)
        return folder

    def _cycles_done(self, trial: Trial) -> int:
        """An unfinished run that cannot go on, as after a plug-in has been mended, is removed."""
        folder = RunFolder(self._out / trial.folder)
        try:
            if folder.run_file.exists() and self._checks.resumable(trial, folder.run()):
                return min(folder.model()[0].cycle, len(folder.cycles())) if folder.model_file.exists() else 0
        except store.DamagedFile as error:
            self._progress(Event(text=f"{error} That run starts again."))
        folders.remove(folder.path)
        return 0

    def _show(self, share: float) -> None:
        done = self._done + share * max(map(_cycles, self._running), default=0)
        self._progress(Event(text="Trials", done=done, total=self._total, work="benchmark"))


def _cycles(trial: Trial) -> int:
    """A trial's part of the work is the number of cycles that it trains."""
    return trial.until or max(1, trial.experiment.query.cycles - bool(trial.start))
