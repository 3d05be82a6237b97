"""Workers run a benchmark's trials, each with its share of the machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from feal import engines
from feal.benchmark.plan import Trial
from feal.config import Experiment
from feal.errors import FealError, InputError
from feal.machine import cores
from feal.progress import Event, Progress

Ending = tuple[Trial, str | None]
"""A trial, and why it failed if it did."""


@dataclass(frozen=True)
class Resources:
    """What trials are given to run on. Whatever is None is worked out from the machine or the cluster."""

    workers: int | None = None
    ray_address: str | None = None
    cpus: float | None = None
    gpus: float | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers should be at least 1, but is {self.workers}.")
        for flag, share, least in ("--cpus-per-trial", self.cpus, 0.01), ("--gpus-per-trial", self.gpus, 0):
            if share is not None and not (least <= share < math.inf and (share <= 1 or share % 1 == 0)):
                raise InputError(f"{flag} should be from {least} to 1, or a whole number, but is {share}.")

    def cpus_for(self, trials: list[Trial]) -> float:
        return self.cpus or max(trial.experiment.threads for trial in trials)

    def local_workers(self, trials: list[Trial]) -> int:
        """A Flower simulation spreads its sites over the cores itself, so by default one runs at a time."""
        flower = any(trial.experiment.engine == "flower" for trial in trials)
        fitting = 1 if flower else max(1, int(cores() / self.cpus_for(trials)))
        return min(self.workers or fitting, len(trials))


class Workers(Protocol):
    """Workers take a run as it stands in its folder, and leave it there as far as it got."""

    @property
    def capacity(self) -> int: ...

    def start(self, trial: Trial, folder: Path) -> None: ...

    def wait(self, on_share: Callable[[float], None]) -> Ending:
        """Wait until one trial has ended. `on_share` may be told how far it is."""


class LocalWorker:
    """The one worker that is this process."""

    capacity = 1

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def start(self, trial: Trial, folder: Path) -> None:
        self._trial, self._folder = trial, folder

    def wait(self, on_share: Callable[[float], None]) -> Ending:
        def progress(event: Event) -> None:
            if event.is_features:
                self._progress(event)
            elif event.work == "run" and event.done < event.total:
                on_share(event.done / event.total)

        return self._trial, attempt(self._trial.experiment, self._folder, self._trial.until, progress)


def attempt(experiment: Experiment, folder: Path, until: int | None, progress: Progress) -> str | None:
    """Run a trial, and say what went wrong if anything did."""
    try:
        engines.execute(experiment, folder, progress, until)
    except FealError as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
