"""Multi-label data, in the forms in which it comes."""

import made_up
import numpy as np
import pandas as pd
import pytest

from feal import data
from feal.config import DataConfig
from feal.errors import InputError
from feal.schema import IGNORED, agree

RNG = np.random.default_rng(0)
FLAGS = (RNG.random((40, 3)) < (0.5, 0.3, 0.2)).astype(int)
NAMES = ["Edema", "Mass", "Pleural Effusion"]


def read(source, **settings):
    """The schema, and the flags of all samples."""
    config = DataConfig(source=str(source), **{"test": 0.0, "sites": 1} | settings)
    (site,) = data.federate(data.load(config), config, 0).values()
    schema = agree({"only": site.summary()})
    assert schema.task == "multilabel"
    return schema, site.pool_truth.targets(np.arange(len(site.pool)), schema), site.warnings


@pytest.fixture
def table(tmp_path):
    def write(name="t.csv", **columns):
        pd.DataFrame({"age": RNG.normal(size=40), **columns}).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def piped(joint="|", nothing="No Finding"):
    return [
        joint.join([n for n, on in zip(NAMES, row, strict=True) if on][:: RNG.choice([1, -1])]) or nothing
        for row in FLAGS
    ]


@pytest.mark.parametrize(("joint", "nothing"), [("|", "No Finding"), (" | ", "none"), ("|", "NONE")])
def test_a_column_of_lists_is_detected_in_any_order_and_spacing(table, joint, nothing):
    labels = piped(joint, nothing)
    schema, flags, warnings = read(table(label=[*labels[:-1], labels[-1].lower()]))
    assert schema.classes == NAMES
    np.testing.assert_array_equal(flags, FLAGS)
    assert not warnings


