"""Samples of a table without ids. Each keeps its first row number as its id, wherever its row moves."""

from functools import cached_property

from feal.data import SiteData
from feal.data.splitting.roster import NUMBERED, ticket
from feal.errors import InputError
from feal.schema import name_key


class Rows:
    def __init__(self, data: SiteData) -> None:
        self._data = data

    @cached_property
    def moved(self) -> dict[str, str]:
        """The present row of each sample of the pool whose id no longer says it."""
        pool = set(self._data.pool.ids)
        return {sample: row for sample, row in self._data.renumbered.items() if sample in pool}

    def of(self, sample: str) -> str | None:
        """The sample's present row, if its id is a row number."""
        return self.moved.get(sample, sample if NUMBERED.fullmatch(sample) else None)

    def require_clear(self, typed: str) -> None:
        """Refuse a bare number that is one sample's id, but no longer its row, or the row of another."""
        key = name_key(typed)
        by_id = [
            (s, f"the sample with that id, now in row {row}") for s, row in self.moved.items() if s == key
        ]
        by_row = [(s, "the sample now in that row") for s, row in self.moved.items() if row == key]
        if meanings := by_row + by_id:
            choices = ", or ".join(
                f"{ticket(self._data.fingerprint, s)} for {meaning}" for s, meaning in meanings
            )
            raise InputError(
                f"rows of the table have moved, so '{typed}' is not clear. "
                f"In a column `ticket`, write {choices}."
            )
