"""A study remembers its experiment file, so that the page can resume it as its command would."""

import os
from pathlib import Path

from feal.config import Experiment
from feal.config.origin import Source
from feal.storage import records
from feal.storage.folders import RunFolder


def remember(experiment: Experiment, out: Path) -> None:
    """Note where the experiment came from, once the run in `out` has accepted it."""
    file = RunFolder(out).source_file
    if experiment.query.oracle == "human" and (source := experiment.source):
        # The path is relative, so that a project can be moved or copied whole.
        relative = Path(os.path.relpath(source.file, out.resolve()))
        records.write(file, Source(file=relative, settings=source.settings))
    else:
        file.unlink(missing_ok=True)


def recalled(out: Path) -> Source | None:
    if not (file := RunFolder(out).source_file).is_file():
        return None
    source = records.read(Source, file)
    return Source(file=(out / source.file).resolve(), settings=source.settings)
