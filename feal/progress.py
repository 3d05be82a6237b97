"""A run reports its progress as events, to whoever is watching."""

import time
from collections.abc import Callable

from pydantic import BaseModel

FEATURES = "features"
"""The name of the work of computing features begins with this."""


class Event(BaseModel):
    """A step of some work when `total` is set, and otherwise a note that should stay on the screen."""

    text: str
    done: float = 0
    total: float = 0
    work: str = "run"
    finished: int | None = None
    """The cycle that has just been saved, on the note that sums it up."""

    @property
    def is_features(self) -> bool:
        return self.work.startswith(FEATURES)


Progress = Callable[[Event], None]


def silent(event: Event) -> None:
    """Ignore progress."""


class Pace:
    """It estimates the time that each piece of work has left, from the steps that it has been shown."""

    def __init__(self) -> None:
        self._steps: dict[str, list[tuple[float, float]]] = {}

    def left(self, step: Event) -> float | None:
        """Note a step, and give the seconds until its work is done, once they can be told."""
        steps = self._steps.setdefault(step.work, [])
        if steps and step.done < steps[-1][1]:  # The work has begun again.
            steps.clear()
        if step.done >= step.total:
            del self._steps[step.work]
            return None
        if not steps or step.done > steps[-1][1]:
            steps[2:] = [(time.monotonic(), step.done)]
        if len(steps) < 3:
            return None
        # The first step pays for starting up, so the pace is taken from the second on.
        (began, done_before), (now, done) = steps[1:]
        return (now - began) * (step.total - done) / (done - done_before)


class Lines:
    """Prints every note, and a step with the time left every few seconds. For logs and pipes."""

    def __init__(self, write: Callable[[str], None], every: float = 10.0) -> None:
        self._write, self._every = write, every
        self._pace, self._printed = Pace(), time.monotonic()

    def __call__(self, event: Event) -> None:
        if not event.total:
            self._write(event.text)
        elif (left := self._pace.left(event)) is not None and time.monotonic() - self._printed >= self._every:
            self._write(f"{event.text}: {event.done / event.total:.0%} done, about {duration(left)} left")
            self._printed = time.monotonic()


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


print_lines: Progress = Lines(lambda line: print(line, flush=True))
