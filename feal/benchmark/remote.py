"""A trial on a Ray worker, which shares no folder with the driver."""

import os
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from feal.benchmark import folders, workers
from feal.benchmark.plan import Trial
from feal.config import Experiment, plugins
from feal.errors import FealError
from feal.progress import silent
from feal.site import simulated_sites
from feal.storage import store


@dataclass(frozen=True)
class Parcel:
    """All that a worker needs besides the data."""

    experiment: str
    until: int | None
    folder: str
    files: folders.Files
    plugins: dict[str, bytes]
    fingerprints: dict[str, str] | None
    """The driver's, where the worker may be on another machine."""

    @classmethod
    def of(cls, trial: Trial, folder: Path, fingerprints: dict[str, str] | None) -> Self:
        experiment = trial.experiment
        code = {key: plugins.split(name)[0].read_bytes() for key, name in experiment.plugins().items()}
        return cls(
            experiment.model_dump_json(), trial.until, str(folder), folders.pack(folder), code, fingerprints
        )


def perform(parcel: Parcel) -> tuple[folders.Files, str | None]:
    """The run's folder as far as it got, and what went wrong if anything did."""
    parent = os.environ.get("RAY_TMPDIR")  # What a killed worker leaves then goes when Ray's files go.
    with tempfile.TemporaryDirectory(prefix="feal-trial-", dir=parent, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, "run")
        experiment = _with_plugins(parcel, Path(scratch, "plugins"))
        folders.unpack(parcel.files, folder, experiment)
        error = _other_data(experiment, folder, parcel.fingerprints)
        error = error or workers.attempt(experiment, folder, parcel.until, silent)
        if error is None and not parcel.until:
            folders.drop_state(folder)
        return folders.pack(folder), error and error.replace(str(folder), parcel.folder)


def _with_plugins(parcel: Parcel, scratch: Path) -> Experiment:
    """A file that this machine has too stays in its place, where it can find what lies beside it."""
    experiment, moved = Experiment.model_validate_json(parcel.experiment), {}
    for key, reference in experiment.plugins().items():
        file, function = plugins.split(reference)
        if not (file.is_file() and file.read_bytes() == parcel.plugins[key]):
            store.write_bytes(copy := scratch / key / file.name, parcel.plugins[key])
            moved[key] = f"{copy}:{function}"
    return experiment.updated(moved)


def _other_data(experiment: Experiment, folder: Path, expected: dict[str, str] | None) -> str | None:
    if expected is None:
        return None
    node = f"On the node {socket.gethostname()}"
    remedy = "Every node needs the same packages, and the same data at the same path."
    try:
        found = {name: site.data.fingerprint for name, site in simulated_sites(experiment, folder).items()}
    except FealError as error:
        return f"{node}: {error} {remedy}"
    if found != expected:
        return f"{node}, {experiment.data.source} differs from the driver's. {remedy}"
    return None
