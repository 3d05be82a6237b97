"""Running what a benchmark's folder lacks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from feal.benchmark import folders, results
from feal.benchmark.checks import Checks
from feal.benchmark.plan import Plan, Trial
from feal.benchmark.schedule import Schedule
from feal.benchmark.workers import InProcess, Resources, Workers
from feal.errors import FealError
from feal.progress import Event, Progress
from feal.server import opening
from feal.storage import store
from feal.storage.folders import BenchmarkFolder

FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Outcome:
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
    if not BenchmarkFolder(out).benchmark_file.exists():
        opening.require_empty(out)
    elif BenchmarkFolder(out).runs():
        plan = plan.adding_to(BenchmarkFolder(out).benchmark().experiment)
    checks = Checks(plan, progress)
    checks.control(results.finished(out))
    trials, skipped = checks.possible(results.finished(out))
    failures: dict[str, str] = {}
    with store.exclusive(out):
        earlier = results.finished(out)
        checks.agreement(earlier, out)
        for record in earlier[:1]:
            checks.metric(out / record.folder)
        book = results.Results(out, plan, trials, earlier, skipped)
        missing = [trial for trial in trials if not book.trials[trial.folder].done]
        if already := len(trials) - len(missing):
            progress(Event(text=f"{already} of {len(trials)} trials are already done in {out}."))
        try:
            with _workers(missing, resources, checks, progress) as workers:
                endings = Schedule(missing, out, checks, progress).run(workers)
                for count, (trial, error) in enumerate(endings, already + 1):
                    book.enter(trial, error)
                    if error is None:
                        folders.drop_state(out / trial.folder)
                    else:
                        failures[str(trial)] = error
                    result = (
                        f"failed. {error}" if error else results.headline(out / trial.folder, plan.metric)
                    )
                    progress(Event(text=f"Trial {count} of {len(trials)} ({trial}): {result}"))
        finally:
            book.write_tables()
    return Outcome(sum(trial.done for trial in book.trials.values()), failures)


def _workers(
    trials: list[Trial], resources: Resources, checks: Checks, progress: Progress
) -> AbstractContextManager[Workers]:
    if not trials or (resources.ray_address is None and resources.local_workers(trials) == 1):
        return nullcontext(InProcess())
    from feal.benchmark import cluster

    return cluster.workers(trials, resources, checks, progress)
