"""Which sample an answer means. Spreadsheets turn the id `007` into `7` and `3-1` into a date."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from feal.data import Roster
from feal.data.splitting.roster import ticket
from feal.errors import InputError
from feal.schema import name_key
from feal.storage import store


class Erased:
    """What has been erased at a site. It is known by tickets alone, which name nobody."""

    def __init__(self, site: Path, roster: Roster | None) -> None:
        self._file, self._fingerprint = site / "erased.json", roster.fingerprint if roster else ""
        self.tickets = set(roster.erased if roster else ())
        self._names = set(store.read_json(self._file)["names"] if self._file.exists() else ())

    def has_id(self, typed: str) -> bool:
        """Whether a sample, a scan or a patient of this id was erased, however a spreadsheet spells it."""
        return ticket(self._fingerprint, typed) in self.tickets or self._mark(typed) in self._names

    def add(self, names: Iterable[str]) -> None:
        store.write_json(self._file, {"names": sorted(self._names.union(map(self._mark, names)))})

    def _mark(self, name: str) -> str:
        return ticket(self._fingerprint, f"/{name_key(name)}")


class Tickets:
    def __init__(self, fingerprint: str, asked: Iterable[str], pool: Sequence[str]) -> None:
        self._fingerprint, self._pool = fingerprint, pool
        self.owners = {ticket(fingerprint, sample): sample for sample in asked}

    def knows(self, typed_id: str) -> bool:
        return name_key(typed_id) in self._by_key

    def sample(self, typed_ticket: str, typed_id: str) -> str:
        """By the ticket, and only where there is none by the id."""
        if typed_ticket:
            if (
                owner := self.owners.get(typed_ticket.lower()) or self._all.get(typed_ticket.lower())
            ) is None:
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
    def _all(self) -> dict[str, str]:
        return {ticket(self._fingerprint, sample): sample for sample in self._pool}

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for sample in self._pool:
            found.setdefault(name_key(sample), []).append(sample)
        return found
