"""What is trained when: finishing on all labels, and querying every round without a restart."""

import made_up
import numpy as np
import pandas as pd
import pytest
from faults import study
from sklearn.metrics import recall_score

import feal
from feal.methods.hybrid_edl.omega_search import Calibrate
from feal.storage.folders import RunFolder
from feal.training.rounds import Train

EVERY_ROUND = {"train.restart": False, "train.rounds": 1, "train.epochs": 4, "query.cycles": 4}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return study.write(tmp_path_factory.mktemp("data") / "two.csv", study.rows(pool=40))


def requests_of(source, out, changes, kind=Train):
    heard = []

    def listen(name, site, request):
        if name == "a" and isinstance(request, kind):
            heard.append(request)
        return site.handle(request)

    study.run_through(listen, study.experiment(source, changes), out)
    return heard


def relabelled(source, out, ids):
    """The same data, with other labels for these samples."""
    rows = study.read(source)
    following = dict(zip(study.CLASSES, np.roll(study.CLASSES, 1), strict=True))
    return study.write(
        out, [row | {"label": following[row["label"]]} if row["id"] in ids else row for row in rows]
    )


def held_out(out):
    return {
        row["id"]
        for s in "ab"
        for row in study.read(out / "sites" / s / "labels.csv")
        if row["role"] != "train"
    }


def test_training_is_finished_on_all_labels_once_omega_is_found(source, tmp_path):
    changes = {"train.rounds": 8, "query.cycles": 1, "query.budget": 25, "calibration.validation": 0.3}
    heard = requests_of(source, tmp_path, changes, Train | Calibrate)
    lessons = [request.round_config for request in heard if isinstance(request, Train)]
    assert [round_config.all_labels for round_config in lessons] == [False] * 5 + [True] * 5
    assert [round_config.rate for round_config in lessons] == pytest.approx(
        [0.025 * (1 + np.cos(np.pi * step / 5)) for step in range(5)] * 2
    )
    assert {type(request) for request in heard[5:-5]} == {Calibrate}


def test_a_finished_model_keeps_less_of_omega_the_fewer_labels_found_it(tmp_path):
    source = study.write(tmp_path / "two.csv", study.rows(pool=100))
    changes = {"query.cycles": 1, "query.budget": 30, "calibration.validation": 0.3, "train.rounds": 1}
    changes |= {"train.oversample": False, "train.learning_rate": 1e-4, "data.imbalance": 5}
    for name, finish in ("plain", 0), ("finished", 0.25):
        study.run(study.experiment(source, changes | {"calibration.finish": finish}), tmp_path / name)
    plain, finished = (RunFolder(tmp_path / name).cycles()[0] for name in ("plain", "finished"))
    assert max(plain.omega) > 1.2
    expected = [w ** (n / (n + 10)) for w, n in zip(plain.omega, plain.validation_counts(), strict=True)]
    assert finished.omega == pytest.approx(expected)


@pytest.mark.parametrize(("finish", "used"), [(0.25, True), (0, False)])
def test_validation_labels_reach_the_model_unless_the_hold_out_is_plain(source, tmp_path, finish, used):
    changes = {"query.cycles": 1, "query.budget": 20, "calibration.finish": finish}
    study.run(study.experiment(source, changes), tmp_path / "true")
    other = relabelled(source, tmp_path / "other.csv", held_out(tmp_path / "true"))
    study.run(study.experiment(other, changes), tmp_path / "other")
    first, second = (
        RunFolder(tmp_path / name).model()[1]["head.linear.weight"] for name in ("true", "other")
    )
    assert np.array_equal(first, second) != used


@pytest.mark.slow
def test_without_a_restart_omega_is_never_judged_by_labels_that_were_trained_on(source, tmp_path):
    changes = EVERY_ROUND | {"query.strategy": "random", "calibration.validation": 0.3}
    true = requests_of(source, tmp_path / "true", changes)
    other = relabelled(source, tmp_path / "other.csv", held_out(tmp_path / "true"))
    for first, second in zip(true, requests_of(other, tmp_path / "other", changes), strict=True):
        np.testing.assert_equal(first.arrays, second.arrays)
    assert [request.round_config.epochs for request in true] == [4, 1] * 4


def test_without_a_restart_rounds_count_on_and_the_rate_starts_again(source, tmp_path):
    changes = EVERY_ROUND | {"train.rounds": 2, "calibration.enabled": False, "query.cycles": 3}
    lessons = [request.round_config for request in requests_of(source, tmp_path / "on", changes)]
    assert [round_config.age for round_config in lessons] == [0, 1, 2, 3, 4, 5]
    assert [round_config.rate for round_config in lessons] == pytest.approx([0.05, 0.025] * 3)
    restarted = requests_of(source, tmp_path / "anew", changes | {"train.restart": True})
    assert [request.round_config.age for request in restarted] == [0, 1] * 3


@pytest.mark.parametrize("aggregation", ["fedavg", "fedadam"])
def test_cycles_that_add_no_label_equal_as_many_rounds_of_one_cycle(source, tmp_path, aggregation):
    """So the weights, both optimisers and the KL term's count all carry on. One batch makes order moot."""
    same = {"query.initial": "100%", "train.batch_size": 64, "train.oversample": False, "train.epochs": 1}
    same |= {"train.schedule": "constant", "calibration.enabled": False, "train.regulariser": 1.0}
    same |= {"train.aggregation": aggregation, "train.learning_rate": 0.01}
    study.run(study.experiment(source, EVERY_ROUND | same), tmp_path / "cycles")
    study.run(study.experiment(source, same | {"train.rounds": 4, "query.cycles": 1}), tmp_path / "rounds")
    for name, array in RunFolder(tmp_path / "rounds").model()[1].items():
        np.testing.assert_allclose(RunFolder(tmp_path / "cycles").model()[1][name], array, atol=1e-5)


@pytest.mark.parametrize("restart", [True, False])
def test_a_finished_run_keeps_only_what_a_further_cycle_needs(source, tmp_path, restart):
    study.run(study.experiment(source, {"query.cycles": 3, "train.restart": restart}), tmp_path)
    kept = {file.name for file in [*tmp_path.glob("*.safetensors"), *tmp_path.glob("sites/a/state/*")]}
    carried = set() if restart else {"onward-3.safetensors", "local-3-1.safetensors"}
    assert kept == {"model.safetensors", "global-2.safetensors", "sets-2.json", "sets-3.json"} | carried


def test_minority_recall_leaves_out_the_test_sets_largest_class_whatever_was_acquired(tmp_path):
    rows = pd.read_csv(made_up.table(tmp_path, apart=1))
    rows = rows[(rows.split == "test") | (rows.label != "c0") | (rows.index % 12 == 0)]
    rows.to_csv(tmp_path / "table.csv", index=False)
    folder = made_up.run(tmp_path / "table.csv", tmp_path / "run")
    test = rows[rows.split == "test"]
    assert np.argmax(folder.cycles()[-1].training_counts()) != 0
    predicted = feal.load(folder.path).predict(test[list("uvwxyz")]).prediction
    expected = recall_score(test.label, predicted, labels=["c1", "c2"], average="macro")
    assert made_up.pooled(folder, "minority_recall") == pytest.approx(expected)
