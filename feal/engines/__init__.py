"""An engine carries messages between the server and the sites: `local` in this process, or `flower`.

Flower imports this package in every process that it starts, so torch is imported only when it is needed.
"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from feal.config import Experiment
from feal.errors import WaitingForLabels
from feal.progress import Progress


def execute(experiment: Experiment, out: Path, progress: Progress, until: int | None = None) -> None:
    """Run or resume a simulation on the experiment's engine, to its end or to cycle `until`."""
    from feal.engines import source

    try:
        _execute(experiment, out, progress, until)
    except WaitingForLabels:
        source.remember(experiment, out)
        raise
    source.remember(experiment, out)


def _execute(experiment: Experiment, out: Path, progress: Progress, until: int | None) -> None:
    from feal.engines import checks, local
    from feal.server import serve
    from feal.storage.folders import RunFolder

    with _held(out):
        experiment = RunFolder(out).as_resumed(experiment)
        sites = checks.ready_sites(experiment, out, progress)
        if experiment.engine == "local":
            serve(experiment, out, local.InProcess(sites, progress), progress, until)
            return
    from feal.engines.flower import simulation

    simulation.simulate(experiment, list(sites), out, progress, until)


def preflight(experiment: Experiment, out: Path, progress: Progress) -> list[str]:
    """Decode the data, refuse bad input before anything is started or written, and name the sites."""
    from feal.engines import checks

    with _held(out):
        return list(checks.ready_sites(experiment, out, progress))


def _held(out: Path) -> AbstractContextManager[None]:
    """A stored run is held from before its data is read, or an erasure could come in between."""
    from feal.storage import store
    from feal.storage.folders import RunFolder

    return store.reserved(out) if RunFolder(out).run_file.exists() else nullcontext()


def conclude(
    out: Path,
    metric: str | None = None,
    control: str | None = None,
    samples: bool = True,
    budgets: str | None = None,
) -> str:
    """Write the report, and return the closing table with the report's path."""
    from feal import report

    summary = report.summary(out, metric, control)
    return f"{summary}\n\nReport: {report.write(out, metric, control, samples, budgets)}"
