"""A site's prediction sets are calibrated there, or nothing is claimed."""

import csv
import math
import shutil

import made_up
import numpy as np
import pandas as pd
import pytest

import feal
from feal.metrics import prediction_sets
from feal.storage import store

ANALYTIC = {"model.head": "analytic", "query.cycles": 1, "query.budget": 30, "query.strategy": "random"}
CLASSES = np.array(["a|b", "a", 'b"'])


def samples(site, count, seed=0):
    """The site `hard` has classes that overlap far more."""
    rng = np.random.default_rng([seed, *site.encode()])
    truth = rng.integers(3, size=count)
    x = rng.normal(size=(count, 3)) + (1 if site == "hard" else 3) * np.eye(3)[truth]
    split = np.where(np.arange(count) < 40, "train", "test")
    return pd.DataFrame(x, columns=list("xyz")).assign(label=CLASSES[truth], site=site, split=split)


def run(folder, settings=None, rows=None):
    rows = (
        pd.concat([samples("easy", 240), samples("hard", 240), samples("small", 48)])
        if rows is None
        else rows
    )
    rows.to_csv(folder / "table.csv", index=False)
    settings = ANALYTIC | {"data.task": "classification"} | (settings or {})
    return made_up.run(folder / "table.csv", folder / "run", settings)


def sets(model, rows):
    return list(csv.reader(model.predict(rows[list("xyz")]).prediction_set, delimiter="|"))


def covered(model, rows):
    return np.mean([label in inside for label, inside in zip(rows.label, sets(model, rows), strict=True)])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.personalise": True},
        {"train.sharing": "local"},
        {"train.sharing": "central", "model.personalise": True},
        {"data.hold_out": "hard", "model.personalise": True},
    ],
    ids=str,
)
def test_each_site_has_the_threshold_of_its_own_labels_or_claims_nothing(tmp_path, settings):
    folder, new = run(tmp_path, settings), samples("hard", 2000, seed=1)
    tested = pd.read_csv(folder.site("hard") / "predictions.csv")
    true = sorted((row[f"probability_{row.label}"] for _, row in tested.iterrows()), reverse=True)
    model = feal.load(folder.path, site="hard")
    assert model._record.set_from == pytest.approx(true[math.ceil(0.9 * (len(true) + 1)) - 1])
    assert 0.85 < covered(model, new) < 0.95
    small = feal.load(folder.path, site="small")
    assert not {"prediction_set", "coverage"} & set(small.predict(new[list("xyz")]))
    assert "too few test or audit patients (8)" in small.about_sets


def test_a_centre_gives_its_state_folder_and_no_other_folder_gives_a_claim(tmp_path):
    folder, new = run(tmp_path), samples("hard", 2000, seed=1)
    by_name, pooled = sets(feal.load(folder.path, site="hard"), new), feal.load(folder.path)
    assert covered(pooled, new) < 0.85
    assert "over all sites' samples together" in pooled.about_sets
    state = shutil.move(folder.site("hard"), tmp_path / "state")
    assert sets(feal.load(folder.path, site=state), new) == by_name
    (other := tmp_path / "other").mkdir()
    with pytest.warns(UserWarning, match="took no part"):
        outsider = feal.load(folder.path, site="elsewhere")
    of_another_run = feal.load(folder.path, site=run(other, {"seed": 1}).site("hard"))
    for model in outsider, of_another_run, feal.load(folder.path, site="hard"):
        assert "coverage" not in model.predict(new[list("xyz")])


def test_a_model_from_before_sites_were_calibrated_claims_nothing_at_a_site(tmp_path):
    folder, new = run(tmp_path), samples("hard", 20)[list("xyz")]
    weights, header = store.read_arrays(folder.model_file)
    del header["sets_count_patients"]
    store.write_arrays(folder.model_file, weights, header)
    pooled, at_site = feal.load(folder.path).predict(new), feal.load(folder.path, site="hard").predict(new)
    pd.testing.assert_frame_equal(at_site, pooled.drop(columns=["prediction_set", "coverage"]))


def test_a_site_that_has_had_no_cycle_gets_the_shared_model(tmp_path):
    personal, new = {"model.personalise": True}, samples("west", 50)
    run(tmp_path, personal, first := pd.concat([samples("easy", 60), samples("hard", 60)]))
    folder = run(tmp_path, personal, pd.concat([first, new]))
    with pytest.warns(UserWarning, match="has had no cycle yet"):
        joined = feal.load(folder.path, site="west")
    inputs = new[list("xyz")]
    pd.testing.assert_frame_equal(joined.predict(inputs), feal.load(folder.path).predict(inputs))


@pytest.mark.parametrize("sharing", ["federated", "central"])
def test_test_samples_of_patients_in_any_pool_calibrate_nothing(tmp_path, sharing):
    rows = pd.concat([samples("easy", 80), samples("hard", 80)])
    patients = [f"p{n}" for n in [*range(80), *range(40, 80), *range(40)]]
    folder = run(
        tmp_path, {"train.sharing": sharing, "data.group_scope": "all"}, rows.assign(patient=patients)
    )
    assert folder.run().caveats
    for site in None, "hard":
        assert "coverage" not in feal.load(folder.path, site=site).predict(rows[list("xyz")])


def test_ordinary_names_are_joined_by_bars_and_others_are_quoted(tmp_path):
    model = feal.load(run(tmp_path, {"calibration.coverage": 0.99}).path, site="hard")
    found = model.predict(samples("hard", 300)[list("xyz")]).prediction_set
    assert {"a", 'a|"a|b"', 'a|"a|b"|"b"""'} <= set(found)


@pytest.mark.parametrize(("count", "size"), [(12, 30), (15, 10), (25, 30)])
@pytest.mark.parametrize("unequal", [False, True])
def test_sets_cover_new_patients_however_alike_a_patients_samples_are(count, size, unequal):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(500):
        patients = np.arange(count).repeat(rng.geometric(1 / size, count) if unequal else size)
        if (least := prediction_sets.threshold(rng.random(count)[patients], patients, 0.9)) is not None:
            coverages.append(1 - least)
    assert 0.89 < np.mean(coverages) < 0.96


@pytest.mark.parametrize("size", [1, 30])
def test_nine_patients_are_the_fewest_for_ninety_percent(size):
    for count in 0, 8, 9:
        patients = np.arange(count).repeat(size)
        least = prediction_sets.threshold(np.linspace(0.2, 1, len(patients)), patients, 0.9)
        assert least == (0.2 if count == 9 else None)
