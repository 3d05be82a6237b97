"""Runs' folders as things that can be copied and sent."""

import shutil
from contextlib import suppress
from pathlib import Path

from feal.config import Experiment
from feal.config.changes import plugin_digests
from feal.storage import store
from feal.storage.records import RunFolder

Files = dict[str, bytes]


def pack(folder: Path) -> Files:
    """Without the lock and half-written files, whose names begin with a dot."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unpack(files: Files, folder: Path, experiment: Experiment) -> None:
    """Make `folder` hold these files as a run of `experiment`. A crash leaves no part of a run there."""
    incoming = RunFolder(folder.with_name(f".{folder.name}.incoming"))
    remove(incoming.path)
    for name, content in files.items():
        store.write_bytes(incoming.path / name, content)
    for run in incoming.path, *incoming.path.glob("alone/*"):
        _relabel(RunFolder(run), experiment)
    remove(folder)
    if files:
        incoming.path.rename(folder)


def remove(folder: Path) -> None:
    outgoing = folder.with_name(f".{folder.name}.outgoing")
    shutil.rmtree(outgoing, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(outgoing), ignore_errors=True)


def drop_state(folder: Path) -> None:
    """A finished trial has no next query. Personal models stay, since they predict."""
    for file in folder.glob("sites/*/state/*"):
        if not file.name.startswith("personal-"):
            file.unlink(missing_ok=True)
    for state in folder.glob("sites/*/state"):
        with suppress(OSError):
            state.rmdir()


def _relabel(folder: RunFolder, experiment: Experiment) -> None:
    if folder.run_file.exists():
        update = {"experiment": experiment, "plugins": plugin_digests(experiment)}
        store.write_json(folder.run_file, folder.run().model_copy(update=update).model_dump(mode="json"))
    if folder.model_file.exists():
        header, weights = folder.model()
        header.experiment = experiment
        folder.save_model(header, weights)
