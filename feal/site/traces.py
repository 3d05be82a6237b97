"""Where a site's folder holds its samples, and how some of them are removed from each place."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from feal.annotation import queue, statements
from feal.annotation.answer_store import AnswerStore
from feal.annotation.ledger import Ledger
from feal.annotation.previews import PreviewStore
from feal.annotation.sheets import Sheet
from feal.annotation.tickets import Erased
from feal.data import Roster, files
from feal.data.splitting.roster import ticket
from feal.schema import name_key
from feal.site import diagnostics
from feal.storage import contents, store
from feal.storage.site_state import SiteState

TABLES = (
    "labels.csv",
    "predictions.csv",
    "earlier/labels-*.csv",
    "queue/review.csv",
    "queue/earlier/review-*.csv",
)


class Traces:
    """Each step of `remove` can be repeated, and none needs what an earlier one has removed."""

    def __init__(self, site: Path, roster: Roster, samples: Iterable[str]) -> None:
        self.site, self.samples, self._roster = site, set(samples), roster
        # A spreadsheet that was open during an earlier erasure may have saved those rows again.
        earlier = set(roster.erased) - self._others.keys()
        self.tickets = earlier | {self._ticket(sample) for sample in self.samples}
        self._ledger, self._queue = Ledger(site / "ledger.sqlite"), site / "queue"

    def described(self) -> list[str]:
        """The samples that are still in the run, each with its present row if its id no longer says that."""
        rows, present = self._roster.renumbered, self.samples.intersection(self._roster.ids)
        return [
            f"'{sample}'" + (f" (now row {rows[sample]})" if sample in rows else "") for sample in present
        ]

    def sheets(self) -> Iterator[Sheet]:
        """The tables that feal wrote, if they can still be read."""
        paths = [path for pattern in TABLES for path in self.site.glob(pattern)]
        return filter(None, map(Sheet.read, [*paths, *queue.tables(self._queue)]))

    def annotators_masks(self) -> set[Path]:
        """The files that people handed in for these samples, of which the site has copies."""
        if not self._queue.is_dir():
            return set()
        copies = (Path(a.label) for a in self._ledger.answers() if a.id in self.samples and a.label)
        digests = {copy.name[:16] for copy in copies if copy.parent.name == statements.MASKS}
        found = {
            file
            for file in (self._queue / name for name in files.walk(self._queue, files.MEDIA) if digests)
            if hashlib.sha256(file.read_bytes()).hexdigest()[:16] in digests
        }
        finder = files.Finder(self._queue)
        for sheet in filter(None, map(Sheet.read, statements.answer_files(self._queue))):
            cells = sheet.cells("label")
            named = (cells[row][0] for row in self._rows(sheet))
            found |= {Path(finder.find(name)) for name in named if files.has_suffix(name, files.MEDIA)}
        return found

    def remove(self, name: str) -> None:
        """`name` is what the user called them. The roster comes last, so until then they can be looked up."""
        if self._queue.is_dir():
            with store.exclusive(self._queue, wait=-1):
                PreviewStore(self.site).erase(self.tickets)
                AnswerStore(self._queue).erase(self.tickets)
        for sheet in self.sheets():
            sheet.remove(self._rows(sheet))
        self._tasks()
        queue.forget_disputes(self.site, self.tickets)
        self._ledger.erase(self.samples)
        self._masks()
        diagnostics.erase(self.site, self.samples)
        SiteState(self.site).forget_probes()
        for log in self.site / "error.log", self._queue / queue.PROBLEMS:
            log.unlink(missing_ok=True)
        Erased(self.site, self._roster).add([name, *self.samples])
        self._roster.without(self.samples).save(self.site)

    def _rows(self, sheet: Sheet) -> set[int]:
        """By the ticket; or else by any spelling of the id that is not another sample's id."""
        keys, others = set(map(name_key, self.samples)), set(self._others.values())
        return {
            row
            for row, (mark, sample) in sheet.cells("ticket", "id").items()
            if mark.lower() in self.tickets
            or (name_key(sample) in keys and sample not in others and mark.lower() not in self._others)
        }

    @cached_property
    def _others(self) -> dict[str, str]:
        """The site's other samples, by ticket."""
        return {self._ticket(sample): sample for sample in self._roster.ids if sample not in self.samples}

    def _tasks(self) -> None:
        for file in self._queue.glob("cycle-*.tasks.json"):
            with suppress(ValueError, KeyError, TypeError):  # It has been edited, and will be listed.
                tasks = json.loads(file.read_bytes())
                if len(kept := [task for task in tasks if task["data"]["ticket"] not in self.tickets]) < len(
                    tasks
                ):
                    queue.write_tasks(file, kept)

    def _masks(self) -> None:
        """Remove the copies that no answer refers to, which includes those of answers that were refused."""
        used = {self.site / answer.label for answer in self._ledger.answers() if answer.label}
        for file in set(self.site.glob("masks/*")) - used:
            if contents.is_record(file, self.site):
                file.unlink()

    def _ticket(self, sample: str) -> str:
        return ticket(self._roster.fingerprint, sample)
