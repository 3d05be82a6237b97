"""The ways of carrying messages between the coordinator and the sites.

Flower imports this package in every process that it starts, so torch is imported only when it is needed.
"""

from pathlib import Path

from feal.config import Experiment
from feal.progress import Progress


def execute(experiment: Experiment, out: Path, progress: Progress, until: int | None = None) -> None:
    """Run or resume a simulation on the experiment's engine, to its end or to cycle `until`."""
    from feal.coordinator import coordinate, meant
    from feal.engines import checks, local

    experiment = meant(experiment, out)
    sites = checks.ready_sites(experiment, out, progress)
    if experiment.engine == "local":
        coordinate(experiment, out, local.InProcess(sites, progress), progress, until)
    else:
        from feal.engines import flower

        flower.simulate(experiment, out, progress, until)


def preflight(experiment: Experiment, out: Path, progress: Progress) -> None:
    """Decode the data, and refuse bad input before anything is started or written."""
    from feal.engines import checks

    checks.ready_sites(experiment, out, progress)


def conclude(out: Path, metric: str | None = None, control: str | None = None, samples: bool = True) -> str:
    """Write the report, and return the closing table with the report's path."""
    from feal import report

    return f"{report.summary(out, metric, control)}\n\nReport: {report.write(out, metric, control, samples)}"
