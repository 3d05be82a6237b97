"""A site's folder alone tells how far its labelling has come."""

from functools import cached_property
from pathlib import Path

from feal.annotation.answer_store import AnswerStore, PageAnswer
from feal.annotation.ledger import Entry, Ledger
from feal.annotation.previews import Preview, PreviewStore
from feal.annotation.queue import Review
from feal.errors import InputError, did_you_mean
from feal.schema import Schema, name_key
from feal.storage.folders import RunFolder, SiteFolder


def site_folders(folder: Path, site: str | None = None) -> dict[str, Path]:
    """Find the sites' folders: all of a simulation's, or the one that a real centre's folder is."""
    run = RunFolder(folder)
    if run.run_file.is_file():
        found = {
            name: run.site(name)
            for name in run.run().sites
            if SiteFolder(run.site(name)).schema_file.is_file()
        }
    elif SiteFolder(folder).schema_file.is_file():
        found = {site or folder.name: folder}
    else:
        raise InputError(f"{folder} is neither a run's folder nor a centre's STATE/runs/NAME.")
    chosen = {name: path for name, path in found.items() if site is None or name_key(name) == name_key(site)}
    if site is not None and not chosen:
        raise InputError(f"{folder} has no folder of a site '{site}'. {did_you_mean(site, found)}")
    return chosen


class AnnotationStatus:
    """A snapshot of a site's labelling progress."""

    def __init__(self, site: Path) -> None:
        self.folder = SiteFolder(site)

    @cached_property
    def schema(self) -> Schema:
        return self.folder.schema()

    @cached_property
    def open_set(self) -> bool:
        return any(batch.open_set for _, batch in PreviewStore(self.folder).by_cycle())

    @cached_property
    def entries(self) -> dict[str, Entry]:
        ledger = Ledger(self.folder.ledger)
        return {entry.id: entry for entry in ledger.entries(ledger.latest_cycle())}

    @cached_property
    def page_answers(self) -> list[PageAnswer]:
        return AnswerStore(self.folder.queue).latest()

    @cached_property
    def review(self) -> Review:
        return Review.of(self.folder)

    @cached_property
    def previews(self) -> dict[str, Preview]:
        """The latest batch, and earlier samples that are open or disputed, by ticket."""
        latest = max((entry.cycle for entry in self.entries.values()), default=0)
        return {
            preview.ticket: preview
            for cycle, batch in PreviewStore(self.folder).by_cycle()
            for preview in batch.cards
            if (entry := self.entries.get(preview.id))
            and (cycle == latest or not entry.answered or preview.ticket in self.review.disputes)
        }

    @property
    def unanswered(self) -> set[str]:
        """The ids with no answer in the ledger or from the browser. Only a run reads the queue's files."""
        on_page = {
            self.previews[given.ticket].id for given in self.page_answers if given.ticket in self.previews
        }
        return {entry.id for entry in self.entries.values() if not entry.answered} - on_page

    @property
    def to_review(self) -> set[str]:
        """The tickets of the disputes that nobody has settled on the page."""
        return self.review.disputes.keys() - {given.ticket for given in self.page_answers if given.settles}
