"""Which sample an answer means. Spreadsheets turn the id `007` into `7` and `3-1` into a date."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property

from feal.errors import InputError
from feal.schema import name_key

# With no digit and no vowel, a ticket is never a number, a date or a word.
_LETTERS = "bcdfghjkmnpqrstv"
_LENGTH = 12


def ticket(fingerprint: str, sample: str) -> str:
    """The site's fingerprint is part of it, so another site's answers never fit."""
    digest = hashlib.sha256(f"{fingerprint}/{sample}".encode()).hexdigest()
    return "".join(_LETTERS[int(digit, 16)] for digit in digest[:_LENGTH])


class Tickets:
    def __init__(self, fingerprint: str, asked: Iterable[str], pool: Sequence[str]) -> None:
        self._pool = pool
        self.owners = {ticket(fingerprint, sample): sample for sample in asked}

    def sample(self, typed_ticket: str, typed_id: str) -> str:
        """By the ticket, and only where there is none by the id."""
        if typed_ticket:
            if (owner := self.owners.get(typed_ticket.lower())) is None:
                raise InputError(
                    f"the ticket '{typed_ticket}' is not in this site's queues. Remove the answer."
                )
            return owner
        if not typed_id:
            raise InputError("there is a label, but no ticket or id. Copy them from the queue.")
        key = name_key(typed_id)
        alike = self._by_key.get(key, [])
        # No spreadsheet makes `007` out of `7`.
        if typed_id in alike and typed_id != key:
            alike = [typed_id]
        if len(alike) > 1:
            raise InputError(
                f"the id '{typed_id}' could be '{alike[0]}' or '{alike[1]}'. Give the ticket too."
            )
        if not alike:
            raise InputError(f"the pool has no sample '{typed_id}'. Mend the id, or remove the answer.")
        return alike[0]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for sample in self._pool:
            found.setdefault(name_key(sample), []).append(sample)
        return found
