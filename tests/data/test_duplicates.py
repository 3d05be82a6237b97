"""Identical samples: copies of one sample, or different people who are alike."""

import numpy as np
import pandas as pd
import pytest


def flags(count=400, columns=3):
    return pd.DataFrame(np.random.default_rng(0).integers(0, 2, (count, columns))).add_prefix("flag")


def measurements(count=400):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(count, 4))).add_prefix("x")


def written(save, frame, **columns):
    labels = np.random.default_rng(1).choice(["ill", "well"], len(frame))
    return save("t.csv", frame.assign(label=labels, **columns).to_csv(index=False))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("columns", [1, 3, 10])
def test_rows_that_are_alike_by_chance_are_different_people(save, simulate, columns, named):
    people = {"patient": [f"p{n}" for n in range(400)]} if named else {}
    found = simulate(written(save, flags(columns=columns), split=["train", "test"] * 200, **people), sites=1)
    (site,) = found.sites.values()
    assert len({*site.pool.groups, *site.test.groups}) == 400
    assert site.caveats == []


@pytest.mark.parametrize("named", [False, True])
def test_a_copied_row_of_measurements_leaks_under_any_name(save, simulate, named):
    people = {"patient": [f"p{n}" for n in range(410)]} if named else {}
    rows = pd.concat([measurements(), measurements(10)])
    path = written(save, rows, split=["train"] * 300 + ["test"] * 110, **people)
    (site,) = simulate(path, sites=1).sites.values()
    assert ["10 of 110 test samples are identical" in text for text in site.caveats] == [True]
    (site,) = simulate(path, sites=1, split="none").sites.values()
    assert len({*site.pool.groups, *site.test.groups}) == 400
    assert not {*site.pool.groups} & {*site.test.groups}


def test_an_empty_row_that_many_have_ties_nobody(save, whole):
    rows = measurements()
    rows[:200] = 0
    assert len(set(whole(written(save, rows)).site.pool.groups)) == 400


@pytest.mark.parametrize(("setting", "groups"), [("together", 8), ("apart", 400)])
def test_the_setting_overrules_the_guess(save, whole, setting, groups):
    assert len(set(whole(written(save, flags()), duplicates=setting).site.pool.groups)) == groups


def test_a_copied_image_ties_two_patients_but_a_blank_that_all_have_does_not(save, whole):
    rows = []
    for patient in range(6):
        save(f"{patient}-scan.png", min(patient, 4))
        save(f"{patient}-edge.png", np.zeros((8, 8, 3), np.uint8))
        rows += [f"{patient}-{part}.png,{'ab'[patient % 2]},p{patient}\n" for part in ("scan", "edge")]
    groups = whole(save("manifest.csv", "path,label,patient\n" + "".join(rows))).site.pool.groups
    assert groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 4]
