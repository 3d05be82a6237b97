"""What a site remembers of its samples, as rows are erased, removed, sorted and added."""

import made_up
import numpy as np
import pandas as pd
import pytest

from feal import Experiment
from feal.data import Roster
from feal.site import erasure, simulated_sites

QUICK = {"model.head": "analytic", "query.strategy": "random", "query.cycles": 1, "query.budget": 6}


def people(count=40, discrete=False):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2, (count, 2)) if discrete else rng.normal(size=(count, 2))
    return pd.DataFrame(values, columns=["u", "v"]).assign(label=rng.choice(["a", "b"], count))


def run(folder, rows, **settings):
    rows.to_csv(folder / "t.csv", index=False)
    settings = QUICK | {key.replace("_", ".", 1): value for key, value in settings.items()}
    made_up.run(folder / "t.csv", folder / "run", settings)
    return {site: Roster.read(site) for site in sorted((folder / "run/sites").iterdir())}


def erase(rosters, name):
    for site, roster in rosters.items():
        samples = [sample for ids in roster.named(name).values() for sample in ids]
        roster.without(samples).save(site)


def rows_now(rosters):
    return {sample: now for r in rosters.values() for sample, now in zip(r.ids, r.ids_now, strict=True)}


@pytest.mark.parametrize("discrete", [False, True])
def test_each_id_follows_its_row_when_an_earlier_one_is_removed(tmp_path, discrete):
    rows = people(discrete=discrete)
    rosters = run(tmp_path, rows)
    erase(rosters, "3")
    rosters = run(tmp_path, rows.drop(index=2))
    assert rows_now(rosters) == {str(n): str(n - (n > 3)) for n in range(1, 41) if n != 3}
    meanings = {kind: ids for roster in rosters.values() for kind, ids in roster.named("10").items()}
    assert meanings == {"sample": ["10"], "row": ["11"]}


def test_predictions_give_the_present_row_and_a_new_row_never_takes_an_erased_id(tmp_path):
    rows = people(41).assign(site="north")
    run(tmp_path, rows[1:])
    erasure.erase(tmp_path / "run", "1", None)
    now = pd.concat([rows[:1], rows[2:][::-1]], ignore_index=True)
    (roster,) = run(tmp_path, now, query_cycles=2).values()
    assert (roster.renumbered["1+"], roster.renumbered["40"], "1" in roster.ids) == ("1", "2", False)
    predictions = pd.read_csv(tmp_path / "run/sites/north/predictions.csv")
    assert set(predictions.cycle) == {1, 2}
    assert now.u[predictions.row - 1].tolist() == rows.u[predictions.id].tolist()


def test_another_person_with_an_erased_row_joins(tmp_path):
    rows = people(discrete=True).assign(id=[f"n{n}x" for n in range(40)])
    erase(run(tmp_path, rows), "n0x")
    found = rows_now(run(tmp_path, pd.concat([rows[:1].assign(id="twin"), rows])))
    assert found.keys() == {"twin", *rows.id[1:]}


@pytest.mark.parametrize("settings", [{}, {"train_sharing": "central"}], ids=str)
def test_a_patient_named_later_can_be_found_and_stays_out(tmp_path, settings):
    rows = people().assign(id=[f"n{n}x" for n in range(40)])
    run(tmp_path, rows, **settings)
    rows = rows.assign(patient=[f"Person{n % 8}" for n in range(40)])
    erase(run(tmp_path, rows, **settings), "person3")
    rosters = run(tmp_path, rows, **settings)
    assert rows_now(rosters).keys() == set(rows.id[rows.patient != "Person3"])
    assert not any(roster.named("Person3") for roster in rosters.values())
    assert not any(b"erson" in (site / "roster.safetensors").read_bytes() for site in rosters)
    record = made_up.RunFolder(tmp_path / "run").run()
    assert sum(site.pool + site.test for site in record.sites.values()) == 35


def test_a_scan_is_found_by_its_id(tmp_path):
    experiment = Experiment.load(None, {"data.source": made_up.scans(tmp_path, 8)})
    site = simulated_sites(experiment, tmp_path / "run")["s0"]
    assert site.data.roster().named("1.nii.gz") == {"scan": [f"1.nii.gz#{n:03}" for n in range(12)]}
