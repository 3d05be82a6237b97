"""A site interrupts its own work when that takes too long."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from feal.errors import FealError, Unfinished


class _OutOfTime(BaseException):
    """This is no `Exception`, so that it passes through a site's handlers."""


@contextmanager
def in_time(seconds: float, discard: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Flower never interrupts a node, and one that hangs would serve no retry.

    One that has saved features meanwhile does not hang, and is asked again.
    """
    from feal.data.cache import Advances  # Flower imports this module in processes that need no data.

    if not hasattr(signal, "SIGALRM"):
        yield
        return

    def expire(*_: object) -> None:
        raise _OutOfTime

    before = Advances.count
    previous = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    except _OutOfTime:
        discard()
        if Advances.count > before:
            raise Unfinished("it is still computing features") from None
        raise FealError(f"it took longer than faults.timeout, {seconds:g} s") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
