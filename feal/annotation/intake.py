"""The store of answers follows the site's ledger, and takes in what the queue's files newly say.

This needs the site's folder alone, so the page and the status count a file's answers without a run.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from feal.annotation import adoption, answers, queue
from feal.annotation.answer_store import AnswerStore, Sample
from feal.annotation.answers import PAGE, Given, State, Submission
from feal.annotation.ledger import DISPUTED, Answer, Ledger
from feal.annotation.matching import Erased, SampleMatcher
from feal.annotation.previews import PreviewStore
from feal.config.data import UNKNOWN
from feal.data import Roster
from feal.data.splitting.roster import ticket
from feal.errors import InputError
from feal.schema import IGNORED, name_key
from feal.targets import target_for

Paths = Mapping[str, str | None]
"""The file of each sample of the pool, by its id."""
Said = dict[tuple[str, str], tuple[Given, str]]
"""By a sample's id and an origin, the answer there, and the words that tell a person where it stands."""


def refresh(book: AnswerStore) -> None:
    """Bring the store up to date, if a file has changed since it last was."""
    folder = book.folder
    asked = _stamp([folder.ledger, folder.roster, *folder.previews])
    # Looking at each mask would slow every answer. One that is changed in place waits for the next run.
    files = _stamp([folder.schema_file, folder.queue / queue.MASKS, *queue.answer_files(folder.queue)])
    if [asked, files] != (before := book.note("stamps", [None, None])):
        roster = Roster.read(folder.path)
        if asked != before[0]:
            follow_ledger(book, roster.fingerprint if roster else "")
        if roster:  # Format 1 had none.
            read_files(book, roster)
        book.set_note("stamps", [asked, files])


def follow_ledger(book: AnswerStore, fingerprint: str) -> None:
    """Enter the samples that were asked for, and what the ledger has of each."""
    ledger, recorded = Ledger(book.folder.ledger), defaultdict[str, list[Answer]](list)
    for answer in ledger.answers():
        recorded[answer.id].append(answer)
    shown = {preview.id for _, batch in PreviewStore(book.folder).by_cycle() for preview in batch.cards}
    known, new = {sample.id: sample for sample in book.samples()}, {}
    entries = ledger.entries(ledger.latest_cycle())
    book.set_note("batch", sum(entry.cycle == entries[-1].cycle for entry in entries))
    for place, entry in enumerate(entries):
        mark, own = ticket(fingerprint, entry.id), recorded[entry.id]
        row = entry.cycle, place, entry.id in shown, _state(own[-1]) if own else "open", entry.label
        if not (was := known.pop(entry.id, None)):
            book.execute("INSERT INTO samples (ticket, id) VALUES (?, ?)", [mark, entry.id])
            new[mark] = own
        if not was or row != (was.cycle, was.place, was.shown, was.taken, was.taken_label):
            book.execute(
                "UPDATE samples SET (cycle, place, shown, taken, taken_label) = (?, ?, ?, ?, ?) "
                "WHERE ticket = ?",
                [*row, mark],
            )
    for gone in (sample for sample in known.values() if sample.cycle is not None):
        # The ledger was restored from a backup. What people have answered since counts as volunteered.
        book.execute("DELETE FROM samples WHERE ticket = ?", [gone.ticket])
        if book.history(gone.ticket):
            book.execute("INSERT INTO samples (ticket, id) VALUES (?, ?)", [gone.ticket, gone.id])
            book.settle(gone.ticket)
    # These are the labels that the data itself holds.
    book.execute(
        "UPDATE samples SET state = taken, label = taken_label WHERE state = 'open' AND taken != 'open'"
    )
    adoption.adopt(book, new)


def read_files(book: AnswerStore, roster: Roster, paths: Paths | None = None) -> list[str]:
    """Add the files' new answers to the store, and say why any are refused. Only a run knows the `paths`."""
    problems = _Reading(book, roster, paths).problems
    book.set_note("problems", problems)
    return problems


