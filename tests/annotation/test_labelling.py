"""Readers answer, correct and review through the calls that the page makes, and in files beside it."""

import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from faults import study
from PIL import Image

import feal
from feal.annotation import labelling
from feal.annotation.labelling import Draft, Labelling
from feal.errors import InputError
from feal.report import status
from feal.site import erasure
from feal.storage.folders import RunFolder

KEPT = Path(__file__).parents[1] / "format_2"
A, B, C = study.CLASSES


@pytest.fixture
def work(clinic):
    return Labelling(clinic.out / "sites/a")


@pytest.fixture
def tickets(clinic):
    return [row["ticket"] for row in study.read(clinic.queue())]


def said(work, ticket):
    return [(given.reader, given.label) for given in work.history(ticket)]


def label_of(work, ticket):
    item = work.item(ticket, "anybody")
    return item.settled.label if item.state == "labelled" else item.state


def sheet(clinic, name, *rows):
    table = [{"ticket": ticket, "label": label, "annotator": reader} for ticket, label, reader in rows]
    return study.write(clinic.queue().with_name(name), table)


def test_a_reader_who_changes_an_answer_is_still_one_reader(clinic, work, tickets):
    first, second, *_ = tickets
    sheet(clinic, "mine.csv", (first, A, "Ann"))
    work.answer(first, " ann", B)
    work.answer(second, "Ann", None)
    work.answer(second, "Ann", C)
    assert said(work, first) == [("Ann", A), ("ann", B)]
    assert (label_of(work, first), label_of(work, second)) == (B, C)
    now = status.read(clinic.out).sites["a"]
    assert (now.unanswered, now.to_review, now.agreement.samples) == (3, 0, 0)

    work.answer(first, "Bob", A)
    assert [given.label for given in work.item(first, "Cy").readings] == [B, A]
    work.answer(first, "Bob", B)
    now = status.read(clinic.out).sites["a"]
    assert (now.to_review, now.agreement.samples, now.agreement.agreed) == (0, 1, 1)


def test_a_reviewed_label_can_be_changed_and_a_verdict_is_no_reading(clinic, work, tickets):
    first = tickets[0]
    for reader, label, settles in ("Ann", A, False), ("Bob", B, False), ("Cy", A, True), ("Bob", C, False):
        work.answer(first, reader, label, settles=settles)
    assert (clinic.run(), list(clinic.labels().values())) == (3, [C])
    now = status.read(clinic.out).sites["a"]
    assert (now.to_review, now.agreement.samples, now.agreement.agreed) == (0, 1, 0)
    assert work.answer(first, "Dee", A).state == "disputed"


def test_rows_without_a_name_count_at_once_and_never_undo_a_correction(clinic, work, tickets):
    rows = study.read(clinic.queue())
    study.write(
        clinic.queue(), [*(row | {"label": A} for row in rows[:2]), rows[2] | {"label": "?"}, *rows[3:]]
    )
    assert [item.ticket for item in work.next("Ann", count=5)] == tickets[2:]
    assert "row 4: '?' is not a class" in work.problems()[0]
    work.answer(tickets[0], "Ann", B, settles=True)
    study.write(clinic.queue(), [row | {"label": A} for row in reversed(rows)])
    shutil.copy(clinic.queue(), clinic.queue().with_name("saved again.csv"))
    assert clinic.run() == 3
    shutil.copy(clinic.queue(), clinic.queue().with_name("and again.csv"))
    assert (clinic.run(), list(clinic.labels().values())) == (3, [B, A, A, A, A])


def test_an_empty_cell_that_is_filled_late_overrules_no_named_reader(clinic, work, tickets):
    work.answer(tickets[0], "Ann", A)
    clinic.run()
    sheet(clinic, "cycle-1.csv", (tickets[0], B, ""))
    assert label_of(work, tickets[0]) == "disputed"


def test_a_readers_second_row_in_one_file_is_a_correction_however_it_is_sorted(clinic, work, tickets):
    rows = [(tickets[0], label, "Ann") for label in (A, B)]
    for order in rows, rows[::-1], rows:
        sheet(clinic, "mine.csv", *order)
        clinic.run()
        assert said(work, tickets[0]) == [("Ann", A), ("Ann", B)]