def test_chestxray14s_table_needs_no_setting(tmp_path, save):
    names = [f"{i // 2:08}_{i % 2:03}.png" for i in range(40)]
    for number, name in enumerate(names):
        save(f"images_001/images/{name}", np.full((8, 8), number, np.uint8))
    columns = {"Image Index": names, "Finding Labels": piped(), "Patient ID": np.arange(40) // 2}
    pd.DataFrame(columns).to_csv(tmp_path / "Data_Entry_2017.csv", index=False)
    np.testing.assert_array_equal(read(tmp_path)[1], FLAGS)


def test_lists_under_another_name_are_the_labels_only_if_the_task_is_given(table):
    with pytest.raises(InputError, match="no column of labels"):
        read(source := table(drugs=piped()))
    schema, flags, _ = read(source, task="multilabel")
    assert [column.name for column in schema.columns] == ["age"]
    np.testing.assert_array_equal(flags, FLAGS)


def test_a_label_that_is_nearly_spelt_like_another_brings_a_warning(table):
    (warning,) = read(table(label=[*piped()[:-1], "Edema|Pleural_Effusion"]))[2]
    assert "nearly spelt like another" in warning


def test_lists_stay_plain_classes_where_the_experiment_says_so(table):
    source, classes = str(table(label=["a|b", "a"] * 20)), ["a", "a|b"]
    for settings in {"task": "classification"}, {"classes": classes}:
        assert data.load(DataConfig(source=source, **settings)).task == "classification"


@pytest.mark.parametrize("words", [(0, 1), ("0.0", "1.0"), ("FALSE", "TRUE"), ("no", "Yes")])
def test_listed_columns_are_labels_and_never_features(table, words):
    columns = {name: np.array(words)[column] for name, column in zip(NAMES, FLAGS.T, strict=True)}
    schema, flags, _ = read(table(**columns), label=NAMES[::-1])
    assert (schema.classes, [column.name for column in schema.columns]) == (NAMES[::-1], ["age"])
    np.testing.assert_array_equal(flags, FLAGS[:, ::-1])


def test_chexperts_blank_and_uncertain_entries_are_not_known(tmp_path, save):
    cells = np.where(RNG.random(FLAGS.shape) < 0.3, RNG.choice([-1, np.nan], FLAGS.shape), FLAGS)
    cells[7] = np.nan
    paths = [f"train/patient{i:05}/study1/view1_frontal.jpg" for i in range(40)]
    for number, path in enumerate(paths):
        save(path, number)
    frame = pd.DataFrame({"Path": [f"CheXpert-v1.0-small/{path}" for path in paths], "Sex": "Male"})
    names = ["No Finding", *NAMES[1:]]
    frame.join(pd.DataFrame(cells, columns=names)).to_csv(tmp_path / "train.csv", index=False)
    with pytest.raises(InputError, match=r"data\.task=multilabel"):
        read(tmp_path)
    schema, flags, warnings = read(tmp_path, task="multilabel")
    expected = np.where(cells >= 0, cells, IGNORED)
    assert schema.classes == names
    np.testing.assert_array_equal(flags, expected[(expected != IGNORED).any(axis=1)])
    assert "no known label, and are left out" in warnings[1]


def test_chestmnists_arrays_are_detected_even_if_one_part_is_one_hot(tmp_path):
    images, one_hot = RNG.integers(0, 256, (40, 28, 28), np.uint8), np.eye(3, dtype=np.uint8)[:2]
    parts = {"train_images": images, "train_labels": FLAGS.astype(np.uint8), "test_labels": one_hot}
    np.savez(tmp_path / "chest.npz", **parts, test_images=255 - images[:2])
    schema, flags, _ = read(tmp_path / "chest.npz")
    assert schema.classes == ["0", "1", "2"]
    np.testing.assert_array_equal(flags, FLAGS)
    assert read(tmp_path / "chest.npz", classes=NAMES)[0].classes == NAMES


def test_icbhis_crackles_and_wheezes_are_two_labels(tmp_path):
    schema, flags, _ = read(made_up.breaths(tmp_path), task="multilabel", site="none", clip_seconds=0.5)
    assert (schema.classes, flags[:3].tolist()) == (["crackle", "wheeze"], [[0, 0], [1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"label": piped(nothing="")}, {}, r"row \d+ has an empty label.*write none"),
        ({"label": ["a", "b", "a b", "b+a"] * 10}, {"task": "multilabel"}, r"as a\|b"),
        ({"label": piped()}, {"classes": NAMES[:2]}, r"row \d+: 'Pleural Effusion' is not a label"),
        ({"a": 2 * FLAGS[:, 0] - 1, "b": 2 * FLAGS[:, 1] - 1}, {"label": ["a", "b"]}, "write 0 for absent"),
        ({"a": FLAGS[:, 0], "b": 2 * FLAGS[:, 1]}, {"label": ["a", "b"]}, "'b' should hold 0 or 1"),
        ({"a": FLAGS[:, 0], "none": FLAGS[:, 1]}, {"label": ["a", "none"]}, "Rename it"),
        ({"a": FLAGS[:, 0]}, {"label": ["a", "b"]}, "no column 'b'"),
        ({"a": FLAGS[:, 0], "b": 0}, {"label": ["a", "b"], "classes": ["a", "b", "c"]}, "and no others"),
        ({"a": FLAGS[:, 0], "b": 0}, {"label": ["a", "b"], "task": "classification"}, "several columns"),
        ({"label": piped()}, {"imbalance": 3.0}, "data.imbalance"),
    ],
)
def test_what_could_be_misread_is_refused(table, columns, settings, message):
    with pytest.raises(InputError, match=message):
        read(table(**columns), **settings)


def test_a_drawn_test_set_has_its_share_of_each_label_though_most_sets_occur_once(tmp_path):
    flags = pd.DataFrame(RNG.random((400, 12)) < np.linspace(0.05, 0.5, 12)).add_prefix("label_")
    flags.astype(int).assign(age=RNG.normal(size=400)).to_csv(tmp_path / "t.csv", index=False)
    config = DataConfig(source=str(tmp_path / "t.csv"), task="multilabel", sites=1)
    (site,) = data.federate(data.load(config), config, 0).values()
    tested = flags[site.is_test].sum() / flags.sum()
    assert site.is_test.sum() == 100
    assert tested.between(0.15, 0.35).all()
