"""What a saved model does with input as its users hold it."""

import shutil
import tempfile

import made_up
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import feal
from feal.api import prediction_files
from feal.storage import store

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ONCE = {"query.cycles": 1, "query.budget": 30}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"record": [f"r{i:03}" for i in range(120)], "Sex": ["F", "M"] * 60})
    frame["Blood_Pressure"], frame["dose"] = rng.normal(120, 15, 120).round(3), rng.random(120).round(3)
    frame.assign(label=np.where(frame.Blood_Pressure > 120, "ill", "well")).to_csv(
        folder / "t.csv", index=False
    )
    (folder / "first.py").write_text("def first(pool, budget, rng):\n    return list(range(budget))\n")
    settings = {"data.id": "record", "data.ood.again": str(folder / "t.csv"), "data.sites": 2}
    made_up.run(
        folder / "t.csv", folder / "run", ONCE | settings | {"query.strategy": f"{folder}/first.py:first"}
    )
    return folder


@pytest.fixture(scope="module")
def model(clinic):
    return feal.load(clinic / "run")


@pytest.fixture
def rows(clinic):
    return pd.read_csv(clinic / "t.csv").head(6).drop(columns="label")


def results(table):
    return table.drop(columns="id").reset_index(drop=True)


def written(model, source):
    said = []
    prediction_files.write(
        model, source, out := source.with_name("out.csv"), lambda event: said.append(event.text)
    )
    return pd.read_csv(out, dtype={"id": str}), "\n".join(said)


def test_a_row_gets_the_same_result_alone_and_in_any_company(clinic, model):
    frame = pd.read_csv(clinic / "t.csv")
    together = model.predict(frame)
    for chosen in ([7], [100, 3, 7], list(range(119, -1, -1))):
        expected = together.iloc[chosen].reset_index(drop=True)
        pd.testing.assert_frame_equal(model.predict(frame.iloc[chosen]), expected, check_exact=True)


def test_rows_keep_the_users_ids_or_index(model, rows, save):
    names, bare = rows.record.tolist(), rows.drop(columns="record")
    expected = model.predict(rows)
    assert expected.id.tolist() == names
    assert written(model, save("new.csv", rows.to_csv(index=False)))[0].id.tolist() == names
    for frame, ids in [
        (rows.set_index("record"), names),
        (rows.set_index(["Sex", "record"]), names),
        (bare.set_axis([9, 4, 4, 0, 1, 2]), list("944012")),
        (
            bare.set_axis(pd.MultiIndex.from_product([["a", "b"], [0, 1, 2]])),
            ["a/0", "a/1", "a/2", "b/0", "b/1", "b/2"],
        ),
        (bare, list("123456")),
    ]:
        found = model.predict(frame)
        assert found.id.tolist() == ids
        pd.testing.assert_frame_equal(results(found), results(expected))
    pd.testing.assert_frame_equal(model.predict(rows.iloc[0]), expected.head(1))


@pytest.mark.parametrize("place", [0, 2, 5])
def test_an_empty_row_keeps_its_place_and_abstains(model, rows, tmp_path, place):
    rows = rows.drop(columns="record")
    expected = model.predict(rows).drop(index=place)
    rows.loc[place] = np.nan
    with pytest.warns(UserWarning, match=f"abstains on 1 of 6 .* no value .*'{place + 1}'"):
        found = model.predict(rows)
    pd.testing.assert_frame_equal(found.drop(index=place), expected)
    assert found.abstain[place]
    rows.to_csv(tmp_path / "new.csv", index=False)
    rows.to_parquet(tmp_path / "new.parquet")
    for name in ("new.csv", "new.parquet"):
        pd.testing.assert_frame_equal(written(model, tmp_path / name)[0], found, check_dtype=False)


def test_a_spreadsheets_empty_rows_are_not_patients(model, rows, save):
    assert len(model.predict(save("new.csv", ",,,\n" + rows.to_csv(index=False) + ",,,\n,,,\n"))) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.assign(Sex=["Female"] * 3 + ["x", "m", "F"]),
            r"'Sex' .* 4 of 6 rows: 'Female' \(3\), 'x' \(1\)",
        ),
        (lambda t: t.drop(columns="Blood_Pressure"), "lacks the columns Blood_Pressure, .* all 6 rows"),
        (lambda t: t.assign(dose=np.nan), "'dose' is empty in all 6 rows"),
        (lambda t: t.assign(Sex=None), "'Sex' is empty in all 6 rows"),
    ],
)
def test_columns_that_do_not_fit_warn_in_python_and_in_the_command(model, rows, save, change, message):
    with pytest.warns(UserWarning, match=message) as caught:
        assert len(model.predict(change(rows))) == 6
    assert [warning.filename for warning in caught] == [__file__]
    said = written(model, save("new.csv", change(rows).to_csv(index=False)))[1]
    assert str(caught[0].message).removeprefix("The input") in said


