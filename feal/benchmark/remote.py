"""A trial runs on a Ray worker, which shares no folder with the driver."""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Self

from feal.benchmark import folders, workers
from feal.benchmark.plan import Trial
from feal.config import Experiment, objects, plugins
from feal.engines.checks import fingerprints
from feal.errors import FealError
from feal.progress import Event
from feal.site import simulated_sites
from feal.storage import migrate, store


@dataclass(frozen=True)
class TrialPayload:
    """All that a worker needs besides data that lies in files."""

    experiment: str
    until: int | None
    folder: str
    files: folders.Files
    plugins: dict[str, bytes]
    objects: bytes
    fingerprints: dict[str, str] | None
    """The fingerprints of the driver's data, where the worker may be on another machine."""

    @classmethod
    def of(cls, trial: Trial, folder: Path, fingerprints: dict[str, str] | None) -> Self:
        experiment, references = migrate.pack(trial.experiment), trial.experiment.plugins()
        code = {
            key: plugins.split(name)[0].read_bytes()
            for key, name in references.items()
            if plugins.in_file(name)
        }
        live = objects.pack(references.values())
        return cls(experiment, trial.until, str(folder), folders.pack(folder), code, live, fingerprints)


class Snapshot(NamedTuple):
    """A run's folder as far as it got. Only the last of a task has `ended`, and may have an `error`.

    One with a `step` holds no files, and only tells how far the worker is with its features.
    """

    files: folders.Files
    ended: bool = False
    error: str | None = None
    step: Event | None = None


def perform(payload: TrialPayload) -> Iterator[Snapshot]:
    """Yield a snapshot after each cycle, from which the trial can go on if a process is lost."""
    snapshots: SimpleQueue[Snapshot] = SimpleQueue()
    with ThreadPoolExecutor(1) as thread:
        ending = thread.submit(_run, payload, snapshots.put)
        ending.add_done_callback(lambda _: snapshots.put(Snapshot({}, ended=True)))
        while not (snapshot := snapshots.get()).ended:
            yield snapshot
        yield ending.result()


def _run(payload: TrialPayload, keep: Callable[[Snapshot], None]) -> Snapshot:
    parent = os.environ.get("RAY_TMPDIR")  # What a killed worker leaves then goes when Ray's files go.
    with tempfile.TemporaryDirectory(prefix="feal-trial-", dir=parent, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, "run")
        experiment = _with_plugins(payload, Path(scratch, "plugins"))
        last = payload.until or experiment.query.cycles

        def progress(event: Event) -> None:
            if event.is_features:
                keep(Snapshot({}, step=event))
            # On Flower the next cycle goes on meanwhile, so the folder would change as it is read.
            if event.finished and event.finished < last and experiment.engine == "local":
                keep(Snapshot(folders.pack(folder)))

        folders.unpack(payload.files, folder, experiment)
        error = _other_data(experiment, folder, payload.fingerprints)
        error = error or workers.attempt(experiment, folder, payload.until, progress)
        if error is None and not payload.until:
            folders.drop_state(folder)
        return Snapshot(folders.pack(folder), True, error and error.replace(str(folder), payload.folder))


def _with_plugins(payload: TrialPayload, scratch: Path) -> Experiment:
    """A file that this machine has too stays in its place, where it can find what lies beside it."""
    experiment, moved = migrate.unpack(payload.experiment), {}
    objects.unpack(payload.objects)
    for key, code in payload.plugins.items():
        file, function = plugins.split(experiment.plugins()[key])
        if not (file.is_file() and file.read_bytes() == code):
            store.write_bytes(copy := scratch / key / file.name, code)
            moved[key] = f"{copy}:{function}"
    return experiment.updated(moved).coming_from(experiment.origin)


def _other_data(experiment: Experiment, folder: Path, expected: dict[str, str] | None) -> str | None:
    if expected is None:
        return None
    node = f"On the node {socket.gethostname()}"
    remedy = "Every node needs the same packages, and the same data at the same path."
    try:
        found = fingerprints(simulated_sites(experiment, folder / "afresh"))
    except FealError as error:
        return f"{node}: {error} {remedy}"
    if found != expected:
        return f"{node}, {experiment.data.source} differs from the driver's. {remedy}"
    return None
