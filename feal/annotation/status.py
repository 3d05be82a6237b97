"""Where a site's annotation stands, from its folder alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from feal.annotation.answer_store import AnswerStore
from feal.annotation.answer_store import PageAnswer
from feal.annotation.previews import Preview
from feal.annotation.previews import PreviewStore
from feal.annotation.ledger import Entry, Ledger
from feal.annotation.queue import Readers
from feal.errors import InputError, did_you_mean
from feal.schema import Schema, name_key
from feal.storage import records, store
from feal.storage.records import RunFolder


def site_folders(folder: Path, site: str | None = None) -> dict[str, Path]:
    """Those that are at hand: all of a simulation's, or the one that a real centre's folder is."""
    run = RunFolder(folder)
    if run.run_file.is_file():
        found = {
            name: run.site(name) for name in run.run().sites if (run.site(name) / "schema.json").is_file()
        }
    elif (folder / "schema.json").is_file():
        found = {site or folder.name: folder}
    else:
        raise InputError(f"{folder} is neither a run's folder nor a centre's STATE/runs/NAME.")
    chosen = {name: path for name, path in found.items() if site is None or name_key(name) == name_key(site)}
    if site is not None and not chosen:
        raise InputError(f"{folder} has no folder of a site '{site}'. {did_you_mean(site, found)}")
    return chosen


@dataclass(frozen=True)
class AnnotationStatus:
    """It reads each file once, so make another to see newer answers."""

    folder: Path

    @cached_property
    def schema(self) -> Schema:
        return records.parse(Schema, store.read_json(self.folder / "schema.json"), self.folder)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        ledger = Ledger(self.folder / "ledger.sqlite")
        return {entry.id: entry for entry in ledger.entries(ledger.latest_cycle())}

    @cached_property
    def given(self) -> list[PageAnswer]:
        return AnswerStore(self.folder / "queue").latest()

    @cached_property
    def readers(self) -> Readers:
        return Readers.of(self.folder)

    @cached_property
    def cards(self) -> dict[str, Preview]:
        """By ticket: the latest batch, and earlier samples that are open or disputed."""
        latest = max((entry.cycle for entry in self.entries.values()), default=0)
        return {
            card.ticket: card
            for cycle, deck in PreviewStore(self.folder).decks()
            for card in deck.cards
            if (entry := self.entries.get(card.id))
            and (cycle == latest or not entry.answered or card.ticket in self.readers.disputes)
        }

    @property
    def unanswered(self) -> set[str]:
        """The ids with no answer in the ledger or from the browser. Only a run reads the queue's files."""
        heard = {self.cards[given.ticket].id for given in self.given if given.ticket in self.cards}
        return {entry.id for entry in self.entries.values() if not entry.answered} - heard

    @property
    def to_review(self) -> set[str]:
        """Tickets."""
        return self.readers.disputes.keys() - {given.ticket for given in self.given if given.settles}
