"""In a real study people are the oracle. They find questions in a queue folder, and answer there."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from feal.annotation import answers, matching, queue
from feal.annotation.answer_store import AnswerStore
from feal.annotation.answers import REVIEW, Candidates, Submission
from feal.annotation.ledger import AUDIT, TRAIN, Answer, Entry, Ledger
from feal.annotation.masks import MaskStore
from feal.annotation.matching import Erased, SampleMatcher
from feal.annotation.oracle import Oracle, Suggestions
from feal.annotation.previews import CyclePreviews, PreviewStore
from feal.config.data import UNKNOWN
from feal.data import SiteData
from feal.data.media import images
from feal.data.splitting.roster import ticket
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED, Schema, name_key
from feal.storage.folders import SiteFolder
from feal.targets import target_for


class HumanOracle(Oracle):
    """Asks people for the labels that the data does not hold."""

    def __init__(
        self, data: SiteData, schema: Schema, ledger: Ledger, folder: SiteFolder, suggest: bool
    ) -> None:
        super().__init__(data, schema, ledger)
        self._words = [UNKNOWN] * self.open_set
        self._outside = {*map(name_key, data.dataset.unknown), *self._words}
        self._folder, self._suggest = folder, suggest
        self._skip = "skip" if schema.index_of("skip") is None else "skip this sample"
        self._masks = MaskStore(folder, schema) if target_for(schema).control == "brush" else None
        self._previews = PreviewStore(folder)

    def already_labelled(self) -> Array:
        return np.flatnonzero(self._truth.names != "")

    def consult(self, batch: Sequence[Entry], suggestions: Suggestions) -> int:
        self._answer_from_data()
        problems: list[str] = []
        history = self._ledger.answers()
        candidates = self._read_answers(history, problems)
        self._enter_volunteered(list(candidates))
        self._ledger.record(answers.resolve(candidates, history, self._alike, problems))
        queue.post_problems(self._folder, problems)
        history = self._ledger.answers()
        self._review(candidates, answers.disputed(history), problems)
        answered = {answer.id for answer in history}
        if pending := [entry for entry in batch if entry.id not in answered]:
            self._post(pending, suggestions)
        self._show_rows({entry.cycle for entry in pending})
        return len(problems)

    def outstanding(self) -> tuple[int, int]:
        problems: list[str] = []
        history = self._ledger.answers()
        candidates = self._read_answers(history, problems)
        answers.resolve(candidates, history, self._alike, problems)
        queue.post_problems(self._folder, problems)
        answered = {answer.id for answer in history} | candidates.keys()
        asked = self._ledger.entries(self._ledger.latest_cycle())
        return sum(entry.id not in answered for entry in asked), len(problems)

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
        for entry, row, suggestion in zip_longest(pending, rows, suggestions(rows) or ()):
            preview = previews[entry.id] = self._previews.make(self._data, row, self._ticket(entry.id))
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
        moved, owners, were_moved = matching.moved_rows(self._data), dict[str, str](), False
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

    def _review(self, candidates: dict[str, Candidates], disputed: list[str], problems: list[str]) -> None:
        disputes = []
        for sample in disputed:
            said = "; ".join(
                f"{who}: {label}" for who, label in answers.readings(candidates.get(sample, {})).items()
            )
            disputes.append(queue.Dispute(sample, "", self._path(sample), said, self._ticket(sample)))
        agreement = answers.agreement(candidates, self._alike, with_kappa=not self._masks)
        queue.post_review(
            self._folder, disputes, agreement, keep_list=any(REVIEW in problem for problem in problems)
        )

    def _enter_volunteered(self, samples: list[str]) -> None:
        """A label that nobody asked for is trained on, unless the sample's group is held out."""
        entries, groups = self._ledger.entries(self._ledger.latest_cycle()), self._data.pool.groups
        role_of, asked = {groups[self._row_of[e.id]]: e.role for e in entries}, {e.id for e in entries}
        self._ledger.add({s: role_of.get(groups[self._row_of[s]], TRAIN) for s in samples if s not in asked})

    def _read_answers(self, history: list[Answer], problems: list[str]) -> dict[str, Candidates]:
        """Return each sample's valid answers, from the files and the page. The rest go to `problems`."""
        asked = (entry.id for entry in self._ledger.entries(self._ledger.latest_cycle()))
        matcher = SampleMatcher(self._data, asked, Erased(self._folder.path, self._data.earlier))
        found = queue.named_masks(self._folder.queue, matcher.asked) if self._masks else []
        for file in queue.answer_files(self._folder.queue):
            try:
                found += queue.read(file, self._skip, self._schema)
            except InputError as error:
                problems.append(str(error))
        recorded, candidates = answers.last_by_source(history), dict[str, Candidates]()
        for submission in (*found, *AnswerStore(self._folder.queue).submissions(self._skip)):
            if matcher.is_erased(submission):
                continue
            try:
                sample = matcher.sample(submission, recorded)
                label = self._label(submission, sample, recorded.get((sample, submission.source)))
            except InputError as error:
                problems.append(f"{submission.where}: {error}")
                continue
            said = candidates.setdefault(sample, {})
            # One file may answer twice, and each answer must be known again in the next run.
            others = [answer.label for answer, other in said.items() if other.source == submission.source]
            if label not in others:
                source = f"{submission.source} ({len(others) + 1})" if others else submission.source
                said[Answer(sample, label, source)] = submission
        return candidates

    def _label(self, submission: Submission, sample: str, earlier: str | None) -> str | None:
        text = submission.text
        if submission.drawing and self._masks:
            return self._masks.drawn(submission.drawing(), self._path(sample))
        if name_key(text) == self._skip:
            return None
        if name_key(text) in self._outside:
            return UNKNOWN
        if self._masks:
            return self._masks.accept(text, sample, self._path(sample), earlier)
        if (
            not (target := self._coding.target(text, self._skip, *self._words)).ndim
            or (target != IGNORED).any()
        ):
            return self._coding.text(target)
        return None  # Nothing is known of it, as of one that is skipped.

    def _alike(self, first: str, second: str, sample: str) -> bool:
        return first == second or bool(self._masks and self._masks.alike(first, second, sample))

    def _ticket(self, sample: str) -> str:
        return ticket(self._data.fingerprint, sample)

    def _path(self, sample: str) -> str | None:
        return self._data.pool.paths[self._row_of[sample]]
