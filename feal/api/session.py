"""The experiment of one call from Python, with the caller's data and objects in it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from feal.config import Experiment, objects, parsing
from feal.errors import FealError, InputError

Described: TypeAlias = Experiment | str | os.PathLike[str] | None


@contextmanager
def session(described: Described, data: object) -> Iterator[tuple[Experiment, list[str]]]:
    """The experiment, and its plug-ins' references, to which the caller adds any others that it runs."""
    if not isinstance(described, Experiment | str | os.PathLike | None):
        raise InputError(
            f"The experiment should be an Experiment, a file or a preset, not a {type(described).__name__}. "
            "Settings go to feal.Experiment.load(None, settings), and samples to data=."
        )
    experiment = described if isinstance(described, Experiment) else Experiment.load(described)
    with ExitStack() as stack:
        stack.enter_context(_plain_messages())
        if data is None and objects.is_reference(experiment.data.source):
            data = objects.find(experiment.data.source)
        own = experiment.plugins()
        own.pop("data.source", None)
        settings = {key: objects.refreshed(name) for key, name in own.items() if objects.is_reference(name)}
        references = list(settings.values())
        if isinstance(data, str | os.PathLike):
            settings["data.source"] = parsing.path_text(data)
        elif data is not None:
            from feal.data import memory

            held = memory.hold(_read(data) if callable(data) else data, experiment.data)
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
