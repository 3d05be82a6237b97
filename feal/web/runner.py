"""The page can resume a simulation's run, in a thread of its server."""

import threading
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from feal import engines
from feal.config import Experiment, objects
from feal.config.changes import changed
from feal.engines import source
from feal.errors import FealError, InputError, WaitingForLabels
from feal.progress import Event, Pace, Progress, duration
from feal.storage.folders import RunFolder


class Activity(BaseModel):
    """What the run is doing, for the page's progress bar."""

    running: bool = False
    text: str = ""
    share: float = 0
    error: str | None = None


class Edits(BaseModel):
    """What the experiment file says that the run has not yet taken in."""

    notes: list[str] = []
    are_pending: bool = False
    added_cycles: int = 0


class Runner:
    """Resumes one run, when the page asks for the next cycle."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = RunFolder(folder), threading.Lock()
        self.activity, self._pace = Activity(), Pace()

    @property
    def can_resume(self) -> bool:
        """A run cannot be resumed from a real centre, or where it needs objects from a Python session."""
        if not (self._folder.run_file.is_file() and self._folder.sites.is_dir()):
            return False
        return not any(map(objects.is_reference, self._folder.run().experiment.plugins().values()))

    def experiment(self) -> Experiment:
        """Read the experiment file again, as the command would, or else take the stored run's."""
        found = source.recalled(self._folder.path)
        if found and found.file.is_file():
            return Experiment.load(found.file, found.settings).accepted()
        return self._folder.run().experiment

    def edits(self) -> Edits:
        if not (self.can_resume and (found := source.recalled(self._folder.path))):
            return Edits()
        if not found.file.is_file():
            return Edits(notes=[f"{found.file} is gone, so the study goes on with the settings that it has."])
        try:
            now = self._folder.as_resumed(self.experiment())
        except InputError as error:
            return Edits(notes=[str(error)])
        stored = self._folder.run().experiment
        notes = [f"{found.file.name} has changed: {change}." for change in changed(stored, now).values()]
        return Edits(
            notes=notes, are_pending=bool(notes), added_cycles=now.query.cycles - stored.query.cycles
        )

    def start(self) -> None:
        with self._lock:
            if not self.activity.running:
                self.activity, self._pace = Activity(running=True, text="Reading the answers"), Pace()
                threading.Thread(target=self._work, daemon=True).start()

    def resume(self, experiment: Experiment, progress: Progress) -> None:
        """Run until the study needs labels again, or ends and has its report."""
        with suppress(WaitingForLabels):
            engines.execute(experiment, self._folder.path, progress)
            progress(Event(text="Writing the report", done=1, total=1, work="report"))
            engines.conclude(self._folder.path)

    def _work(self) -> None:
        try:
            self.resume(self.experiment(), self._show)
        except Exception as error:
            self.activity = Activity(error=str(error) if isinstance(error, FealError) else repr(error))
        else:
            self.activity = Activity()

    def _show(self, event: Event) -> None:
        if not event.total:
            return
        if event.work == "run":  # Its total is the whole study, and the page waits for one cycle.
            self.activity = Activity(running=True, text=event.text, share=event.done % 1)
        else:
            left = self._pace.left(event)
            text = event.text if left is None else f"{event.text}, about {duration(left)} left"
            self.activity = Activity(running=True, text=text, share=event.done / event.total)
