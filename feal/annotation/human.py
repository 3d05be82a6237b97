"""In a real study people are the oracle. They find questions in a queue folder, and answer there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import numpy as np

from feal.annotation import answer_store, answers, intake, matching, queue
from feal.annotation.answer_store import DRAWING, AnswerStore
from feal.annotation.answers import REVIEW
from feal.annotation.ledger import AUDIT, DISPUTED, TRAIN, Answer, Entry, Ledger
from feal.annotation.masks import MaskStore
from feal.annotation.oracle import Oracle, Suggestions
from feal.annotation.previews import CyclePreviews, PreviewStore
from feal.config.data import UNKNOWN
from feal.data import SiteData
from feal.data.media import images
from feal.data.splitting.roster import ticket
from feal.maths.arrays import Array
from feal.schema import Schema, name_key
from feal.storage.folders import SiteFolder
from feal.targets import target_for

_WITH_NEWS = (
    "(ticket IN (SELECT ticket FROM history WHERE NOT taken) OR state != taken OR label IS NOT taken_label)"
)
"""The samples of which the store knows more than the ledger."""


class HumanOracle(Oracle):
    """Asks people for the labels that the data does not hold."""

    def __init__(
        self, data: SiteData, schema: Schema, ledger: Ledger, folder: SiteFolder, suggest: bool
    ) -> None:
        super().__init__(data, schema, ledger)
        self._folder, self._suggest, self._skip = folder, suggest, queue.skip_word(schema)
        self._masks = MaskStore(folder, schema) if target_for(schema).control == "brush" else None
        self._previews = PreviewStore(folder)

    def already_labelled(self) -> Array:
        return np.flatnonzero(self._truth.names != "")

    def consult(self, batch: Sequence[Entry], suggestions: Suggestions) -> int:
        self._answer_from_data()
        with self._answers() as (book, problems):
            self._record(book)
            self._review(book, problems)
        answered = {answer.id for answer in self._ledger.answers()}
        if pending := [entry for entry in batch if entry.id not in answered]:
            self._post(pending, suggestions)
        self._show_rows({entry.cycle for entry in pending})
        return len(problems)

    def outstanding(self) -> tuple[int, int]:
        with self._answers(copy=True) as (book, problems):
            return book.count("state = 'open'"), len(problems)

    def changes(self, cycle: int) -> tuple[bool, int]:
        with self._answers() as (book, problems):
            self._review(book, problems)
            return bool(book.changed_since(self._ledger.entries(cycle))), len(problems)

    def targets(self, entries: Sequence[Entry]) -> Array:
        if not self._masks:
            return self._coding.targets(str(entry.label) for entry in entries)
        masks = np.empty((len(entries), *self._schema.shape[1:]), np.uint8)
        for place, (entry, row) in enumerate(zip(entries, self.rows(entries), strict=True)):
            if entry.label == self._truth.labels[row]:
                masks[place] = super().targets([entry])[0]
            else:
                drawn = self._masks.read(str(entry.label), entry.id)
                masks[place] = self._data.pool.placement(row, self._schema).of_mask(drawn)
        return masks

    def drawn(self, entry: Entry) -> Array:
        row = self._row_of[entry.id]
        if not self._masks or entry.label == self._truth.labels[row]:
            return super().drawn(entry)
        size = self._data.pool.placement(
            row, self._schema
        ).native  # A picture's may be drawn at another scale.
        return images.resize(self._masks.read(str(entry.label), entry.id), size, nearest=True)

    def _post(self, pending: list[Entry], suggestions: Suggestions) -> None:
        cycle, rows = pending[0].cycle, self.rows(pending)
        saved = self._previews.of_cycle(cycle)
        queue.explain(self._folder, self._schema, self._skip, self._path(pending[0].id), self.open_set)
        if saved and saved.suggests == self._suggest and self._folder.queue_table(cycle).exists():
            return
        previews, questions = {preview.id: preview for preview in saved.cards} if saved else {}, []
        made = self._previews.make_all(self._data, rows, [self._ticket(entry.id) for entry in pending])
        for entry, row, preview, suggestion in zip_longest(pending, rows, made, suggestions(rows) or ()):
            previews[entry.id] = preview
            preview.audit = entry.role == AUDIT
            suggestion = None if preview.audit else suggestion
            if suggestion and self._suggest:
                guess = suggestion.guess
                guess = self._data.pool.placement(row, self._schema).cropped(guess) if self._masks else guess
                self._previews.suggest(preview, guess, self._schema)
            score = round(suggestion.uncertainty, 4) if suggestion else None
            questions.append(queue.Question(entry.id, "", self._path(entry.id), score, preview.ticket))
        cards = list(previews.values())
        self._previews.save(cycle, CyclePreviews(suggests=self._suggest, cards=cards, open_set=self.open_set))
        clips = {p.ticket: self._folder.clip(p.ticket) for p in previews.values() if p.span}
        queue.post(self._folder, cycle, questions, clips)

    def _show_rows(self, open_cycles: set[int]) -> None:
        """Bring the page and the open queues up to date with a table whose rows have moved."""
        moved, owners, were_moved = matching.moved_rows(self._data.roster()), dict[str, str](), False
        for cycle, saved in self._previews.by_cycle():
            owners |= {preview.ticket: preview.id for preview in saved.cards}
            were_moved |= any(preview.row for preview in saved.cards)
            previews = [preview.model_copy(update={"row": moved.get(preview.id)}) for preview in saved.cards]
            if previews != saved.cards:
                self._previews.save(cycle, saved.model_copy(update={"cards": previews}))
        if moved or were_moved:
            queue.show_rows(
                self._folder,
                open_cycles,
                lambda ticket, sample: matching.present_row(owners.get(ticket.lower(), sample), moved),
            )

    @contextmanager
    def _answers(self, copy: bool = False) -> Iterator[tuple[AnswerStore, list[str]]]:
        """Open the store with all that the files say, and give the reasons for which any is refused."""
        roster, pool = self._data.roster(), self._data.pool
        outside = {*map(name_key, self._data.dataset.unknown), *[UNKNOWN] * self.open_set}
        with answer_store.opened(self._folder, self._schema, copy) as book:
            book.set_note("unknown", sorted(outside))
            intake.follow_ledger(book, roster.fingerprint)
            for sample in book.samples() if self._masks else ():
                if sample.path != (path := self._path(sample.id) or ""):
                    book.execute("UPDATE samples SET path = ? WHERE ticket = ?", [path, sample.ticket])
            paths = dict(zip(pool.ids, pool.paths, strict=True)) if self._masks else None
            problems = intake.read_files(book, roster, paths)
            self._name_drawings(book)
            book.commit()  # The ledger is told, and the list of disputes replaced, only once this is safe.
            queue.post_problems(self._folder, problems)
            yield book, problems

    def _name_drawings(self, book: AnswerStore) -> None:
        """Make a file of each mask from the page that still stands, as the ledger's labels are."""
        for sample in book.samples(_WITH_NEWS) if self._masks else ():
            for given in answers.standing(book.history(sample.ticket)):
                if self._masks and given.label and given.label.startswith(DRAWING):
                    label = self._masks.drawn(book.mask(sample, given), self._path(sample.id))
                    book.rename(sample.ticket, given.label, label)

    def _record(self, book: AnswerStore) -> None:
        """Tell the ledger each sample's new answers. The last that it is told is the settled one."""
        self._enter_volunteered([sample.id for sample in book.samples("cycle IS NULL")])
        new = {sequence for (sequence,) in book.execute("SELECT sequence FROM history WHERE NOT taken")}
        told = []
        for sample in book.samples(f"{_WITH_NEWS} ORDER BY place"):
            settled = Answer(sample.id, None, DISPUTED)
            for given in answers.standing(book.history(sample.ticket)):
                if given.sequence == sample.settled:
                    settled = Answer(sample.id, given.label, given.origin)
                elif given.sequence in new:
                    told.append(Answer(sample.id, given.label, given.origin))
            told.append(settled)
        self._ledger.record(told)
        book.execute("UPDATE history SET taken = 1 WHERE NOT taken")

    def _review(self, book: AnswerStore, problems: list[str]) -> None:
        """List the disputes. The list is left alone while it holds an answer that the store lacks."""
        disputes = []
        for sample in book.samples("state = 'disputed' ORDER BY place"):
            rivals = answers.standing(book.history(sample.ticket))
            said = "; ".join(
                f"{given.reader or given.source}: {given.label or self._skip}" for given in rivals
            )
            disputes.append(queue.Dispute(sample.id, "", self._path(sample.id), said, sample.ticket))
        keep_list = any(REVIEW in problem for problem in problems)
        queue.post_review(self._folder, disputes, keep_list)
        if not keep_list:  # The new list may settle a sample as the old one did.
            book.execute("DELETE FROM seen WHERE instr(origin, ?) = 1", [REVIEW])

    def _enter_volunteered(self, samples: list[str]) -> None:
        """A label that nobody asked for is trained on, unless the sample's group is held out."""
        entries, groups = self._ledger.entries(self._ledger.latest_cycle()), self._data.pool.groups
        role_of, asked = {groups[self._row_of[e.id]]: e.role for e in entries}, {e.id for e in entries}
        self._ledger.add({s: role_of.get(groups[self._row_of[s]], TRAIN) for s in samples if s not in asked})

    def _ticket(self, sample: str) -> str:
        return ticket(self._data.fingerprint, sample)

    def _path(self, sample: str) -> str | None:
        return self._data.pool.paths[self._row_of[sample]]
