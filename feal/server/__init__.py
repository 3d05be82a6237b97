"""The server's side of a run. It holds no data, and sees the sites' replies alone."""

from pathlib import Path

from feal.config import Experiment
from feal.federation.messages import Transport
from feal.progress import Progress
from feal.server import cycles, local_only
from feal.storage.folders import RunFolder


def serve(
    experiment: Experiment,
    out: Path,
    transport: Transport,
    progress: Progress,
    until: int | None = None,
    real: bool = False,
) -> None:
    """Run or resume an experiment in `out`, to its end or to cycle `until`. `real` sites are centres."""
    step = local_only.run_cycle if experiment.train.sharing == "local" else cycles.run_cycle
    cycles.run_cycles(experiment, RunFolder(out), transport, progress, until, real, step)
