"""The store takes over answers that it lacks: those of an earlier release, or all if its file was lost.

Formats 1 and 2 kept the answers that a run had read in the ledger alone. Format 2 had the page's answers in a
table `answers`, some of which no run had read yet.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from feal.annotation.answer_store import AnswerStore, Sample, unpacked
from feal.annotation.answers import PAGE, REVIEW, Given, origin_of
from feal.annotation.ledger import DISPUTED, Answer
from feal.data.media import images
from feal.maths.arrays import Array

OnPage = list[tuple[Given, Array | None]]


def adopt(book: AnswerStore, recorded: Mapping[str, list[Answer]]) -> None:
    """Give a history to the samples that are new to the store. `recorded` has the ledger's, by ticket."""
    on_page: dict[str, OnPage] = defaultdict(list)
    if book.execute("SELECT 1 FROM sqlite_master WHERE name = 'answers'").fetchone():
        rows = book.execute(
            "SELECT ticket, annotator, label, settles, time, mask FROM answers ORDER BY sequence"
        )
        for ticket, reader, label, settles, time, mask in rows.fetchall():
            given = Given(reader, PAGE, label, bool(settles), time=time)
            on_page[ticket].append((given, unpacked(mask) if mask else None))
        book.execute("DROP TABLE answers")
    for ticket, answers in recorded.items():
        if (given_by_people := [answer for answer in answers if answer.source]) or ticket in on_page:
            _replay(book, book.sample(ticket), given_by_people, on_page[ticket])


def _replay(book: AnswerStore, sample: Sample, recorded: list[Answer], on_page: OnPage) -> None:
    ticket, said = sample.ticket, dict[str, str | None]()
    for place, (_, label, origin) in enumerate(recorded):
        if origin == DISPUTED or said.get(origin, ...) == label:
            continue
        source, _, reader = origin.partition(": ")
        # A further file without names that gave another label, and caused no dispute, was a correction.
        is_new = not reader and said and origin not in said and label not in said.values()
        corrects = is_new and all(later.source != DISPUTED for later in recorded[place:])
        said[origin] = label
        own = [
            row for row in on_page if origin_of(REVIEW if row[0].settles else PAGE, row[0].reader) == origin
        ]
        last = next((row for row in own if _says(book, sample, *row, label)), None)
        if not last:
            book.add(ticket, Given(reader, source, label, bool(corrects) or source == REVIEW), taken=True)
            book.execute("REPLACE INTO seen VALUES (?, ?, ?)", [ticket, origin, label])
            continue
        for row in own:  # Those before it were replaced before a run read them.
            book.add(ticket, replace(row[0], label=label) if row is last else row[0], row[1], taken=True)
            on_page = [other for other in on_page if other is not row]
            if row is last:
                break
    now = book.sample(ticket)
    if (
        recorded
        and sample.taken != "disputed"
        and (now.state, now.label) != (sample.taken, sample.taken_label)
    ):
        # Whatever today's rules make of those answers, the label that stood then stands now.
        source, _, reader = recorded[-1].source.partition(": ")
        book.add(ticket, Given(reader, source, sample.taken_label, settles=True), taken=True)
    for given, mask in on_page:
        book.add(ticket, given, mask)


def _says(book: AnswerStore, sample: Sample, given: Given, mask: Array | None, label: str | None) -> bool:
    if mask is None or not book.masks or not label or not (book.folder.path / label).is_file():
        return mask is None and given.label == label
    return np.array_equal(images.resize(book.masks.read(label, sample.id), mask.shape, nearest=True), mask)
