"""Whole runs on the in-process engine."""

import made_up
import numpy as np
import pandas as pd
import pytest
from faults.study import quick_first
from made_up import pooled, run
from PIL import Image
from sklearn import metrics as sk
from sklearn.linear_model import Ridge

import feal
from feal import query
from feal.data import cache
from feal.methods.hybrid_edl.omega import search


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return made_up.table(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def outlines(tmp_path_factory):
    return made_up.pictures(tmp_path_factory.mktemp("outlines"), masks=True)


def acquired(folder):
    return pd.concat(pd.read_csv(file) for file in sorted(folder.path.glob("sites/*/labels.csv")))


def probabilities(folder, rows):
    return feal.load(folder.path).predict(rows).filter(like="probability_").to_numpy()


def test_a_run_writes_the_documented_outputs(table, tmp_path):
    result = feal.run(feal.Experiment.load(None, {**made_up.QUICK, "data.source": table}), tmp_path)
    written = pd.read_csv(tmp_path / "metrics.csv", keep_default_na=False)
    assert list(written) == ["strategy", "seed", "cycle", "labels", "site", "calibrated", "metric", "value"]
    pd.testing.assert_frame_equal(written, result.metrics)
    assert set(zip(written.cycle, written.labels, strict=True)) == {(1, 36), (2, 72)}
    assert set(written.site) == {"", "s0", "s1", "s2"}
    assert set(written.metric) == {
        "accuracy",
        "uar",
        "minority_recall",
        "ece",
        "auroc",
        "average_precision",
        "f1",
        "auroc_errors",
        "aupr_errors",
        "fpr95_errors",
    } | {f"{kind}_c{index}" for kind in ("recall", "specificity") for index in range(3)}
    assert ",true," in (tmp_path / "metrics.csv").read_text()
    labels = pd.read_csv(tmp_path / "sites/s0/labels.csv")
    assert list(labels) == ["id", "label", "cycle", "role"]
    assert labels.cycle.tolist() == [1] * 12 + [2] * 12
    assert labels.label.tolist() == pd.read_csv(table, index_col="id").label[labels.id].tolist()
    assert "data:image/svg+xml" in result.report.read_text()


def test_the_federated_omega_is_that_of_the_same_search_on_pooled_predictions(tmp_path):
    source = made_up.table(tmp_path, rows=600, apart=1.5)
    settings = {
        "train.oversample": False,
        "query.budget": 50,
        "calibration.validation": 0.4,
        "train.rounds": 6,
        "calibration.finish": 0,
    }
    folder = run(source, tmp_path / "run", settings)
    omega, labels = np.array(folder.cycles()[-1].omega), acquired(folder)
    held = pd.read_csv(source).merge(labels[labels.role == "validation"][["id"]])
    plain, truth = probabilities(folder, held) / omega, held.label.str[1].astype(int)
    counts = labels[labels.role == "train"].label.value_counts().sort_index().to_numpy()
    expected = search(
        lambda candidates: np.array(
            [sk.balanced_accuracy_score(truth, (plain * w).argmax(1)) for w in candidates.listed()]
        ),
        counts.max() / counts,
    )
    assert omega.max() > 1
    np.testing.assert_allclose(omega, expected)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param(
            {"model.head": "postnet", "train.rounds": 60, "query.budget": 30}, marks=pytest.mark.slow
        ),
        {"model.head": "analytic"},
        {"model.head": "softmax", "query.strategy": "margin", "train.loss": "focal"},
        {
            "model.head": "softmax",
            "query.strategy": "bald",
            "model.baseline": "mc-dropout",
            "model.dropout": 0.5,
        },
        {
            "model.head": "softmax",
            "query.strategy": "badge",
            "model.baseline": "ensemble",
            "model.members": 2,
        },
        {"train.loss": "kafal", "query.strategy": "kafal"},
        pytest.param(
            {"train.restart": False, "train.rounds": 1, "query.cycles": 12, "query.budget": 3},
            marks=pytest.mark.slow,
        ),
        {"calibration.rule": "paper", "train.stop_on": "loss"},
    ],
    ids=str,
)
def test_a_run_learns_and_its_reloaded_model_reproduces_its_metrics(table, tmp_path, settings):
    folder = run(table, tmp_path, {"train.rounds": 12, **settings})
    test = pd.read_csv(table).query("split == 'test'")
    predictions = feal.load(tmp_path).predict(test.drop(columns=["label", "site", "split"]))
    assert predictions.id.tolist() == test.id.tolist()
    assert pooled(folder, "uar") == pytest.approx(
        sk.balanced_accuracy_score(test.label, predictions.prediction)
    )
    assert pooled(folder, "uar") > 0.75
    at_s1 = (test.site == "s1").to_numpy()
    assert pooled(folder, "accuracy", "s1") == pytest.approx(
        sk.accuracy_score(test.label[at_s1], predictions.prediction[at_s1])
    )


