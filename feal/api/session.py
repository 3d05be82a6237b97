"""One call from Python puts the caller's data and objects into its experiment, and raises its warnings."""

import inspect
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

from feal.config import Experiment, objects, parsing
from feal.errors import FealError, InputError
from feal.progress import Event, Progress
from feal.storage.records import RunRecord

Described: TypeAlias = Experiment | str | os.PathLike[str] | None

PREFIX = "Warning: "


@contextmanager
def session(
    described: Described, data: object, out: Path | None = None
) -> Iterator[tuple[Experiment, list[str]]]:
    """Yield the experiment and its plug-ins' references, to which the caller adds any others that it runs."""
    if not isinstance(described, Experiment | str | os.PathLike | None):
        raise InputError(
            f"The experiment should be an Experiment, a file or a preset, not a {type(described).__name__}. "
            "Settings go to feal.Experiment.load(None, settings), and samples to data=."
        )
    experiment = described if isinstance(described, Experiment) else Experiment.load(described)
    with _plain_messages(), ExitStack() as stack:
        if data is None and objects.is_reference(experiment.data.source):
            data = objects.find(experiment.data.source)
        code = {key: name for key, name in experiment.plugins().items() if key != "data.source"}
        settings = {key: objects.refreshed(ref) for key, ref in code.items() if objects.is_reference(ref)}
        references = list(settings.values())
        if isinstance(data, str | os.PathLike):
            settings["data.source"] = parsing.path_text(data)
        elif data is not None:
            from feal.data import memory
            from feal.storage.folders import RunFolder

            # Images are sized as they are read, so a stored run or benchmark must have its say first.
            begun = out and next(out.glob(f"**/{RunFolder.run_file.name}"), None)
            config = (RunFolder(begun.parent).as_resumed(experiment) if begun else experiment).data
            held = memory.hold(_read(data) if callable(data) else data, config)
            settings["data.source"] = objects.refer(held, "data")
            stack.callback(objects.forget, settings["data.source"])
        stack.callback(objects.excuse_changes, references)
        yield experiment.updated(settings), references


def _read(reader: objects.Plugin) -> object:
    try:
        return reader()
    except Exception as error:
        name = objects.name_of(reader)
        raise InputError(f"The reader {name} failed: {type(error).__name__}: {error}") from error


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Messages name an object as its user does, without the digest."""
    try:
        yield
    except FealError as error:
        error.args = tuple(objects.PREFIX.sub("", str(text)) for text in error.args)
        raise


class DataWarnings:
    """This `Progress` raises each warning once, as soon as it is known, and passes all events on."""

    def __init__(self, show: Progress) -> None:
        self._show = show
        self.raised: list[str] = []

    def __call__(self, event: Event) -> None:
        self._show(event)
        if event.text.startswith(PREFIX):
            self._raise(event.text.removeprefix(PREFIX))

    def add_stored(self, runs: Iterable[RunRecord]) -> None:
        """A run that is resumed has said its warnings to an earlier process."""
        for run in runs:
            for text in *run.warnings, *run.caveats:
                self._raise(text)

    def _raise(self, text: str) -> None:
        if text not in self.raised:
            self.raised.append(text)
            warnings.warn(text, UserWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """Find the `stacklevel` of the line that called feal."""
    frame, depth, outermost = inspect.currentframe(), 0, 0
    while frame:
        if frame.f_globals.get("__name__", "").startswith("feal."):
            outermost = depth
        frame, depth = frame.f_back, depth + 1
    return outermost + 1
