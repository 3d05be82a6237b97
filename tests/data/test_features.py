import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from feal import data
from feal.data.layouts import tabular
from feal.errors import InputError


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(20, 50, 80),
            "dose": np.where(rng.random(80) < 0.2, np.nan, rng.normal(1e4, 3e3, 80).round(2)),
            "smoker": rng.choice(["None", "daily"], 80),
            "label": rng.choice(["ill", "well"], 80),
        }
    )


def names(found):
    return [column.name for column in found.schema.columns]


def test_inputs_are_what_scikit_learn_makes_of_the_training_pool(save, simulate, frame):
    found = simulate(save("t.csv", frame.to_csv(index=False, na_rep="?")))
    pool = frame.iloc[[int(i) - 1 for site in found.sites.values() for i in site.pool.ids]]
    scaled = StandardScaler().fit(pool[["age", "dose"]]).transform(frame[["age", "dose"]])
    expected = SimpleImputer(strategy="constant", fill_value=0).fit_transform(scaled)
    expected = np.column_stack([expected, frame.smoker == "daily", frame.smoker == "None"])
    assert len(pool) == 60
    np.testing.assert_allclose(found.inputs, expected, atol=1e-5)


@pytest.mark.parametrize(
    "written",
    [
        lambda f: f.to_csv(index=False, sep=";", decimal=","),
        lambda f: f.to_csv(index=False, decimal=","),
        lambda f: f.to_csv(),
        lambda f: f[f.columns[::-1]].rename(columns=str.upper).to_csv(index=False),
        lambda f: f.assign(dose=f.dose.map("{:,.2f}".format)).to_csv(index=False),
    ],
)
def test_saved_forms_give_the_same_tensors(save, whole, frame, written):
    clean, other = whole(save("a.csv", frame.to_csv(index=False))), whole(save("b.csv", written(frame)))
    assert other.schema == clean.schema
    assert other.site.fingerprint == clean.site.fingerprint
    np.testing.assert_array_equal(other.inputs, clean.inputs)


def test_a_table_read_in_pieces_is_the_same(save, whole, frame, monkeypatch):
    frame.loc[:60, "dose"] = np.nan
    clean = whole(save("a.csv", frame.to_csv(index=False)))
    monkeypatch.setattr(tabular, "CHUNK_CELLS", 1)
    pieces = whole(save("b.csv", frame.to_csv(index=False, sep=";", decimal=",")))
    assert pieces.ids == clean.ids
    np.testing.assert_array_equal(pieces.inputs, clean.inputs)


@pytest.mark.parametrize(
    ("cell", "mark", "mean"), [("1,234", ".", 1234), ("1,234", ",", 1.234), ("1.234", ",", 1234)]
)
def test_an_ambiguous_number_needs_the_decimal_mark(save, whole, cell, mark, mean):
    path = save("t.csv", "x;label\n" + f"{cell};a\n{cell};b\n" * 3)
    with pytest.raises(InputError, match=f"row 2.*'{cell}'.*data.decimal"):
        whole(path)
    assert whole(path, decimal=mark).schema.columns[0].mean == pytest.approx(mean)


@pytest.mark.parametrize("cell", ["<5", "inf", "1e99", "4o"])
def test_stray_text_among_numbers_names_its_row(save, whole, frame, cell):
    frame["age"] = frame.age.astype(str).mask(frame.index == 3, cell)
    path = save("t.csv", frame.to_csv(index=False))
    with pytest.raises(InputError, match=f"row 5: '{cell}' in column 'age'"):
        whole(path)
    assert names(whole(path, ignore=["Age"])) == ["dose", "smoker"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("RecordID", np.arange(80) * 7 % 83),
        ("entry", np.random.default_rng(0).permutation(80)),
        ("code", [f"P{i}" for i in range(80)]),
        ("ticket", np.arange(80) ** 2),
        ("seen", ["2024-01-05", "2024-02-06"] * 40),
    ],
)
def test_ids_and_dates_are_left_out_with_a_warning(save, whole, frame, name, values):
    found = whole(save("t.csv", frame.assign(**{name: values}).to_csv(index=False)))
    assert names(found) == ["age", "dose", "smoker"]
    assert f"Column '{name}' seems to hold" in found.warnings


def test_features_that_only_look_like_ids_can_be_kept(save, whole, frame):
    frame = frame.assign(week=range(80), platelets=np.arange(80) * 7919 % 10007, **{"mass index": 21})
    path = save("t.csv", frame.to_csv(index=False))
    assert {"platelets", "massindex"} <= set(names(whole(path)))
    assert "'platelets' never repeats" in whole(path).warnings
    assert names(whole(path, features=["week"])) == ["week"]


def test_any_punctuation_may_be_in_a_columns_name(save, whole, frame):
    found = whole(save("t.csv", frame.rename(columns={"age": "Age - years (%)"}).to_csv(index=False)))
    assert found.schema.columns[0].mean == pytest.approx(frame.age.mean())


