import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

from feal.data.tables.reader import read_table
from feal.errors import InputError

KIND = np.arange(120) % 3


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"age": rng.integers(20, 60, 120), "score": rng.normal(90, 9, 120), "label": KIND})


@pytest.mark.parametrize(
    "values",
    [KIND == 1, KIND * 2 + np.arange(120) % 2, KIND + np.arange(120) / 200, np.where(KIND, np.nan, 5)],
)
def test_a_column_that_gives_the_label_away_is_named(save, whole, frame, values):
    found = whole(save("t.csv", frame.assign(Tell_Tale=values).to_csv(index=False)))
    assert "Column 'Tell_Tale' all but gives the label away" in found.warnings


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_good_features_are_no_leak(save, whole, load):
    assert whole(save("t.csv", load(as_frame=True).frame.to_csv(index=False))).warnings == ""


def test_picais_grade_gives_its_label_away(shared, simulate):
    ignore = ["lesion_PIRADS", "lesion_GS", "lesion_ISUP"]
    found = simulate(shared / "data/picai_marksheet", label="case_csPCa", ignore=ignore)
    assert "Column 'case_ISUP' all but gives" in found.warnings


def test_codes_for_gaps_are_noticed_and_can_be_named(save, whole, frame):
    gaps = np.arange(120) % 20 == 0
    clean = whole(save("a.csv", frame.assign(age=frame.age.mask(gaps)).to_csv(index=False)))
    for code in (-999, 9999, -1, "unknown"):
        path = save("b.csv", frame.assign(age=frame.age.astype(object).mask(gaps, code)).to_csv(index=False))
        found = whole(path, missing=[code])
        assert (found.site.fingerprint, found.warnings) == (clean.site.fingerprint, "")
        assert code == "unknown" or "Column 'age': 6 cells" in whole(path).warnings


@pytest.mark.parametrize("header", ["Surname", "patient_name", "First Name", "physician"])
def test_names_of_people_never_become_categories(save, whole, frame, header):
    found = whole(save("t.csv", frame.assign(**{header: ["Aa Bb", "Cc Dd"] * 60}).to_csv(index=False)))
    assert "people's names" in found.warnings
    assert "aa bb" not in found.site.summary().model_dump_json().lower()


def test_parquet_gives_what_csv_does(save, whole, frame, tmp_path):
    frame = frame.assign(score=frame.score.mask(KIND == 5), sex=pd.Categorical(["f", "m"] * 60)).iloc[::-1]
    frame.set_axis(np.arange(120) ** 2).to_parquet(tmp_path / "t.parquet")
    clean = whole(save("t.csv", frame.to_csv(index=False)))
    assert whole(tmp_path / "t.parquet").site.fingerprint == clean.site.fingerprint


def test_a_parquet_file_cut_short_is_refused_in_plain_sentences(whole, frame, tmp_path):
    path = tmp_path / "t.parquet"
    path.write_bytes(frame.to_parquet()[:-20])
    with pytest.raises(InputError, match=r"not a readable Parquet file: .*[^.]\. Save it again\.$"):
        whole(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("u.arff", "ARFF"), ("u.txt", "ARFF"), ("U_TRAIN.ts", ".ts format"), ("u.sav", "SPSS")],
)
def test_other_formats_are_refused_by_name(save, whole, name, message):
    path = save(name, "% note\n@RELATION u\n@data\n1,a\n")
    for source in (path, path.parent):
        with pytest.raises(InputError, match=message):
            whole(source)


def test_bars_may_be_declared_part_of_a_class(save, whole):
    assert whole(save("t.csv", "x,label\n1,a|b\n2,a\n"), task="classification").labels == ["a|b", "a"]


def test_data_that_names_its_sites_is_dealt_anew_only_without_them(save, simulate, frame):
    path = save("t.csv", frame.assign(site=["p", "q"] * 60).to_csv(index=False))
    assert list(simulate(path).sites) == ["p", "q"]
    assert list(simulate(path, sites=3, site="none").sites) == ["site-1", "site-2", "site-3"]


@pytest.mark.parametrize(
    ("cell", "encoding"), [("µg °C ≥5", "utf-8"), ("€ 12", "cp1252"), ("é", "utf-16-le")]
)
def test_symbols_do_not_mislead_the_encoding(save, cell, encoding):
    assert read_table(save("t.csv", f"id\tunit\n1\t{cell}\n".encode(encoding))).column("unit") == (cell,)


@pytest.mark.parametrize(
    ("names", "tested"),
    [
        (["train_labels.csv", "test_labels.csv"], 60),
        (["train-00000-of-00002.parquet", "train-00001-of-00002.parquet", "test-00000-of-00001.parquet"], 40),
    ],
)
def test_tables_named_for_a_split_are_not_sites(simulate, frame, tmp_path, names, tested):
    for i, name in enumerate(names):
        part = frame.iloc[i * tested : (i + 1) * tested]
        (part.to_csv if name.endswith("csv") else part.to_parquet)(tmp_path / name, index=False)
    (site,) = simulate(tmp_path, sites=1).sites.values()
    assert (len(site.pool), len(site.test)) == (120 - tested, tested)
