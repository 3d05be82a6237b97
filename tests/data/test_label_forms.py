"""Labels as programs write them: lists and dicts, blanks among 0 and 1, and -1."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import feal
from feal import InputError, data
from feal.config import DataConfig, objects
from feal.data import memory

SETS = ["a", "a|b c", "none", "b c|d"]


def load(given, **settings):
    config = DataConfig(**settings)
    return data.load(config.model_copy(update={"source": objects.refer(memory.hold(given, config), "data")}))


def frame(**columns):
    return pd.DataFrame(columns).assign(x=lambda rows: np.arange(len(rows)) / 3)


def labels(given, **settings):
    return list(load(given, **settings).column("label"))


@pytest.mark.parametrize(
    "written",
    [
        [["a"], ["a", "b c"], [], ["d", "b c"]],
        ['["a"]', '["a","b c"]', "[]", '["b c", "d"]'],
        ["['a']", "['a' 'b c']", "[]", "['b c' 'd']"],
        ["('a',)", "('a', 'b c')", "()", "('b c', 'd')"],
        ["a", "['a', 'b c']", "none", "['b c', 'd']"],
        ["{'a'}", "{'a', 'b c'}", "{}", "{'b c', 'd'}"],
        ["{'a': 100.0}", "{'a': 50.0, 'b c': 0.0}", "{}", "{'b c': 15.0, 'd': 100.0}"],
        ['{"a": true, "d": false}', '{"a": 1, "b c": 1}', '{"a": 0}', '{"b c": "yes", "d": "yes"}'],
    ],
)
def test_lists_and_dicts_in_text_are_sets_of_labels(written):
    found = load(frame(label=written))
    assert (found.task, list(found.column("label"))) == ("multilabel", SETS)


def test_lists_of_flags_have_a_place_for_each_label():
    flags = ["[1, 0, 0]", "[1. 1. 0.]", "[0, 0, 0]", "[0, 1, 1]"]
    assert labels(frame(label=flags), classes=["a", "b c", "d"]) == SETS
    assert labels(frame(label=["[0, 1]", "[1, 0]"])) == ["1", "0"]


def test_semicolons_part_labels_but_a_comma_in_a_name_does_not():
    assert labels(frame(label=["a", "b", "a; b", "b;a", "none"])) == ["a", "b", "a|b", "a|b", "none"]
    for names in (["cancer, ductal", "cancer, lobular", "cancer"], ["[0, 10]", "(10, 20]"]):
        assert labels(frame(label=names)) == names


@pytest.mark.parametrize(
    "written",
    [["{'a': 0.9, 'b': 0.1}", "{'a': 0.2, 'b': 0.8}"], ['[{"x": 1}]', "[]"], ["[0.9, 0.1]", "[0.5]"]],
)
def test_scores_and_shapes_are_refused(written):
    with pytest.raises(InputError, match=r"row 1: the label .* manifest"):
        load(frame(label=written))


def test_lists_in_parquet_and_beside_arrays(tmp_path):
    lists = [["a"], ["a", "b c"], [], ["d", "b c"]]
    assert labels((np.eye(4), lists)) == SETS
    pytest.importorskip("pyarrow")
    frame(labels=lists).to_parquet(tmp_path / "t.parquet")
    assert list(data.load(DataConfig(source=str(tmp_path / "t.parquet"))).column("label")) == SETS


def test_hugging_faces_lists_of_classes_and_undecoded_images():
    datasets = pytest.importorskip("datasets")
    pixels, files = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8), []
    for picture in pixels:
        Image.fromarray(picture).save(buffer := io.BytesIO(), "PNG")
        files.append({"bytes": buffer.getvalue(), "path": None})
    kinds = datasets.Features(
        image=datasets.Image(decode=False), labels=[datasets.ClassLabel(names=["d", "a", "b c"])]
    )
    found = load(datasets.Dataset.from_dict({"image": files, "labels": [[1], [1, 2], [], [0, 2]]}, kinds))
    assert list(found.column("label")) == SETS
    np.testing.assert_array_equal(found.inputs.values[:, 0], pixels)


TICKED = {"a": [1, None, None, 1], "b": [0, 1, None, -1]}
GAPPED = {"a": [1, None, 0, 1], "b": [0, 1, 1, None]}


@pytest.mark.parametrize(
    ("columns", "settings", "expected", "said"),
    [
        (TICKED, {}, ["a", "b", "none", "a|b?"], "3 of 8 label entries are blank, and are read as absent"),
        (TICKED, {"classes": ["a", "b"]}, ["a", "b", "", "a|b?"], "except in rows that are all blank"),
        (TICKED, {"blank": "unknown"}, ["a", "a?|b", "a|b?"], "read as unknown"),
        (GAPPED, {}, ["a", "a?|b", "b", "a|b?"], "2 of 8 label entries are blank, and are read as unknown"),
        (GAPPED, {"blank": "absent"}, ["a", "b", "b", "a"], "read as absent"),
    ],
)
def test_blanks_are_unknown_unless_the_table_or_the_user_says_absent(columns, settings, expected, said):
    for given in (frame(**columns), (np.eye(4), pd.DataFrame(columns).to_numpy(float))):
        found = load(given, label=["a", "b"], **settings)
        assert list(found.column("label")) == expected
        (warning,) = (note for note in found.warnings if "data.blank" in note)
        assert said in warning


@pytest.mark.parametrize(
    ("y", "settings", "expected"),
    [
        ([0, 1, -1], {}, ["0", "1", ""]),
        ([0.0, 1.0, -1.0], {"classes": [0, 1]}, ["0", "1", ""]),
        ([0, 1, -1], {"classes": [-1, 0, 1]}, ["0", "1", "-1"]),
        ([0, 1, -1], {"infer": False}, ["0", "1", "-1"]),
        ([1, 1, -1], {}, ["1", "1", "-1"]),
        ([-2, 0, -1], {}, ["-2", "0", "-1"]),
    ],
)
def test_minus_one_is_no_label_unless_it_is_plainly_a_class(y, settings, expected):
    found = load((np.eye(3), np.array(y)), **settings)
    assert list(found.column("label")) == expected
    assert ("label -1" in " ".join(found.warnings)) == ("" in expected)


def test_a_simulation_leaves_out_the_samples_labelled_minus_one(tmp_path):
    y = np.arange(120) % 2
    x = np.random.default_rng(0).normal(size=(120, 3)) + 12 * y[:, None]
    experiment = feal.Experiment.load(None, {"model.head": "analytic", "query.cycles": 1})
    with pytest.warns(UserWarning, match="label"):
        result = feal.run(experiment, tmp_path, data=(x, np.where(np.arange(120) < 50, y, -1)))
    assert any("70 samples are left out" in warning for warning in result.warnings)
    assert feal.load(tmp_path).predict(x).prediction.tolist() == list(map(str, y))


@pytest.mark.parametrize("keys", [("a", "b", "test"), ("a", "Val"), ("a_train", "a_test")])
def test_a_key_that_names_a_split_is_not_taken_for_a_site(keys):
    for part in ((np.eye(2), [0, 1]), frame(label=[0, 1])):
        with pytest.raises(InputError, match="among its sites"):
            load(dict.fromkeys(keys, part))
        assert set(load(dict.fromkeys(keys, part), infer=False).column("site")) == set(keys)


def test_a_folder_named_like_a_built_in_set_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not data.load(DataConfig(source="two-clusters")).warnings
    (tmp_path / "two-clusters").mkdir()
    assert "./two-clusters" in data.load(DataConfig(source="two-clusters")).warnings[0]
