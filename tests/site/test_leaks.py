"""Patients stay on one side of every split as a study grows, or its scores carry a caveat."""

import made_up
import numpy as np
import pandas as pd
import pytest

QUICK = {"model.head": "analytic", "query.strategy": "random", "query.budget": 100, "query.initial": 8}


def visits(patients, visit, **columns):
    values = np.random.default_rng([visit, len(patients)]).normal(size=(len(patients), 3))
    return pd.DataFrame(values, columns=list("uvw")).assign(
        id=[f"visit{visit}of{n}x" for n in patients],
        patient=[f"person{n}" for n in patients],
        label=["ab"[n % 2] for n in patients],
        **{"site": "north"} | columns,
    )


@pytest.fixture
def grow(tmp_path):
    cycles = iter(range(1, 9))

    def run(*frames, **settings):
        pd.concat(frames).to_csv(tmp_path / "t.csv", index=False)
        settings = {key.replace("_", ".", 1): value for key, value in settings.items()}
        return made_up.run(
            tmp_path / "t.csv", tmp_path / "run", QUICK | settings | {"query.cycles": next(cycles)}
        )

    return run


def rows_of(run, name):
    found = pd.concat(pd.read_csv(file) for file in run.path.glob(f"sites/*/{name}.csv"))
    return found.assign(patient=found.id.str.extract(r"of(\d+)x")[0].astype(int))


def test_new_rows_that_contradict_a_given_split_bring_a_caveat_until_they_are_mended(grow):
    first = visits(range(30), 0, split=["train"] * 20 + ["test"] * 10)
    assert grow(first).run().caveats == []
    record = grow(first, visits(range(24, 30), 1, split="train")).run()
    (caveat,) = record.caveats
    assert "leaks: 6 of 10 test samples share a group" in caveat
    assert caveat in record.warnings
    assert "person" not in caveat
    others = visits(range(24, 30), 1, split="train").assign(patient=list("pqrstu"))
    record = grow(first, others).run()
    assert (record.caveats, record.warnings) == ([], [])


@pytest.mark.parametrize("sharing", ["federated", "central"])
def test_a_patient_column_added_later_shows_the_leak_and_removing_it_hides_nothing(grow, sharing):
    rows = pd.concat(visits(range(16), n, site=["north", "south"] * 8) for n in range(3))
    settings = {} if sharing == "federated" else {"train_sharing": sharing}
    assert grow(rows.drop(columns="patient"), **settings).run().caveats == []
    run = grow(rows, **settings)
    tested = rows_of(run, "predictions").query("cycle == 2")
    leaking = tested.patient.isin(rows_of(run, "labels").patient).sum()
    assert leaking
    assert [f"{leaking} of {len(tested)} test samples" in text for text in run.run().caveats] == [True]
    assert grow(rows.drop(columns="patient"), **settings).run().caveats == run.run().caveats


def test_new_samples_of_audited_patients_are_not_trained_on(grow):
    settings = {"data_test": 0, "query_audit": 6}
    grow(visits(range(24), 0), **settings)
    run = grow(visits(range(24), 0), visits(range(24), 1), **settings)
    labels = rows_of(run, "labels")
    audited = labels.query("role == 'audit'").patient
    assert (len(audited), len(labels)) == (6, 42)
    assert not labels.query("role != 'audit'").patient.isin(audited).any()
    assert run.run().caveats == []


def test_a_patient_is_wholly_for_training_or_for_validation_as_samples_join(tmp_path):
    rows = pd.concat(visits(range(12), n) for n in range(2))
    settings = {"data.test": 0, "query.budget": 24, "query.strategy": "random", "train.rounds": 1}
    for cycles in 1, 2:
        rows[: 12 * cycles].to_csv(tmp_path / "t.csv", index=False)
        run = made_up.run(tmp_path / "t.csv", tmp_path / "run", settings | {"query.cycles": cycles})
    labels = rows_of(run, "labels")
    assert (len(labels), set(labels.role)) == (24, {"train", "validation"})
    assert labels.groupby("patient").role.nunique().max() == 1


def test_an_audit_that_was_drawn_before_its_patients_were_known_says_so(grow):
    rows, settings = pd.concat(visits(range(6), n) for n in range(4)), {"data_test": 0, "query_audit": 6}
    before = rows_of(grow(rows.drop(columns="patient"), **settings), "labels")
    leaking = before.query("role == 'audit'").patient.isin(before.query("role != 'audit'").patient).sum()
    (caveat,) = grow(rows, **settings).run().caveats
    assert f"The audit at site 'north' leaks: {leaking} of its 6 samples" in caveat


def test_an_audit_of_patients_whom_another_site_trains_on_says_so_from_the_start(grow):
    run = grow(
        visits(range(12), 0),
        visits(range(12), 1, site="south"),
        data_test=0,
        query_audit=3,
        data_group_scope="all",
    )
    assert ["leaks: 3 of its 3 samples" in text for text in run.run().caveats] == [True, True]


def test_a_held_out_site_never_gains_a_pool(grow):
    first = visits(range(20), 0), visits(range(20, 26), 0, site="far")
    assert grow(*first, data_hold_out="far", data_test=0).run().caveats == []
    record = grow(*first, visits([0, 1], 1, site="far"), data_hold_out="far", data_test=0).run()
    assert (record.sites["far"].pool, record.sites["far"].test) == (0, 8)
    assert ["'far' is held out, but the split leaks: 2 of its" in text for text in record.caveats] == [True]


def test_a_new_patient_at_an_old_and_a_new_site_is_on_one_side(grow):
    grow(first := visits(range(20), 0), data_group_scope="all")
    south = pd.concat([visits(range(20, 40), 1, site="south"), visits(range(40, 52), 2, site="south")])
    run = grow(first, visits(range(20, 40), 0), south, data_group_scope="all")
    assert not rows_of(run, "predictions").patient.isin(rows_of(run, "labels").patient).any()
    assert run.run().caveats == []
