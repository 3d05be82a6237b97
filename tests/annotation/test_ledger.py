import sqlite3
from contextlib import closing

import pytest

from feal.annotation.ledger import TRAIN, VALIDATION, Answer, Entry, Ledger
from feal.errors import FealError, InputError


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path / "ledger.sqlite")
    ledger.ask(1, {"007": TRAIN, "7": VALIDATION})
    ledger.record([Answer("007", "1.0", "first.csv")])
    return ledger


def execute(ledger, statement):
    with closing(sqlite3.connect(ledger.path)) as database, database:
        database.execute(statement)


def test_each_cycle_is_remembered_as_it_stood(ledger):
    ledger.ask(2, {})
    ledger.record([Answer("007", "'); --", "second.csv"), Answer("7", None)])
    assert ledger.drawn() == {1, 2}
    assert ledger.entries(1) == [Entry("007", 1, TRAIN, True, "1.0"), Entry("7", 1, VALIDATION)]
    assert ledger.entries(2) == [Entry("007", 1, TRAIN, True, "'); --"), Entry("7", 1, VALIDATION, True)]
    assert [answer.source for answer in ledger.answers()] == ["first.csv", "second.csv", ""]


@pytest.mark.parametrize(("cycle", "batch"), [(2, {"8": TRAIN, "7": TRAIN}), (1, {"8": TRAIN})])
def test_no_sample_is_asked_for_twice_and_no_cycle_drawn_twice(cycle, batch, ledger):
    with pytest.raises(FealError, match="UNIQUE"):
        ledger.ask(cycle, batch)
    assert (ledger.drawn(), len(ledger.entries(2))) == ({1}, 2)


@pytest.mark.parametrize("statement", ["DELETE FROM events", "UPDATE events SET value = 'other'"])
def test_the_database_itself_refuses_to_forget(statement, ledger):
    with pytest.raises(sqlite3.IntegrityError, match="append only"):
        execute(ledger, statement)


def test_a_newer_format_is_refused(ledger):
    execute(ledger, "PRAGMA user_version = 99")
    with pytest.raises(InputError, match="Upgrade feal"):
        ledger.entries(1)


def test_a_change_of_role_counts_from_its_cycle_on(ledger):
    ledger.ask(2, {"8": TRAIN}, moved={"007": VALIDATION, "7": TRAIN})
    ledger.ask(3, {}, moved={"7": VALIDATION})
    assert [[entry.role for entry in ledger.entries(cycle)] for cycle in (1, 2, 3)] == [
        [TRAIN, VALIDATION],
        [VALIDATION, TRAIN, TRAIN],
        [VALIDATION, VALIDATION, TRAIN],
    ]
    assert ledger.entries(3)[0] == Entry("007", 1, VALIDATION, True, "1.0")