@pytest.mark.parametrize("value", [1e30, -1e30, 3e38, 1e6])
def test_a_wild_value_abstains_and_leaves_the_other_rows_alone(model, rows, value):
    expected = model.predict(rows)
    rows.loc[1, "dose"] = value
    with pytest.warns(UserWarning, match="abstains on 1 of 6 .* deviations .*'r001'"):
        found = model.predict(rows)
    assert found.abstain[1]
    assert found.filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1] * 6)
    pd.testing.assert_frame_equal(found.drop(index=1), expected.drop(index=1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(dose=1e300), "row 1: '1e\\+300' in column 'dose'"),
        (lambda t: t[["dose"]], "lacks most"),
        (lambda t: t.head(0), "no samples"),
        (lambda t: t.to_numpy(), "not an array of numbers"),
        (lambda t: np.zeros((2, 9)), "9 unnamed features"),
        (lambda t: np.zeros((2, 8, 8, 3)), "holds images"),
    ],
)
def test_messages_about_input_in_memory_name_no_file(model, rows, change, message):
    with pytest.raises(feal.InputError, match=f"^The input.*{message}") as caught:
        model.predict(change(rows))
    assert tempfile.gettempdir() not in str(caught.value)


def test_the_model_file_holds_no_path_and_is_enough(clinic, model, rows, tmp_path):
    assert "/" not in str(store.read_arrays(clinic / "run/model.safetensors")[1])
    shutil.copy(clinic / "run/model.safetensors", tmp_path)
    pd.testing.assert_frame_equal(feal.load(tmp_path).predict(rows), model.predict(rows))


def test_a_frames_numbers_do_not_follow_the_training_files_decimal_mark(clinic, tmp_path):
    frame = pd.read_csv(clinic / "t.csv")
    frame.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    made_up.run(tmp_path / "t.csv", tmp_path / "run", ONCE | {"data.decimal": ",", "data.id": "record"})
    model = feal.load(tmp_path / "run")
    pd.testing.assert_frame_equal(model.predict(frame), model.predict(tmp_path / "t.csv"))


def test_one_image_gives_one_row_in_whichever_form(tmp_path):
    made_up.run(made_up.pictures(tmp_path), tmp_path / "run", {"query.cycles": 1, "train.rounds": 1})
    model, picture = feal.load(tmp_path / "run"), Image.open(tmp_path / "3.png")
    expected, pixels = results(model.predict(tmp_path / "3.png")), np.array(picture)
    np.save(tmp_path / "one.npy", pixels)
    first = pixels.transpose(2, 0, 1)
    for given in (
        pixels,
        pixels[None],
        first,
        torch.tensor(first) / 255,
        picture,
        [picture],
        tmp_path / "one.npy",
    ):
        pd.testing.assert_frame_equal(results(model.predict(given)), expected, check_exact=True)
    assert len(model.predict(pixels[..., 0])) == 1
    assert len(model.predict(pixels[..., 0][None].repeat(5, axis=0))) == 5
    mixed = model.predict([picture.resize((40, 30)), picture])
    pd.testing.assert_frame_equal(results(mixed[1:]), expected, check_exact=True)


def test_signals_keep_their_ids_and_their_rows(tmp_path):
    made_up.run(source := made_up.signals(tmp_path), tmp_path / "run", {"query.cycles": 1, "train.rounds": 1})
    model, waves = feal.load(tmp_path / "run"), np.loadtxt(source / "Waves_TEST.tsv")[:4, 1:]
    expected = results(model.predict(source / "Waves_TEST.tsv").head(4))
    named = pd.DataFrame(waves).assign(id=[7, 8, 9, 10], label="x")
    named.to_csv(tmp_path / "named.csv", index=False)
    for given in (named, tmp_path / "named.csv", pd.DataFrame(waves, index=named.id.tolist())):
        found = model.predict(given)
        assert found.id.tolist() == ["7", "8", "9", "10"]
        pd.testing.assert_frame_equal(results(found), expected)
    pd.testing.assert_frame_equal(results(model.predict(waves[0])), expected.head(1))
    waves[1], waves[2, 5] = np.nan, 1e30
    for given in (waves, pd.DataFrame(waves)):
        with pytest.warns(UserWarning, match="abstains on 1 of 4"):
            found = model.predict(given)
        assert found.abstain[1:3].all()
        assert found.notna().all(axis=None)
