"""The failures that a user is expected to act on. Each has an exit status and needs no traceback."""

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


def clause(error: Exception) -> str:
    """A library's error without its full stop, to stand inside a sentence of a message."""
    return str(error).rstrip(".")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown `word`: the nearest name, or else all of them."""
    names = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    listed = list(names.values())
    return f"Choose from: {', '.join(listed[:20])}{', …' if len(listed) > 20 else ''}."
