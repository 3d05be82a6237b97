"""The data's warnings, raised as Python's own while a run or a comparison goes on."""

import inspect
import warnings
from collections.abc import Iterable

from feal.progress import Event, Progress
from feal.storage.records import RunRecord

PREFIX = "Warning: "


class DataWarnings:
    """A `Progress` that raises each warning once, as soon as it is known, and passes all events on."""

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
    """The `stacklevel` of the line that called feal."""
    frame, depth, outermost = inspect.currentframe(), 0, 0
    while frame:
        if frame.f_globals.get("__name__", "").startswith("feal."):
            outermost = depth
        frame, depth = frame.f_back, depth + 1
    return outermost + 1