def test_a_role_that_is_switched_off_does_not_become_a_feature(save, whole, frame):
    frame = frame.assign(site=["a", "b"] * 40, split="fold 1", group=np.arange(80) // 2)
    assert names(whole(save("t.csv", frame.to_csv(index=False)), group="none")) == ["age", "dose", "smoker"]


def test_a_patients_own_value_never_leaves_the_site(save, whole, frame):
    frame["patient"] = np.maximum(np.arange(80), 9)
    frame.loc[:9, "smoker"] = "pipe"
    frame["rare"] = [123.456] + [np.nan] * 79
    sent = whole(save("t.csv", frame.to_csv(index=False))).site.summary().model_dump_json()
    assert "daily" in sent
    assert "pipe" not in sent
    assert "123.4" not in sent


def test_one_class_has_many_spellings_and_odd_names_are_names(save, whole):
    labels = ["1", "1.0", " 1", "-2", "NA", "None", "Melanoma", "melanoma ", "<script>", "=1+1"]
    rows = "".join(f"00{i},{i % 3},{label}\n" for i, label in enumerate(labels))
    found = whole(save("t.csv", "id,x,label\n" + rows))
    assert found.labels == ["1", "1", "1", "-2", "NA", "None", "Melanoma", "Melanoma", "<script>", "=1+1"]
    assert [found.schema.index_of(label) for label in labels] == found.targets.tolist()
    assert found.ids[7] == "007"
    assert "'Melanoma' and 'melanoma' are merged" in found.warnings


def test_a_class_that_may_be_a_slip_is_pointed_out(save, whole):
    found = whole(save("t.csv", "x,y,label\n1,0,benign\n2,0,benign.\n3,0,ｂｅｎｉｇｎ\n4,0,CD4+\n5,0,CD4-\n"))
    assert found.schema.classes == ["benign", "benign.", "CD4+", "CD4-"]
    assert found.warnings.count("nearly spelt like another") == 1


def test_site_names_are_merged_and_stay_text(save, simulate, frame):
    found = simulate(
        save("t.csv", frame.assign(centre=["Bern", "bern ", "../x", "../x"] * 20).to_csv(index=False))
    )
    assert list(found.sites) == ["../x", "Bern"]
    assert "'Bern' and 'bern' are merged" in found.warnings


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda f: f.rename(columns={"label": "lable"}), {}, "no column of labels.*Did you mean 'lable'"),
        (lambda f: f, {"group": "smokr"}, "no column 'smokr', which data.group names.*'smoker'"),
        (lambda f: f, {"features": ["dos"]}, "no column 'dos'.*'dose'"),
        (lambda f: f.rename(columns={"label": "class", "smoker": "outcome"}), {}, "Choose.*data.label"),
        (lambda f: f, {"classes": ["ill", "wel"]}, r"row \d+: 'well' is not in data.classes.*'wel'"),
        (lambda f: f.assign(id=[1, *range(1, 80)]), {"id": "id"}, "row 3: '1' is listed twice"),
        (lambda f: f.assign(site=["a"] * 79 + [""]), {}, "row 81 has no site"),
        (lambda f: f.assign(split=["train", "tset"] * 40), {}, "row 3: the split is 'tset'"),
        (lambda f: f.assign(split="test"), {}, "only test samples"),
        (lambda f: f.assign(label="ill"), {}, "only the class 'ill'"),
        (lambda f: f[["label"]], {}, "no column of features"),
        (lambda f: f[:0], {}, "no rows"),
        (
            lambda f: (
                pd.concat([f, pd.DataFrame({"age": ["Total"], "dose": 1})])[["age", "label"]]
                .rename(columns={"age": "id"})
                .assign(x=1)
            ),
            {},
            "row 82 is a row of 'Total'",
        ),
    ],
)
def test_refusals_name_the_row_or_key(save, simulate, frame, change, settings, message):
    with pytest.raises(InputError, match=message):
        simulate(save("t.csv", change(frame).to_csv(index=False)), **settings)


def test_train_and_test_tables_are_a_split_and_not_two_sites(save, simulate, frame, tmp_path):
    for name, rows in {"a_train": frame[:30], "a_test": frame[30:40], "b_train": frame[40:]}.items():
        save(f"{name}.csv", rows.to_csv(index=False))
    sites = simulate(tmp_path).sites
    assert {name: (len(s.pool), len(s.test)) for name, s in sites.items()} == {"a": (30, 10), "b": (40, 0)}


def test_a_custom_reader_gives_what_its_table_would(save, whole, frame):
    table = save("t.csv", frame.to_csv(index=False))
    code = f"import pandas\ndef read(): return pandas.read_csv({str(table)!r}, keep_default_na=False)\n"
    reader = save("reader.py", code + "def broken(): return 1 / 0\ndef wrong(): return []\n")
    np.testing.assert_array_equal(whole(f"{reader}:read").inputs, whole(table).inputs)
    save("t.csv", frame[:50].to_csv(index=False))
    assert len(whole(f"{reader}:read").ids) == 50
    for function, message in {"broken": "ZeroDivisionError", "wrong": "should return a DataFrame"}.items():
        with pytest.raises(InputError, match=message):
            whole(f"{reader}:{function}")


def test_new_rows_are_matched_to_the_models_columns(save, whole, frame):
    trained = whole(save("t.csv", frame.to_csv(index=False)))
    new = save("new.csv", f"Smoker;extra;AGE;id\nDaily;x;{frame.age[0]};p\ncigars;y;?;p\n")
    dataset = data.load_like(new, trained.schema, trained.config)
    inputs = dataset.everything().batch(np.arange(2), trained.schema)
    np.testing.assert_array_equal(inputs, [[trained.inputs[0, 0], 0, 1, 0], [0, 0, 0, 0]])
    assert dataset.everything().ids == ["p", "p#2"]
    assert "lacks the columns dose" in dataset.warnings[0]
    with pytest.raises(InputError, match="lacks most of the model's columns: age, dose"):
        data.load_like(save("other.csv", "a,smoker\n1,daily\n"), trained.schema, trained.config)
