"""An answer is matched to its sample by ticket, since spreadsheets turn the id `007` into `7`."""

from collections.abc import Container, Iterable
from functools import cached_property
from pathlib import Path

from feal.annotation.answers import Submission
from feal.data import Roster
from feal.data.splitting.roster import NUMBERED, ticket
from feal.errors import InputError
from feal.schema import name_key
from feal.storage import store
from feal.storage.folders import SiteFolder


class Erased:
    """The samples that were erased at a site. They are known by tickets alone, which name nobody."""

    def __init__(self, site: Path, roster: Roster | None) -> None:
        self._file, self._fingerprint = SiteFolder(site).erased, roster.fingerprint if roster else ""
        self.tickets = set(roster.erased if roster else ())
        self._names = set(store.read_json(self._file)["names"] if self._file.exists() else ())

    def has_id(self, typed: str) -> bool:
        """Whether a sample, a scan or a patient of this id was erased, however a spreadsheet spells it."""
        return ticket(self._fingerprint, typed) in self.tickets or self._mark(typed) in self._names

    def add(self, names: Iterable[str]) -> None:
        store.write_json(self._file, {"names": sorted(self._names.union(map(self._mark, names)))})

    def _mark(self, name: str) -> str:
        return ticket(self._fingerprint, f"/{name_key(name)}")


def moved_rows(roster: Roster) -> dict[str, str]:
    """In a table without ids a sample's id is its first row number. Return the rows that differ now."""
    pool = set(roster.ids[~roster.is_test])
    return {sample: row for sample, row in roster.renumbered.items() if sample in pool}


def present_row(sample: str, moved: dict[str, str]) -> str | None:
    """The sample's row today, if its id is a row number."""
    return moved.get(sample, sample if NUMBERED.fullmatch(sample) else None)


class SampleMatcher:
    """Finds the sample of the pool that a submission means."""

    def __init__(self, roster: Roster, asked: Iterable[str], erased: Erased) -> None:
        self._fingerprint, self._ids = roster.fingerprint, roster.ids[~roster.is_test].tolist()
        self._erased, self._moved = erased, moved_rows(roster)
        self.asked = self._by_ticket(asked)

    def is_erased(self, submission: Submission) -> bool:
        """People's files may still answer for an erased sample. That is no problem, and is not quoted."""
        if typed := submission.ticket.lower():
            return typed in self._erased.tickets and typed not in self.asked
        return self._erased.has_id(submission.id) and name_key(submission.id) not in self._by_key

    def sample(self, submission: Submission, seen: Container[tuple[str, str]]) -> str:
        """Match by the ticket, and only where there is none by the id.

        An id keeps the meaning that it had when it was `seen` in the same file.
        """
        if typed := submission.ticket:
            if (found := self.asked.get(typed.lower()) or self._pool.get(typed.lower())) is None:
                raise InputError(f"the ticket '{typed}' is not in this site's queues. Remove the answer.")
            return found
        if not (submission.row or (name_key(submission.id), submission.origin) in seen):
            self._require_unmoved(submission.id)
        return self._by_id(submission.id)

    def _by_id(self, typed: str) -> str:
        if not typed:
            raise InputError("there is a label, but no ticket or id. Copy them from the queue.")
        key = name_key(typed)
        alike = self._by_key.get(key, [])
        # No spreadsheet makes `007` out of `7`.
        if typed in alike and typed != key:
            alike = [typed]
        if len(alike) > 1:
            raise InputError(f"the id '{typed}' could be '{alike[0]}' or '{alike[1]}'. Give the ticket too.")
        if not alike:
            raise InputError(f"the pool has no sample '{typed}'. Mend the id, or remove the answer.")
        return alike[0]

    def _require_unmoved(self, typed: str) -> None:
        """Refuse a bare number that is one sample's id, but no longer its row, or the row of another."""
        key = name_key(typed)
        by_id = [
            (s, f"the sample with that id, now in row {row}") for s, row in self._moved.items() if s == key
        ]
        by_row = [(s, "the sample now in that row") for s, row in self._moved.items() if row == key]
        if meanings := by_row + by_id:
            choices = ", or ".join(f"{ticket(self._fingerprint, s)} for {meaning}" for s, meaning in meanings)
            raise InputError(
                f"rows of the table have moved, so '{typed}' is not clear. "
                f"In a column `ticket`, write {choices}."
            )

    def _by_ticket(self, samples: Iterable[str]) -> dict[str, str]:
        return {ticket(self._fingerprint, sample): sample for sample in samples}

    @cached_property
    def _pool(self) -> dict[str, str]:
        return self._by_ticket(self._ids)

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for sample in self._ids:
            found.setdefault(name_key(sample), []).append(sample)
        return found
