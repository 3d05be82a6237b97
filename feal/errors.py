"""These are the failures that a user can act on. Each has an exit status and needs no traceback."""

import difflib
from collections.abc import Iterable


class FealError(Exception):
    """A run could not go on. What it had finished is kept, and the same command resumes it."""

    exit_status = 1


class InputError(FealError, ValueError):
    """The experiment or the data is wrong. The message names the file, row or key, and the remedy."""

    exit_status = 2


class WaitingForLabels(FealError):
    """The run is saved, and goes on when annotators have answered. The message tells them how."""

    exit_status = 3


class Unfinished(FealError):
    """A site ran out of time while it computed features. They are kept, so it goes on when asked again."""


def clause(error: Exception) -> str:
    """A library's error without its full stop, to stand inside a sentence of a message."""
    return str(error).rstrip(".")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown `word`: the nearest name, or else all of them."""
    names = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {abridged(names.values(), 20)}."


def abridged(items: Iterable[str], most: int = 10) -> str:
    """The first few items for a message, as in `a, b, …`."""
    every = list(items)
    return ", ".join(every[:most]) + ", …" * (len(every) > most)


def listed(items: Iterable[str], most: int = 6) -> str:
    """The first few items for a message and a count of the rest, as in `a, b and 3 more`."""
    every = list(items)
    return ", ".join(every[:most]) + f" and {len(every) - most:,} more" * (len(every) > most)