def with_heads(strategy):
    for head in "edl", "postnet", "analytic":
        is_quick = head == "edl" or strategy in ("feal", "gradnorm")
        yield pytest.param(strategy, head, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("strategy", "head"), [case for s in query.available() for case in with_heads(s.name)]
)
def test_every_strategy_works_with_every_evidential_head(table, tmp_path, strategy, head):
    settings = {
        "query.strategy": strategy,
        "model.head": head,
        "train.rounds": 1,
        "query.budget": 5,
        "model.width": 8,
    }
    if (strategy, head) == ("gradnorm", "analytic"):
        with pytest.raises(feal.InputError, match="gradnorm"):
            run(table, tmp_path, settings)
    else:
        assert acquired(run(table, tmp_path, settings)).id.nunique() == 30


def test_the_analytic_head_is_the_pooled_ridge_fit(table, tmp_path):
    folder = run(table, tmp_path, {"model.head": "analytic", "query.allocation": "adaptive"})
    everything, weights = pd.read_csv(table), folder.model()[1]
    pool, rows = (
        everything.query("split == 'train'")[list("uvwxyz")],
        everything.merge(acquired(folder)[["id"]]),
    )
    x = ((rows[list("uvwxyz")] - pool.mean()) / pool.std(ddof=0)).assign(bias=1.0)
    balance = len(rows) / 3 / rows.label.map(rows.label.value_counts())
    expected = (
        Ridge(float(weights["head.ridge"]), fit_intercept=False)
        .fit(x, pd.get_dummies(rows.label), balance)
        .coef_.T
    )
    diagonal = np.diag((x @ expected).groupby(rows.label).mean())
    expected[-1] -= (diagonal - diagonal.mean()) / 4
    temperature = np.linalg.norm(weights["head.weight"]) / np.linalg.norm(expected)
    np.testing.assert_allclose(weights["head.weight"] / temperature, expected, atol=1e-5)
    assert folder.cycles()[-1].costs["train"].exchanges == 3
    assert acquired(folder).role.tolist() == ["train"] * 72


def test_a_site_whose_pool_is_used_up_keeps_training_while_the_others_go_on(table, tmp_path):
    rows = pd.read_csv(table)
    rows.drop(rows.query("site == 's0' and split == 'train'").index[15:]).to_csv(
        tmp_path / "small.csv", index=False
    )
    last = (cycles := run(tmp_path / "small.csv", tmp_path / "run", {"query.cycles": 3}).cycles())[-1]
    assert {site: holdings.labels for site, holdings in last.holdings.items()} == {
        "s0": 15,
        "s1": 36,
        "s2": 36,
    }
    assert "s0" in last.last_rounds
    assert any("'s0' has only 3" in note for note in cycles[1].notes)