class _Reading:
    """One pass over the queue's files. A row counts once, when it differs from what its file said before."""

    def __init__(self, book: AnswerStore, roster: Roster, paths: Paths | None) -> None:
        self._book, self._roster, self.problems = book, roster, list[str]()
        self._skip, self._outside = queue.skip_word(book.schema), book.note("unknown", [])
        self._coding, samples = target_for(book.schema).coding, book.samples()
        self._known = {sample.id for sample in samples}
        self._paths = paths or {sample.id: sample.path for sample in samples if sample.path is not None}
        self._seen: dict[tuple[str, str], str | None] = {
            (sample, origin): label
            for sample, origin, label in book.execute(
                "SELECT id, origin, seen.label FROM seen JOIN samples USING (ticket)"
            )
        }
        self._said: Said = {}
        self._read()
        for (sample, origin), (given, where) in self._said.items():
            if self._seen.get((sample, origin), ...) != given.label:
                self._take(sample, given, where)

    def _read(self) -> None:
        book, folder = self._book, self._book.folder
        matcher = SampleMatcher(self._roster, self._known, Erased(folder.path, self._roster))
        found = queue.named_masks(folder.queue, matcher.asked) if book.masks else []
        for file in sorted(queue.answer_files(folder.queue), key=lambda file: _stamp([file])[0][1:]):
            try:
                found += queue.read(file, self._skip, book.schema)
            except InputError as error:
                self.problems.append(str(error))
        for submission in (each for each in found if not matcher.is_erased(each)):
            try:
                sample = matcher.sample(submission, self._seen)
                if book.masks and sample not in self._paths:
                    continue  # A mask is checked against its image.
                given = Given(submission.reader, submission.file, self._label(submission, sample))
            except InputError as error:
                self.problems.append(f"{submission.where}: {error}")
                continue
            self._enter(sample, given, submission.where)

    def _enter(self, sample: str, given: Given, where: str) -> None:
        """One file may answer twice. Without a name that is two readers, and with one it is a correction."""
        count, file = 1, given.source
        while (first := self._said.get((sample, given.origin))) and first[0].label != given.label:
            if given.reader:
                history = self._book.history(self._ticket(sample))
                turns = {answer.label: answer.sequence for answer in history if answer.who == given.who}
                if turns.get(given.label, math.inf) < turns.get(first[0].label, math.inf):
                    return  # Sorting the rows does not bring back the one that was replaced.
                if first[0].label not in turns:
                    self._take(sample, *first)
                break
            given = replace(given, source=f"{file} ({(count := count + 1)})")
        self._said[sample, given.origin] = given, where

    def _label(self, submission: Submission, sample: str) -> str | None:
        text, masks, path = submission.text, self._book.masks, self._paths.get(sample) or None
        if submission.drawing and masks:
            return masks.drawn(submission.drawing(), path)
        if name_key(text) == self._skip:
            return None
        if name_key(text) in self._outside:
            return UNKNOWN
        if masks:
            return masks.accept(text, sample, path, self._seen.get((sample, submission.origin)))
        target = self._coding.target(text, self._skip, *[UNKNOWN] * bool(self._outside))
        # Where no label is known to be present or absent, that is a skip.
        return self._coding.text(target) if not target.ndim or (target != IGNORED).any() else None

    def _take(self, name: str, given: Given, where: str) -> None:
        book, mark = self._book, self._ticket(name)
        book.execute("INSERT OR IGNORE INTO samples (ticket, id) VALUES (?, ?)", [mark, name])
        try:
            if news := self._news(book.sample(mark), given):
                book.add(mark, news)
        except InputError as error:
            self.problems.append(f"{where}: {error}")
        else:
            book.execute("REPLACE INTO seen VALUES (?, ?, ?)", [mark, given.origin, given.label])

    def _news(self, sample: Sample, given: Given) -> Given | None:
        """Give the answer as it is to enter the sample's history, or None if it only repeats an old one."""
        if given.is_from_review:
            return replace(given, settles=True)
        history = self._book.history(sample.ticket)
        own = [answer for answer in history if answer.who == given.who]
        later = answers.successor(given, history)
        if own and later and not (given.reader or later.settles):
            later = None  # It changes its own answer, perhaps to that of another file.
        if (own and own[-1].label == given.label) or (later and self._is_old(sample, given, later)):
            return None
        # Whoever fills in an empty cell of the queue has not seen the answers of named readers.
        is_blind = given.source.startswith("cycle-") and any(answer.reader for answer in history)
        if sample.is_taken and not (given.reader or own or is_blind):
            is_same = sample.state != "disputed" and sample.label == given.label
            return None if is_same else replace(given, settles=True)
        return replace(given, settles=answers.amends_verdict(given, history, sample.state))

    def _is_old(self, sample: Sample, given: Given, later: Given) -> bool:
        """Whether a row that repeats an earlier answer is a copy of it, where `later` now stands."""
        if later.origin == given.origin:
            return False  # It is changed back in the file where it was changed.
        if later.label == given.label:
            return bool(given.reader) or sample.is_taken or later.settles
        is_own = name_key(later.reader) == name_key(given.reader)
        if not is_own or later.source == PAGE or later.is_from_review:
            return True
        if rival := self._said.get((sample.id, later.origin)):
            raise InputError(
                f"it says '{given.label or 'skip'}' of '{sample.id}' again, which {rival[1]} has "
                f"corrected to '{later.label or 'skip'}'. Change or remove one."
            )
        return False

    def _ticket(self, sample: str) -> str:
        return ticket(self._roster.fingerprint, sample)


def _state(last: Answer) -> State:
    return "disputed" if last.source == DISPUTED else "skipped" if last.label is None else "labelled"


def _stamp(files: Iterable[Path]) -> list[list[str | int]]:
    """A value that changes whenever one of these files does."""
    found: list[list[str | int]] = []
    for file in files:
        found.append([file.name])
        with suppress(OSError):
            found[-1] += [(state := file.stat()).st_mtime_ns, state.st_size]
    return found
