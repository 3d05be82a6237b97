"""The page can resume a simulation's run, in a thread of its server."""

import threading
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from feal import engines
from feal.config import objects
from feal.errors import FealError, WaitingForLabels
from feal.progress import Event
from feal.storage.folders import RunFolder


class Activity(BaseModel):
    """What the run is doing, for the page's progress bar."""

    running: bool = False
    text: str = ""
    share: float = 0
    error: str | None = None


class Runner:
    """Resumes one run, when the page asks for the next cycle."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = RunFolder(folder), threading.Lock()
        self.activity = Activity()

    @property
    def can_resume(self) -> bool:
        """A run cannot be resumed from a real centre, or where it needs objects from a Python session."""
        if not (self._folder.run_file.is_file() and self._folder.sites.is_dir()):
            return False
        return not any(map(objects.is_reference, self._folder.run().experiment.plugins().values()))

    @property
    def has_plugins(self) -> bool:
        return bool(self._folder.run().experiment.plugins())

    def start(self) -> None:
        with self._lock:
            if not self.activity.running:
                self.activity = Activity(running=True, text="Reading the answers")
                threading.Thread(target=self._work, daemon=True).start()

    def resume(self) -> None:
        """Run until the study needs labels again, or ends."""
        with suppress(WaitingForLabels):
            engines.execute(self._folder.run().experiment, self._folder.path, self._show)
        if self._folder.cycles():
            self.activity = Activity(running=self.activity.running, text="Writing the report", share=1)
            engines.conclude(self._folder.path)

    def _work(self) -> None:
        try:
            self.resume()
        except Exception as error:
            self.activity = Activity(error=str(error) if isinstance(error, FealError) else repr(error))
        else:
            self.activity = Activity()

    def _show(self, event: Event) -> None:
        if event.total:
            share = event.done % 1 if event.work == "run" else event.done / event.total
            self.activity = Activity(running=self.activity.running, text=event.text, share=share)