def test_missing_classes_and_awkward_names_are_taken_in_stride(table, tmp_path):
    rows = pd.read_csv(table).replace({"s0": "../x", "c0": "=1+1"})
    rows = rows[(rows.site != "../x") | (rows.label == "=1+1")]
    rows[(rows.label != "c2") | (rows.split == "test")].to_csv(tmp_path / "odd.csv", index=False)
    folder = run(tmp_path / "odd.csv", tmp_path / "run")
    assert any("no site has a training label of 'c2'" in note for note in folder.cycles()[0].notes)
    assert folder.site("../x").parent == tmp_path / "run/sites"
    assert set(pd.read_csv(folder.site("../x") / "labels.csv").label) == {"'=1+1"}
    assert 0 < pooled(folder, "uar") <= 2 / 3


def test_early_stopping_ends_training_and_keeps_an_earlier_model(tmp_path):
    settings = {
        "train.stop_on": "loss",
        "train.schedule": "constant",
        "query.cycles": 1,
        "query.budget": 30,
        "calibration.finish": 0,
    }
    source = made_up.table(tmp_path, apart=1)
    stopped = run(source, tmp_path / "stopped", settings | {"train.rounds": 200, "train.patience": 3})
    rounds = stopped.cycles()[0].rounds
    assert rounds < 200
    fixed = run(source, tmp_path / "fixed", settings | {"train.stop_on": "none", "train.rounds": rounds - 3})
    for name, array in fixed.model()[1].items():
        np.testing.assert_array_equal(stopped.model()[1][name], array)


@pytest.mark.parametrize("baseline", ["none", "early-exit", "bagging", "mahalanobis"])
def test_auroc_is_scikit_learns_on_the_reloaded_models_uncertainty(tmp_path, baseline):
    source, novel = made_up.signals(tmp_path), made_up.signals(tmp_path, "Other", (3, 9))
    settings = {
        "data.ood.far": novel,
        "query.cycles": 1,
        "query.initial": "100%",
        "train.rounds": 8,
        "model.width": 8,
    }
    if baseline != "none":
        settings |= {
            "model.head": "softmax",
            "model.baseline": baseline,
            "model.members": 2,
            "calibration.finish": 0,
        }
        with pytest.raises(feal.InputError, match="one site only"):
            run(source, tmp_path / "run", settings)
        settings |= {"data.sites": 1}
    folder = run(source, tmp_path / "run", settings)
    model = feal.load(folder.path)
    familiar, other = model.predict(source / "Waves_TEST.tsv"), model.predict(novel)
    if baseline == "mahalanobis":
        assert pooled(folder, "auroc_far") > 0.9
        assert other.abstain.mean() > familiar.abstain.mean() + 0.5
        return
    scores = pd.concat([familiar, other])["epistemic" if baseline == "none" else "aleatoric"]
    exact = sk.roc_auc_score([0] * len(familiar) + [1] * len(other), scores)
    assert (
        abs(pooled(folder, "auroc_far") - exact)
        <= folder.cycles()[0].diagnostics[-1].auroc_error["far"] + 1e-9
    )


def test_frozen_features_are_computed_once_and_serve_prediction(tmp_path, monkeypatch):
    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "cache"))
    source, events = made_up.pictures(tmp_path, size=32), []
    settings = {"model.backbone": "timm:test_resnet", "model.pretrained": False, "model.frozen": True}
    run(source, tmp_path / "first", settings, events.append)
    assert any("features" in event.text for event in events)
    events.clear()
    folder = run(source, tmp_path / "second", settings | {"seed": 1, "model.head": "analytic"}, events.append)
    assert not any("features" in event.text for event in events)
    assert pooled(folder, "uar") == 1
    assert feal.load(folder.path).predict(tmp_path / "47.png").prediction.tolist() == ["green"]


@pytest.mark.parametrize(
    "settings", quick_first([{}, {"model.head": "softmax", "query.strategy": "entropy"}]), ids=str
)
def test_segmentation_learns_and_its_reloaded_model_reproduces_dice(outlines, tmp_path, settings):
    folder = run(
        outlines,
        tmp_path,
        {"train.rounds": 25, "query.budget": 6, "model.width": 4, "train.learning_rate": 0.02, **settings},
    )
    predicted = feal.load(tmp_path).predict(outlines)["mask"][36:]
    truths = [np.array(made_up.Image.open(outlines.parent / f"{i}-mask.png")) > 0 for i in range(36, 48)]
    dice = np.mean([sk.f1_score(t.ravel(), p.ravel()) for t, p in zip(truths, predicted, strict=True)])
    assert pooled(folder, "dice") == pytest.approx(dice)
    assert dice > 0.8