def test_a_readers_answers_are_listed_by_class_and_in_pages(work, tickets):
    for ticket, label in zip([*tickets, tickets[0]], [A, B, A, None, A, B], strict=True):
        work.answer(ticket, "Ann", label)
    work.answer(tickets[3], "Bob", C)

    def listed(*arguments):
        found = work.items(*arguments)
        return [tickets.index(item.ticket) for item in found.items], found.total

    assert listed("Ann") == ([0, 4, 3, 2, 1], 5)
    assert listed("Ann", "mine", A) == ([4, 2], 2)
    assert listed("Ann", "mine", None, 1, 2) == ([4, 3], 5)
    assert (listed("Ann", "skipped"), listed("Bob", "skipped")) == (([3], 1), ([], 0))
    assert listed("Bob", "settled", B) == ([0, 1], 2)
    counts = work.counts("Bob")
    assert (counts.open, counts.mine, counts.second, counts.batch) == (0, 1, 4, 5)
    assert [item.ticket for item in work.next("Bob", "second", tickets[2], 2)] == [tickets[4], tickets[0]]


def test_the_queue_is_shared_out_and_nothing_is_stranded(work, tickets, monkeypatch):
    def given(reader, count):
        return [(tickets.index(item.ticket), item.held_by) for item in work.next(reader, count=count)]

    assert given("Ann", 2) == given("Ann", 2) == [(0, None), (1, None)]
    assert given("Bob", 4) == [(2, None), (3, None), (4, None)]
    assert given("Cy", 1) == [(0, "Ann")]
    assert given("Ann", 2) == [(0, None), (1, None)]
    work.release("Bob")
    assert given("Cy", 1) == [(2, None)]
    monkeypatch.setattr(labelling, "LEASE_SECONDS", -1)
    work.hold(tickets[0], "Ann")
    assert given("Dee", 1) == [(0, None)]


def test_no_answer_is_lost_while_a_cycle_starts(clinic, work, tickets):
    for ticket in tickets:
        work.answer(ticket, "Ann", A)
    running, count = threading.Thread(target=clinic.run), 0
    running.start()
    while running.is_alive() or count < len(tickets):
        work.answer(tickets[count % len(tickets)], "Bob", A)
        count += 1
        running.join(0.02)
    assert "Cycle 2 is waiting" in clinic.said
    assert sum(len(work.history(ticket)) for ticket in tickets) == len(tickets) + count
    assert status.read(clinic.out).sites["a"].agreement.agreed == len(tickets)


def test_a_draft_outlasts_the_server_and_goes_with_its_answer_or_its_sample(clinic, work, tickets):
    for ticket in tickets[2:]:
        work.save_draft(ticket, "Ann", Draft(f"draft of {ticket}"))
    work = Labelling(work.folder.path)
    assert work.next("Ann")[0].ticket == tickets[2]
    assert (work.draft(tickets[2], "Ann").label, work.draft(tickets[2], "Bob")) == (
        f"draft of {tickets[2]}",
        None,
    )
    assert not work.answer(tickets[2], "Ann", A).has_draft
    erasure.erase(clinic.out, work.item(tickets[3], "Ann").id, None)
    content = work.folder.answers.read_bytes()
    assert (tickets[3].encode() in content, f"draft of {tickets[4]}".encode() in content) == (False, True)
    with pytest.raises(InputError, match="not in the queue"):
        work.answer(tickets[3], "Ann", A)


def test_bad_answers_are_refused_and_leave_nothing(work, tickets):
    for reader, label, mask in (" ", A, None), ("Ann", "wart", None), ("Ann", None, np.zeros((2, 2), int)):
        with pytest.raises(InputError):
            work.answer(tickets[0], reader, label, mask)
    assert work.history(tickets[0]) == []


