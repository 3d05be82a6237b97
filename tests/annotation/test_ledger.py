import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feal.annotation import roles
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


@given(st.lists(st.lists(st.integers(0, 12), max_size=12), min_size=1, max_size=4), st.floats(0, 0.99))
def test_a_group_keeps_its_role_and_something_is_left_to_train_on(batches, share):
    given_out, rng = [], np.random.default_rng(0)
    for batch in batches:
        given_out += zip(batch, roles.assign(np.array(batch, int), given_out, share, rng), strict=True)
    assert len(set(given_out)) == len(dict(given_out))
    assert not given_out or TRAIN in dict(given_out).values()


def test_validation_keeps_its_share_across_small_batches():
    given_out, rng = [], np.random.default_rng(0)
    for batch in np.arange(60).reshape(30, 2):
        given_out += zip(batch, roles.assign(batch, given_out, 0.2, rng), strict=True)
    assert [role for _, role in given_out].count(VALIDATION) == 12
