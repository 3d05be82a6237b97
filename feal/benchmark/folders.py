"""A run's folder can be packed, sent to a worker, and unpacked as another trial's start."""

import shutil
from contextlib import suppress
from itertools import chain
from pathlib import Path

from feal.config import Experiment
from feal.config.changes import plugin_digests
from feal.storage import records, store
from feal.storage.folders import RunFolder, SiteFolder

Files = dict[str, bytes]


def pack(folder: Path) -> Files:
    """Read a folder's files, without the lock and half-written ones, whose names begin with a dot."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unpack(files: Files, folder: Path, experiment: Experiment) -> None:
    """Make `folder` hold these files as a run of `experiment`. It is no run until it has all of them."""
    incoming = RunFolder(folder.with_name(f".{folder.name}.incoming"))
    shutil.rmtree(incoming.path, ignore_errors=True)
    for name, content in files.items():
        store.write_bytes(incoming.path / name, content)
    for run in incoming.with_local_only():
        _relabel(run, experiment)
    remove(folder)
    if not folder.exists():
        if files:
            incoming.path.rename(folder)
        return
    for name in sorted(files, key=lambda name: name == incoming.run_file.name):
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (incoming.path / name).replace(folder / name)
    shutil.rmtree(incoming.path, ignore_errors=True)


def remove(folder: Path) -> None:
    """Remove a run's records, and leave any files that people have put among them."""
    RunFolder(folder).run_file.unlink(missing_ok=True)  # Whatever a crash leaves is then no run.
    for path in [*sorted(folder.rglob("*"), reverse=True), folder]:
        if path.is_dir():
            with suppress(OSError):
                path.rmdir()
        elif RunFolder(folder).is_record(path):
            path.unlink()


def drop_state(folder: Path) -> None:
    """A finished trial has no next query. Personal models stay, since they predict."""
    for site in map(SiteFolder, RunFolder(folder).sites.glob("*")):
        models = site.training_state, site.global_model, site.set_threshold, site.probe
        for file in chain(*models, site.memory, site.site_memory):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            site.global_model(0).parent.rmdir()


def _relabel(folder: RunFolder, experiment: Experiment) -> None:
    if folder.run_file.exists():
        update = {"experiment": experiment, "plugins": plugin_digests(experiment)}
        records.write(folder.run_file, folder.run().model_copy(update=update))
    if folder.model_file.exists():
        header, weights = folder.model()
        header.experiment = experiment
        folder.save_model(header, weights)
