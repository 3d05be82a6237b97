"""A run reports its progress as events, to whoever is watching."""

import time
from collections.abc import Callable

from pydantic import BaseModel


class Event(BaseModel):
    """A step of some work when `total` is set, and otherwise a note that should stay on the screen."""

    text: str
    done: float = 0
    total: float = 0
    work: str = "run"
    finished: int | None = None
    """The cycle that has just been saved, on the note that sums it up."""


Progress = Callable[[Event], None]


def silent(event: Event) -> None:
    """Ignore progress."""


class Lines:
    """Prints every note, and a step with the time left every few seconds. For logs and pipes."""

    def __init__(self, write: Callable[[str], None], every: float = 10.0) -> None:
        self._write, self._every = write, every
        self._printed = time.monotonic()
        self._steps: dict[str, list[tuple[float, float]]] = {}

    def __call__(self, event: Event) -> None:
        if not event.total:
            self._write(event.text)
            return
        now = time.monotonic()
        steps = self._steps.setdefault(event.work, [])
        if event.done >= event.total:
            del self._steps[event.work]
        elif not steps or event.done > steps[-1][1]:
            # The first step pays for starting up, so the pace is taken from the second on.
            steps[2:] = [(now, event.done)]
            if len(steps) > 2 and now - self._printed >= self._every:
                began, done_before = steps[1]
                left = (now - began) * (event.total - event.done) / (event.done - done_before)
                self._write(f"{event.text}: {event.done / event.total:.0%} done, about {duration(left)} left")
                self._printed = now


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


print_lines: Progress = Lines(lambda line: print(line, flush=True))
