"""People as the oracle: questions go into a queue folder, and answers are read from the files there."""

from collections.abc import Container, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from feal.annotation import queue, readers, statements
from feal.annotation.answer_store import AnswerStore
from feal.annotation.previews import PreviewStore
from feal.annotation.previews import CyclePreviews
from feal.annotation.ledger import AUDIT, TRAIN, Answer, Entry, Ledger
from feal.annotation.masks import MaskStore
from feal.annotation.oracle import Suggestions, Oracle
from feal.annotation.readers import Said
from feal.annotation.rows import Rows
from feal.annotation.statement import REVIEW, Statement
from feal.annotation.tickets import Erased, Tickets
from feal.data import SiteData
from feal.data.splitting.roster import ticket
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED, Schema, name_key


class HumanOracle(Oracle):
    def __init__(self, data: SiteData, schema: Schema, ledger: Ledger, folder: Path, suggest: bool) -> None:
        super().__init__(data, schema, ledger)
        self._data, self._folder, self._queue, self._suggest = data, folder, folder / "queue", suggest
        self._skip = "skip" if schema.index_of("skip") is None else "skip this sample"
        self._masks = MaskStore(folder, self._queue, schema) if schema.task == "segmentation" else None
        self._cards, self._table = PreviewStore(folder), Rows(data)

    def already_labelled(self) -> Array:
        return np.flatnonzero(self._truth.names != "")

    def consult(self, batch: Sequence[Entry], suggestions: Suggestions) -> int:
        self._record_own_labels()
        problems: list[str] = []
        history = self._ledger.answers()
        claims = self._claims(history, problems)
        self._enter_volunteered(list(claims))
        self._ledger.record(readers.news(claims, history, self._alike, problems))
        queue.report(self._queue, problems)
        history = self._ledger.answers()
        self._review(claims, readers.disputed(history), problems)
        answered = {answer.id for answer in history}
        if pending := [entry for entry in batch if entry.id not in answered]:
            self._post(pending, suggestions)
        self._show_rows({entry.cycle for entry in pending})
        return len(problems)

    def targets(self, entries: Sequence[Entry]) -> Array:
        if not self._masks:
            return self._coding.targets(str(entry.label) for entry in entries)
        masks = np.empty((len(entries), *self._schema.shape[1:]), np.uint8)
        for place, (entry, row) in enumerate(zip(entries, self.rows(entries), strict=True)):
            is_own = entry.label == self._truth.labels[row]
            masks[place] = (
                super().targets([entry])[0] if is_own else self._masks.read(str(entry.label), entry.id)
            )
        return masks

    def _post(self, pending: list[Entry], suggestions: Suggestions) -> None:
        cycle, rows = pending[0].cycle, self.rows(pending)
        deck = self._cards.deck(cycle)
        queue.explain(self._queue, self._schema, self._skip, self._path(pending[0].id))
        if deck and deck.suggests == self._suggest and queue.table_file(self._queue, cycle).exists():
            return
        cards, questions = {card.id: card for card in deck.cards} if deck else {}, []
        for entry, row, opinion in zip_longest(pending, rows, suggestions(rows) or ()):
            card = cards[entry.id] = self._cards.make(self._data, row, self._ticket(entry.id))
            card.audit = entry.role == AUDIT
            opinion = None if card.audit else opinion
            if opinion and self._suggest:
                self._cards.suggest(card, opinion.guess, self._schema)
            score = round(opinion.uncertainty, 4) if opinion else None
            questions.append(queue.Question(entry.id, "", self._path(entry.id), score, card.ticket))
        self._cards.save(cycle, CyclePreviews(suggests=self._suggest, cards=list(cards.values())))
        clips = {card.ticket: self._cards.file(card.ticket, ".wav") for card in cards.values() if card.span}
        queue.post(self._queue, cycle, questions, clips)

    def _show_rows(self, open_cycles: set[int]) -> None:
        """Bring the page and the open queues up to date with a table whose rows have moved."""
        owners, were_moved = dict[str, str](), False
        for cycle, deck in self._cards.decks():
            owners |= {card.ticket: card.id for card in deck.cards}
            were_moved |= any(card.row for card in deck.cards)
            cards = [card.model_copy(update={"row": self._table.moved.get(card.id)}) for card in deck.cards]
            if cards != deck.cards:
                self._cards.save(cycle, deck.model_copy(update={"cards": cards}))
        if self._table.moved or were_moved:
            queue.show_rows(
                self._queue,
                open_cycles,
                lambda ticket, sample: self._table.of(owners.get(ticket.lower(), sample)),
            )

    def _review(self, claims: dict[str, Said], disputed: list[str], problems: list[str]) -> None:
        disputes = []
        for sample in disputed:
            said = "; ".join(
                f"{who}: {label}" for who, label in readers.readings(claims.get(sample, {})).items()
            )
            disputes.append(queue.Dispute(sample, "", self._path(sample), said, self._ticket(sample)))
        agreement = readers.agreement(claims, self._alike, with_kappa=not self._masks)
        queue.review(
            self._folder, disputes, agreement, keep_list=any(REVIEW in problem for problem in problems)
        )

    def _enter_volunteered(self, samples: list[str]) -> None:
        """A label that nobody asked for is trained on, unless the sample's group is held out."""
        entries, groups = self._ledger.entries(self._ledger.latest_cycle()), self._data.pool.groups
        role_of, asked = {groups[self._row_of[e.id]]: e.role for e in entries}, {e.id for e in entries}
        self._ledger.add({s: role_of.get(groups[self._row_of[s]], TRAIN) for s in samples if s not in asked})

    def _claims(self, history: list[Answer], problems: list[str]) -> dict[str, Said]:
        """Everything that the folder says and that makes sense. The rest is added to `problems`."""
        asked = (entry.id for entry in self._ledger.entries(self._ledger.latest_cycle()))
        tickets = Tickets(self._data.fingerprint, asked, self._data.pool.ids)
        erased = Erased(self._folder, self._data.earlier)
        found = statements.named_masks(self._queue, tickets.owners) if self._masks else []
        for file in statements.answer_files(self._queue):
            try:
                found += statements.read(file, self._skip, self._schema)
            except InputError as error:
                problems.append(str(error))
        heard, claims = readers.heard(history), dict[str, Said]()
        for statement in (*found, *AnswerStore(self._queue).statements(self._skip)):
            if self._is_erased(statement, tickets, erased):
                continue
            try:
                sample = self._meant(statement, tickets, heard)
                label = self._label(statement, sample, heard.get((sample, statement.source)))
            except InputError as error:
                problems.append(f"{statement.where}: {error}")
                continue
            said = claims.setdefault(sample, {})
            # One file may answer twice, and each answer must be known again in the next run.
            others = [answer.label for answer, own in said.items() if own.source == statement.source]
            if label not in others:
                source = f"{statement.source} ({len(others) + 1})" if others else statement.source
                said[Answer(sample, label, source)] = statement
        return claims

    def _is_erased(self, statement: Statement, tickets: Tickets, erased: Erased) -> bool:
        """People's files may still answer for an erased sample. That is no problem, and is not quoted."""
        if typed := statement.ticket.lower():
            return typed in erased.tickets and typed not in tickets.owners
        return erased.has_id(statement.id) and not tickets.knows(statement.id)

    def _meant(self, statement: Statement, tickets: Tickets, heard: Container[tuple[str, str]]) -> str:
        """An answer by id alone keeps the meaning that it had when it was first read."""
        if not (statement.ticket or statement.row or (name_key(statement.id), statement.source) in heard):
            self._table.require_clear(statement.id)
        return tickets.sample(statement.ticket, statement.id)

    def _label(self, statement: Statement, sample: str, earlier: str | None) -> str | None:
        text = statement.text
        if statement.drawing and self._masks:
            return self._masks.drawn(statement.drawing(), self._path(sample))
        if name_key(text) == self._skip:
            return None
        if self._masks:
            return self._masks.accept(text, sample, self._path(sample), earlier)
        if not (target := self._coding.target(text, self._skip)).ndim or (target != IGNORED).any():
            return self._coding.text(target)
        return None  # Nothing is known of it, as of one that is skipped.

    def _alike(self, first: str, second: str, sample: str) -> bool:
        return first == second or bool(self._masks and self._masks.alike(first, second, sample))

    def _ticket(self, sample: str) -> str:
        return ticket(self._data.fingerprint, sample)

    def _path(self, sample: str) -> str | None:
        return self._data.pool.paths[self._row_of[sample]]