def test_a_lost_store_is_made_again_from_the_ledger(clinic, work, tickets):
    sheet(clinic, "cycle-1.csv", (tickets[0], A, ""))
    clinic.run()
    work.answer(tickets[0], "Ann", B, settles=True)
    for reader, label in ("Ann", A), ("Bob", B):
        work.answer(tickets[1], reader, label)
    clinic.run()
    work.folder.answers.unlink()
    assert [label_of(work, ticket) for ticket in tickets[:3]] == [B, "disputed", "open"]


def test_a_ledger_from_a_backup_loses_no_later_answer(clinic, work):
    clinic.fill()
    backup = shutil.copy(work.folder.ledger, clinic.out.parent)
    clinic.run()
    later = work.answer(work.next("Ann")[0].ticket, "Ann", A)
    shutil.copy(backup, work.folder.ledger)
    RunFolder(clinic.out).model_file.unlink()
    assert (clinic.run(), len(clinic.labels()), clinic.labels()[later.id]) == (3, 6, A)


def stored(name, tmp_path, monkeypatch):
    """Release 0.2.0 wrote these folders. Never make them again."""
    monkeypatch.chdir(shutil.copytree(KEPT / name, tmp_path / name))
    work = Labelling(Path("run/sites/a").absolute())
    return work, [row["ticket"] for file in work.folder.queue_table for row in study.read(file)]


@pytest.mark.filterwarnings("ignore:14 of 20 samples")
def test_the_answers_and_reviews_of_format_2_open_whole(tmp_path, monkeypatch):
    work, tickets = stored("reviews", tmp_path, monkeypatch)
    before = study.contents(work.folder.path)
    now = status.read(Path("run")).sites["a"]
    assert (now.unanswered, now.to_review, now.agreement.samples, now.agreement.agreed) == (1, 1, 4, 1)
    assert study.contents(work.folder.path) == before
    # The sixth was a dispute of one reader with herself.
    expected = ["yes", "yes", "yes", "no", "disputed", "yes", "skipped", "no", "yes", "no", "open"]
    assert [label_of(work, ticket) for ticket in tickets] == expected
    assert said(work, tickets[0]) == [("Ann", "no"), ("Ann", "yes")]
    assert said(work, tickets[1]) == [("Ann", "no"), ("Bob", "yes"), ("Cy", "yes")]
    assert all(given.time for given in work.history(tickets[1]))
    expected[-1] = work.answer(tickets[-1], "Ann", "no").settled.label
    feal.run("study.toml", "run")
    trained = [row["label"] for row in study.read(work.folder.labels)]
    assert trained == [label for label in expected if label in ("yes", "no")]


def square(top):
    mask = np.zeros((16, 16), np.uint8)
    mask[top : top + 5, 2:9] = 1
    return mask


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:6 of 8 samples")
def test_masks_of_format_2_open_whole_and_are_corrected_and_reviewed(tmp_path, monkeypatch):
    def trained():
        feal.run("study.toml", "run")
        files = (work.folder.path / row["label"] for row in study.read(work.folder.labels))
        return [np.flatnonzero(np.asarray(Image.open(file)).any(axis=1))[0] for file in files]

    work, (first, second, third) = stored("drawings", tmp_path, monkeypatch)
    assert [len(work.history(ticket)) for ticket in (first, second)] == [1, 2]
    assert np.array_equal(work.first_mask(second, "Ann"), square(9))
    work.save_draft(third, "Ann", Draft(mask=square(3)))
    work.answer(third, "Ann", mask=Labelling(work.folder.path).first_mask(third, "Ann"))
    assert trained() == [1, 9, 3]

    work.answer(first, "Ann", mask=square(1))
    assert status.read(Path("run")).changed == 0
    work.answer(second, "Ann", mask=square(4))
    rival = work.answer(third, "Bob", mask=square(10))
    assert trained() == [1, 4]
    work.answer(third, "Cy", mask=work.mask(third, rival.readings[1].sequence), settles=True)
    assert trained() == [1, 4, 10]


def test_a_store_of_a_newer_format_is_refused(work):
    with closing(sqlite3.connect(work.folder.answers)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer feal"):
        work.counts("Ann")
