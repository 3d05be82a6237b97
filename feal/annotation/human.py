"""People as the oracle: questions go into a queue folder, and answers are read from the files there."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from feal.annotation import queue, statements
from feal.annotation.ledger import Answer, Entry, Ledger
from feal.annotation.masks import MaskShelf
from feal.annotation.oracle import Oracle
from feal.annotation.statements import Statement
from feal.annotation.tickets import Tickets, ticket
from feal.data import SiteData
from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.schema import Schema, name_key

_Claims = dict[str, dict[Answer, str]]
"""For each sample: what the files say of it, and where."""


class HumanOracle(Oracle):
    def __init__(self, data: SiteData, schema: Schema, ledger: Ledger, folder: Path) -> None:
        super().__init__(data, schema, ledger)
        self._data, self._queue = data, folder / "queue"
        self._index = {name_key(name): index for index, name in enumerate(schema.classes)}
        self._skip = "skip this sample" if "skip" in self._index else "skip"
        self._masks = MaskShelf(folder, self._queue, schema) if schema.task == "segmentation" else None

    def already_labelled(self) -> Array:
        return np.flatnonzero(self._truth.names != "")

    def consult(self, batch: Sequence[Entry], uncertainty: Callable[[Array], Array | None]) -> int:
        self._record_own_labels()
        problems: list[str] = []
        history = self._ledger.answers()
        claims = self._claims(history, problems)
        self._ledger.record(_news(claims, history, problems))
        queue.report(self._queue, problems)
        answered = {answer.id for answer in self._ledger.answers()}
        pending = [entry for entry in batch if entry.id not in answered]
        if pending and not queue.table_file(self._queue, pending[0].cycle).exists():
            self._post(pending, uncertainty(self.rows(pending)))
        return len(problems)

    def targets(self, entries: Sequence[Entry]) -> Array:
        if not self._masks:
            return np.array([self._index[name_key(str(entry.label))] for entry in entries], np.int64)
        masks = np.empty((len(entries), *self._schema.shape[1:]), np.uint8)
        for place, (entry, row) in enumerate(zip(entries, self.rows(entries), strict=True)):
            is_own = entry.label == self._truth.labels[row]
            masks[place] = (
                super().targets([entry])[0] if is_own else self._masks.read(str(entry.label), entry.id)
            )
        return masks

    def _post(self, pending: list[Entry], uncertainty: Array | None) -> None:
        scores = [None] * len(pending) if uncertainty is None else [round(float(u), 4) for u in uncertainty]
        questions = [
            queue.Question(e.id, "", self._path(e.id), score, ticket(self._data.fingerprint, e.id))
            for e, score in zip(pending, scores, strict=True)
        ]
        queue.post(self._queue, pending[0].cycle, questions, self._schema, self._skip)

    def _claims(self, history: list[Answer], problems: list[str]) -> _Claims:
        """Everything that the folder says and that makes sense. The rest is added to `problems`."""
        asked = (entry.id for entry in self._ledger.entries(self._ledger.latest_cycle()))
        tickets = Tickets(self._data.fingerprint, asked, self._data.pool.ids)
        found = statements.named_masks(self._queue, tickets.owners) if self._masks else []
        for file in statements.answer_files(self._queue):
            try:
                found += statements.read(file, self._skip)
            except InputError as error:
                problems.append(str(error))
        heard, claims = _heard(history), _Claims()
        for statement in found:
            try:
                sample = tickets.sample(statement.ticket, statement.id)
                label = self._label(statement, sample, heard.get((sample, statement.source)))
            except InputError as error:
                problems.append(f"{statement.where}: {error}")
            else:
                claims.setdefault(sample, {})[Answer(sample, label, statement.source)] = statement.where
        return claims

    def _label(self, statement: Statement, sample: str, earlier: str | None) -> str | None:
        text = statement.text
        if (key := name_key(text)) == self._skip:
            return None
        if self._masks:
            return self._masks.accept(text, sample, self._path(sample), earlier)
        if key not in self._index:
            raise InputError(
                f"'{text}' is not a class. {did_you_mean(text, [*self._schema.classes, self._skip])}"
            )
        return self._schema.classes[self._index[key]]

    def _path(self, sample: str) -> str | None:
        return self._data.pool.paths[self._row_of[sample]]


def _heard(history: list[Answer]) -> dict[tuple[str, str], str | None]:
    """What each source last said of each sample."""
    return {(answer.id, answer.source): answer.label for answer in history}


def _news(claims: _Claims, history: list[Answer], problems: list[str]) -> list[Answer]:
    """What files say now and did not before. Where it is unclear which of two is meant, neither counts."""
    heard, standing = _heard(history), {answer.id: answer for answer in history}
    ever = {(answer.id, answer.label) for answer in history}
    news = []
    for sample, said in claims.items():
        fresh = [a for a in said if (sample, a.source) not in heard or heard[sample, a.source] != a.label]
        rivals = [a for a in said if any(a.source == other.source for other in fresh)]
        # A new file that repeats an answer since corrected may be an old copy, or an export of everything.
        if standing.get(sample) in said and any(
            (sample, a.source) not in heard and (sample, a.label) in ever for a in fresh
        ):
            rivals.append(standing[sample])
        if other := next((a for a in rivals if a.label != rivals[0].label), None):
            first, second = (f"{said[a]} says '{a.label or 'skip'}'" for a in (rivals[0], other))
            problems.append(f"{first} of '{sample}', but {second}. Change or remove one.")
        else:
            news += fresh
    return news