@pytest.mark.parametrize(
    "strategy",
    [
        pytest.param(
            s,
            id=s.name,
            marks=pytest.mark.slow if s.segmentation and s.name not in ("feal", "coreset") else (),
        )
        for s in query.available()
    ],
)
def test_a_strategy_works_on_segmentation_or_is_refused_before_training(outlines, tmp_path, strategy):
    settings = {
        "query.strategy": strategy.name,
        "train.rounds": 1,
        "query.budget": 4,
        "model.width": 2,
        "query.pixels": "mean" if strategy.name in ("random", "coreset", "typiclust") else "top",
    }
    if strategy.segmentation:
        assert acquired(run(outlines, tmp_path, settings)).id.nunique() == 16
    else:
        with pytest.raises(feal.InputError, match="cannot work on segmentation"):
            run(outlines, tmp_path, settings)
        assert not list(tmp_path.iterdir())


def test_a_model_runs_a_plug_in_only_when_it_is_named_again(table, tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import torch\ndef wide(shape):\n    return torch.nn.Linear(shape[0], 9)"
    )
    run(table, tmp_path / "run", {"model.backbone": f"{tmp_path}/plugin.py:wide"})
    with pytest.raises(feal.InputError, match="run only if you name it"):
        feal.load(tmp_path / "run")
    assert len(feal.load(tmp_path / "run", backbone=f"{tmp_path}/plugin.py:wide").predict(table)) == 360


def test_a_backbone_edited_between_two_runs_of_one_process_is_built_anew(table, tmp_path):
    for width in (3, 5):
        code = f"import torch\ndef net(shape):\n    return torch.nn.Linear(shape[0], {width})"
        (tmp_path / "plugin.py").write_text(code)
        folder = run(table, tmp_path / str(width), {"model.backbone": f"{tmp_path}/plugin.py:net"})
        assert folder.model()[1]["head.linear.weight"].shape == (3, width)


def test_predicting_leaves_no_copy_of_its_inputs(table, tmp_path):
    model = feal.load(run(table, tmp_path).path)
    before = set(cache.root().rglob("*"))
    assert len(model.predict(pd.read_csv(table).head(5))) == 5
    assert set(cache.root().rglob("*")) == before


def test_a_run_begins_by_saying_how_its_data_was_read(tmp_path):
    heard = []
    made_up.run(made_up.table(tmp_path), tmp_path / "run", {"query.cycles": 1}, heard.append)
    first = next(event.text for event in heard if not event.total)
    assert first.startswith(
        "Samples: 360 rows of 6 features in table.csv; labels: column 'label'; sites: column 'site'"
    )


def test_ignored_pixels_are_in_no_count_or_score(tmp_path):
    source = made_up.pictures(tmp_path, masks=True)
    for file in tmp_path.glob("*-mask.png"):
        mask = np.asarray(Image.open(file)) // 255
        mask[:, 12:] = 255
        Image.fromarray(mask).save(file)
    run = made_up.run(
        source, tmp_path / "run", {"data.ignore_value": 255, "query.cycles": 1, "train.epochs": 5}
    )
    assert sum(run.cycles()[0].fitted_counts()) == 24 * 16 * 12
    rows = pd.read_csv(source)
    masks, dice = feal.load(run.path).predict(source)["mask"], []
    for row in rows.index[rows.split == "test"]:
        truth, predicted = np.asarray(Image.open(tmp_path / rows["mask"][row]))[:, :12], masks[row][:, :12]
        dice.append(2 * (truth & predicted).sum() / (truth.sum() + predicted.sum()))
    assert made_up.pooled(run, "dice") == pytest.approx(np.mean(dice), abs=1e-3)
