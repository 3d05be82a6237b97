"""The driver runs the trials that a benchmark's folder lacks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from feal.benchmark import folders, results
from feal.benchmark.checks import Checks
from feal.benchmark.dispatch import Dispatcher
from feal.benchmark.plan import Plan, Trial
from feal.benchmark.workers import LocalWorker, Resources, Workers
from feal.errors import FealError
from feal.progress import Event, Progress
from feal.server import opening
from feal.storage import store
from feal.storage.folders import BenchmarkFolder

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
        return nullcontext(LocalWorker())
    from feal.benchmark import cluster

    return cluster.workers(trials, resources, checks, progress)
