"""The traces of samples in a site's folder: they are removed from feal's files, and looked for in others."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from feal.annotation import answer_store, queue
from feal.annotation.ledger import Ledger
from feal.annotation.matching import Erased
from feal.annotation.previews import CyclePreviews
from feal.annotation.spreadsheet import Spreadsheet
from feal.data import Roster, files
from feal.data.splitting.roster import ticket
from feal.data.tables.rows import FileRows
from feal.errors import InputError
from feal.schema import name_key
from feal.storage import blocks, records, store
from feal.storage.folders import Holds, SiteFolder
from feal.text import encoding_of

LARGEST = 100 << 20
"""A file of more bytes is not searched, and so may name anything."""


class Traces:
    """Some samples of one site, wherever its folder holds them."""

    def __init__(self, site: Path, roster: Roster, samples: Iterable[str]) -> None:
        self.site, self.samples, self._roster = SiteFolder(site), set(samples), roster
        # A spreadsheet that was open during an earlier erasure may have saved those rows again.
        earlier = set(roster.erased) - self._others.keys()
        self.tickets = earlier | {self._ticket(sample) for sample in self.samples}
        self._ledger = Ledger(self.site.ledger)

    def described(self) -> list[str]:
        """The samples that are still in the run, each with its present row if its id no longer says that."""
        rows, present = self._roster.renumbered, self.samples.intersection(self._roster.ids)
        return [
            f"'{sample}'" + (f" (now row {rows[sample]})" if sample in rows else "") for sample in present
        ]

    def annotators_masks(self) -> set[Path]:
        """The files that people handed in for these samples, of which the site has copies."""
        if not (folder := self.site.queue).is_dir():
            return set()
        labels = {a.label for a in self._ledger.answers() if a.id in self.samples and a.label}
        labels |= {label for mark, label in answer_store.labels(self.site) if mark in self.tickets}
        digests = {Path(label).name[:16] for label in labels if self.site.mask.declaration.matches(label)}
        found = {
            file
            for file in (folder / name for name in files.walk(folder, files.MEDIA) if digests)
            if hashlib.sha256(file.read_bytes()).hexdigest()[:16] in digests
        }
        finder = files.Finder(folder)
        for sheet in filter(None, map(Spreadsheet.read, queue.answer_files(folder))):
            cells = sheet.cells("label")
            named = (cells[row][0] for row in self._rows(sheet))
            found |= {Path(finder.find(name)) for name in named if files.has_suffix(name, files.MEDIA)}
        return found

    def remove(self, name: str) -> set[Path]:
        """Clear every file that `SiteFolder` declares, and return the tables among them that could be read.

        `name` is what the user called the samples. Each step can be repeated, and none needs what an earlier
        one has removed. The roster comes last, so that the samples can be looked up until then.
        """
        site, tickets, tables = self.site, self.tickets, set[Path]()
        clear: dict[Holds, Callable[[Path], object]] = {
            Holds.NO_SAMPLE: lambda _: None,
            Holds.PREVIEWS: self._clear_previews,
            Holds.ONE_SAMPLE: self._clear_one_sample,
            Holds.ANSWERS: lambda _: answer_store.erase(site, tickets),
            Holds.TABLE_ROWS: lambda file: tables.update(self._clear_table(file)),
            Holds.TASKS: self._clear_tasks,
            Holds.DISPUTES: lambda _: queue.forget_disputes(site.path, tickets),
            Holds.LEDGER: lambda _: self._ledger.erase(self.samples),
            Holds.MASK: self._clear_mask,
            Holds.ARRAY_ROWS: self._clear_arrays,
            Holds.BLOCKS: lambda file: blocks.erase(file, self.samples),
            Holds.ANY_SAMPLE: Path.unlink,
            Holds.ROSTER: lambda _: self._clear_roster(name),
        }
        with store.exclusive(site.queue, wait=-1) if site.queue.is_dir() else nullcontext():
            for holds in Holds:
                for file in site.holding(holds):
                    clear[holds](file)
        return tables | set(site.holding(Holds.TASKS))

    def _clear_previews(self, file: Path) -> None:
        batch = records.read(CyclePreviews, file)
        kept = [preview for preview in batch.cards if preview.ticket not in self.tickets]
        if kept != batch.cards:
            records.write(file, batch.model_copy(update={"cards": kept}))

    def _clear_one_sample(self, file: Path) -> None:
        if file.name.partition(".")[0] in self.tickets:
            file.unlink()

    def _clear_table(self, file: Path) -> list[Path]:
        if not (sheet := Spreadsheet.read(file)):
            return []
        sheet.remove(self._rows(sheet))
        return [file]

    def _clear_tasks(self, file: Path) -> None:
        with suppress(ValueError, KeyError, TypeError):  # It has been edited, and will be listed.
            tasks = json.loads(file.read_bytes())
            kept = [task for task in tasks if task["data"]["ticket"] not in self.tickets]
            if kept != tasks:
                queue.write_tasks(file, kept)

    def _clear_mask(self, file: Path) -> None:
        """Remove a copy that no answer refers to, which includes those of answers that were refused."""
        if file not in self._masks_in_use and self.site.is_record(file):
            file.unlink()

    @cached_property
    def _masks_in_use(self) -> set[Path]:
        labels = [answer.label for answer in self._ledger.answers() if answer.label]
        labels += [label for _, label in answer_store.labels(self.site)]
        return {self.site.path / label for label in labels}

    def _clear_arrays(self, file: Path) -> None:
        """Take out these samples' rows, and any rows of which the header does not say whose they are."""
        try:
            arrays, header = store.read_arrays(file)
        except store.DamagedFile:
            arrays, header = {}, {"ids": []}
        rows = np.flatnonzero([s not in self.samples for s in (*header["ids"], *header.get("others", ()))])
        kept = {key: [s for s in samples if s not in self.samples] for key, samples in header.items()}
        if not kept["ids"]:
            file.unlink()
        elif len(rows) < max(map(len, arrays.values())):
            store.write_arrays(file, {key: a[rows[rows < len(a)]] for key, a in arrays.items()}, kept)

    def _clear_roster(self, name: str) -> None:
        Erased(self.site.path, self._roster).add([name, *self.samples])
        self._roster.without(self.samples).save(self.site.path)

    def _rows(self, sheet: Spreadsheet) -> set[int]:
        """Find the rows by the ticket, or else by any spelling of the id that is not another sample's id."""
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

    def _ticket(self, sample: str) -> str:
        return ticket(self._roster.fingerprint, sample)


class Mentions:
    """A search for the names of erased samples, in files that feal must not change."""

    def __init__(self, names: Iterable[str]) -> None:
        """A name is also looked for without its folder and suffix, and as a spreadsheet would respell it."""
        forms = {form for name in names for form in (name, name_key(name), files.stem(name)) if form}
        choice = "|".join(map(re.escape, sorted(forms))) or "(?!)"
        self._pattern = re.compile(rf"(?<![^\W_])(?<!\d\.)({choice})(?![^\W_]|\.\d)", re.IGNORECASE)

    def in_text(self, text: str) -> bool:
        return bool(self._pattern.search(text))

    def may_be_in(self, file: Path) -> bool:
        """Pictures and recordings are judged by their names. Any other file but plain text may hold it."""
        if self.in_text(file.name) or files.has_suffix(file, files.MEDIA):
            return self.in_text(file.name)
        with suppress(InputError, OSError):
            if files.has_suffix(file, (".xlsx", ".parquet")):
                return any(self.in_text("\t".join(cells)) for _, cells in FileRows(file))
            if file.stat().st_size <= LARGEST and (encoding := encoding_of(content := file.read_bytes())):
                return b"data:image/" in content or self.in_text(content.decode(encoding, "replace"))
        return True
