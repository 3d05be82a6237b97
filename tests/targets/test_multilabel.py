"""The multi-label target, against scikit-learn, SciPy and a binary run for each label."""

from contextlib import suppress
from functools import cache

import made_up
import numpy as np
import pandas as pd
import pytest
import torch
from faults import study
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import Ridge

import feal
from feal import query
from feal.assembly import runner_for
from feal.methods.analytic import ridge
from feal.methods.hybrid_edl import omega as calibration
from feal.methods.hybrid_edl.omega_search import search_for
from feal.methods.hybrid_edl.oversampling import ByRareLabel
from feal.metrics import Scorer
from feal.models.network import Step
from feal.schema import IGNORED, Schema
from feal.targets.multilabel import Multilabel

SCHEMA = Schema(task="multilabel", modality="table", shape=(4,), classes=list("abc"))
TARGET = Multilabel(SCHEMA)


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    return made_up.findings(tmp_path_factory.mktemp("findings"))


def outputs(samples=300, unknown=0.2):
    rng = np.random.default_rng(0)
    flags = rng.random((samples, 3)) < (0.5, 0.2, 0.08)
    alpha = 1 + np.exp(rng.normal(size=(samples, 2, 3)) + np.stack([2.0 + 0 * flags, 2.0 * flags], axis=1))
    return alpha, np.where(rng.random(flags.shape) < unknown, IGNORED, flags).astype(np.uint8)


def test_the_scores_are_scikit_learns_on_the_entries_that_are_known():
    (alpha, targets), each = (
        outputs(),
        [*TARGET.metrics(), TARGET.metric_from("kappa", metrics.cohen_kappa_score)],
    )
    (scorer := Scorer(each)).add(alpha, targets, np.ones(len(alpha), bool))
    pooled = scorer.total
    at_site = {name: tally for name, tally in pooled.items() if not name.startswith("pooled/")}
    p, known = alpha[:, 1] / alpha.sum(axis=1), targets != IGNORED
    columns = [(targets[own, c], p[own, c]) for c, own in enumerate(known.T)]
    ranked = {"auroc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    decided = {
        "f1": metrics.f1_score,
        "uar": metrics.balanced_accuracy_score,
        "kappa": metrics.cohen_kappa_score,
    }
    expected = {name: np.mean([f(y, q) for y, q in columns]) for name, f in ranked.items()}
    expected |= {name: np.mean([f(y, q > 0.5) for y, q in columns]) for name, f in decided.items()}
    y, q = columns[1]
    expected |= {
        "accuracy": metrics.accuracy_score(targets[known], p[known] > 0.5),
        "auroc_b": metrics.roc_auc_score(y, q),
        "recall_b": metrics.recall_score(y, q > 0.5),
        "specificity_b": metrics.recall_score(y, q > 0.5, pos_label=0),
    }
    for total, tolerance in (at_site, 1e-12), (pooled, 1e-4):
        scores = {name: value for metric in each for name, value in metric.value(total, pooled).items()}
        assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def test_the_loss_is_feals_for_each_label_and_an_unknown_entry_has_no_gradient():
    network = runner_for(feal.Experiment(), SCHEMA).template
    targets = outputs(40)[1]
    shares, logits = torch.from_numpy(TARGET.shares(targets)), torch.randn(40, 2, 3, requires_grad=True)
    step = Step(4, shares, shares, None, None, None, None, TARGET)
    (loss := network.head.loss(logits, torch.from_numpy(targets).long(), step)).backward()
    expected = 0
    for label, known in enumerate((targets != IGNORED).T):
        y = torch.from_numpy(targets[known, label]).long()
        expected += len(y) * feal.nn.evidential_loss(
            logits[known, :, label], y, round=4, class_counts=y.bincount()
        )
    assert loss.item() == pytest.approx(expected.item() / (targets != IGNORED).sum(), rel=1e-6)
    np.testing.assert_array_equal(logits.grad.abs().sum(dim=1) > 0, targets != IGNORED)


def test_the_uncertainties_are_those_of_scipys_beta():
    alpha = outputs(5)[0]
    entropy = stats.beta(alpha[:, 1], alpha[:, 0]).entropy()
    network = runner_for(feal.Experiment(), SCHEMA).template
    np.testing.assert_allclose(network.uncertainty(alpha, None), entropy.mean(axis=1))
    expected = stats.beta(*alpha[0, ::-1, 2]).expect(lambda p: special.entr(p) + special.entr(1 - p))
    assert feal.nn.aleatoric(alpha)[0, 2] == pytest.approx(expected)


def test_oversampling_repeats_a_sample_by_its_rarest_label_and_leaves_level_labels_alone():
    rng = np.random.default_rng(0)
    flags = np.repeat([[1, 0], [1, 1], [0, 0], [IGNORED, 1]], [58, 2, 30, 4], axis=0)
    repeats = np.bincount(ByRareLabel(np.inf)(flags, rng, 0))
    assert repeats.tolist() == [1] * 58 + [10] * 2 + [2] * 30 + [10] * 4
    assert len(ByRareLabel(1.5)(flags, rng, 0)) == 141
    pairs = np.array([np.eye(5)[i] + np.eye(5)[j] for i in range(5) for j in range(i)])
    assert sorted(ByRareLabel(2)(pairs, rng, 0)) == list(range(10))


def test_each_labels_omega_is_the_best_on_its_grid():
    alpha, targets = outputs()
    counts = TARGET.class_counts(targets).sum(axis=0)
    search = search_for(TARGET)(TARGET, None, min_labels=1, min_gain=0)
    omega = search.best(lambda c: search.tally(alpha, targets, c, counts)["uar"], counts, counts)
    for label, known in enumerate((targets != IGNORED).T):
        y, (absent, present) = targets[known, label], alpha[known, :, label].T
        grid = np.geomspace(1, (y == 0).sum() / y.sum(), calibration.GRID + 1)
        scores = [metrics.balanced_accuracy_score(y, weight * present > absent) for weight in grid]
        assert omega[label] == pytest.approx(grid[np.argmax(scores)])
    assert omega[2] > 1


@pytest.mark.parametrize(
    "head", ["edl", "analytic", pytest.param("postnet", marks=pytest.mark.slow), "softmax"]
)
def test_a_runs_scores_files_and_predictions_agree(findings, tmp_path, head):
    (source, flags), strategy = findings, "entropy" if head == "softmax" else "feal"
    settings = {"model.head": head, "query.strategy": strategy, "query.budget": 30, "train.rounds": 12}
    run = made_up.run(source, tmp_path, settings | {"calibration.validation": 0.3})
    rows = (
        pd.concat(map(pd.read_csv, tmp_path.glob("sites/*/predictions.csv")))
        .query("cycle == 2")
        .set_index("id")
    )
    truth, p = flags.loc[rows.index], rows.filter(like="probability_")
    assert made_up.pooled(run, "auroc") == pytest.approx(metrics.roc_auc_score(truth, p), abs=1e-4)
    assert made_up.pooled(run, "f1") == pytest.approx(metrics.f1_score(truth, p > 0.5, average="macro"))
    assert made_up.pooled(run, "auroc") > 0.85
    assert (rows.label == pd.read_csv(source).set_index("id").label[rows.index]).all()
    predicted = feal.load(tmp_path).predict(source).set_index("id").loc[rows.index]
    np.testing.assert_allclose(predicted[p.columns], p, atol=1e-5)
    assert (predicted.prediction.str.get_dummies()[list("abc")].to_numpy() == (p > 0.5)).all(axis=None)
    assert "prediction_set" not in predicted
    asked = flags.loc[pd.concat(map(pd.read_csv, tmp_path.glob("sites/*/labels.csv"))).id]
    last = run.cycles()[-1]
    assert np.add(last.training_counts(), last.validation_counts()).tolist() == [
        *asked.sum(),
        *(1 - asked).sum(),
    ]


def test_the_analytic_head_is_a_pooled_ridge_regression_on_each_labels_known_samples(findings, tmp_path):
    source, flags = findings
    flags = flags.mask(np.random.default_rng(1).random(flags.shape) < (0, 0.3, 0.3))
    table = pd.read_csv(source).drop(columns="label").join(flags, on="id")
    table.to_csv(tmp_path / "t.csv", index=False)
    settings = {"model.head": "analytic", "data.label": list("abc"), "query.budget": 30}
    run = made_up.run(tmp_path / "t.csv", tmp_path / "run", settings)
    record, weights = run.model()
    asked = table.set_index("id").loc[pd.concat(map(pd.read_csv, run.path.glob("sites/*/labels.csv"))).id]
    for place, label in enumerate("abc"):
        own = asked[asked[label].notna()]
        x = np.column_stack([(own[c.name] - c.mean) / c.std for c in record.agreed.columns])
        y, prefix = own[label].to_numpy(int), f"head.labels.{place}."
        model = Ridge(float(weights[prefix + "ridge"]), fit_intercept=False)
        expected = model.fit(ridge.with_bias(x), 2 * y - 1, len(y) / 2 / np.bincount(y)[y]).coef_[:-1]
        found = np.diff(weights[prefix + "weight"][:-1])[:, 0]
        np.testing.assert_allclose(
            found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=1e-4
        )


@pytest.fixture(scope="module")
def ece_under(findings, tmp_path_factory):
    @cache
    def ece(**settings):
        run = made_up.run(
            findings[0], tmp_path_factory.mktemp("run"), {"calibration.validation": 0.3} | settings
        )
        return made_up.pooled(run, "ece")

    return ece


@pytest.mark.parametrize(
    "change",
    [
        {"train.oversample": False},
        {"calibration.enabled": False, "calibration.validation": 0.1},
        {"query.noise": 0.3},
        {"train.stop_on": "loss", "train.patience": 1},
        {"model.personalise": True},
        {"model.personalise": True, "model.head": "analytic"},
        {"train.sharing": "local"},
    ],
    ids=str,
)
def test_each_setting_changes_the_result(ece_under, change):
    assert ece_under(**{"model.head": change.get("model.head", "edl")}) != ece_under(**change)


@pytest.mark.parametrize("strategy", query.registry.built_in().values(), ids=lambda s: s.name)
def test_each_strategy_works_or_is_refused_before_training(findings, tmp_path, strategy):
    settings = {"query.strategy": strategy.name, "train.rounds": 1, "query.allocation": "adaptive"}
    if strategy.segmentation:
        assert made_up.run(findings[0], tmp_path, settings).cycles()[-1].labels == 72
        return
    with pytest.raises(feal.InputError, match="multi-label data: it needs one class"):
        made_up.run(findings[0], tmp_path, settings)
    assert not (tmp_path / "run.json").exists()


def test_a_users_strategy_that_needs_one_class_is_refused_before_training(findings, tmp_path):
    def least_sure(pool, budget, rng):
        return pool.probabilities().max(axis=1).argsort()[:budget]

    with pytest.raises(feal.InputError, match=r"cannot work on multi-label data.*pool\.score"):
        made_up.run(findings[0], tmp_path, {"query.strategy": least_sure})
    assert not (tmp_path / "run.json").exists()


def test_the_report_leads_with_auroc_and_has_each_labels_curve_and_row(findings, tmp_path):
    result = feal.run(feal.Experiment.load(None, made_up.QUICK | {"data.source": findings[0]}), tmp_path)
    assert "Pooled AUROC is" in result.report.read_text()
    assert (tmp_path / "figures/roc.svg").exists()
    rows, asked = (
        pd.read_csv(tmp_path / "tables/classes.csv"),
        map(pd.read_csv, tmp_path.glob("sites/*/labels.csv")),
    )
    assert rows.Labels.tolist() == findings[1].loc[pd.concat(asked).id].sum().tolist()
    assert rows.AUROC.notna().all()


def test_people_answer_in_spreadsheets_and_label_studio_and_no_label_can_be_added(findings, tmp_path):
    pd.read_csv(findings[0]).assign(label="", split="train").to_csv(source := tmp_path / "t.csv", index=False)
    settings = {
        "query.oracle": "human",
        "data.task": "multilabel",
        "data.classes": list("abc"),
        "query.budget": 5,
    }
    settings |= {"data.only_sites": ["s0"], "calibration.enabled": False}

    def go_on(**changes):
        with suppress(feal.WaitingForLabels):
            made_up.run(source, tmp_path / "run", settings | changes)

    go_on()
    queue = tmp_path / "run/sites/s0/queue"
    assert 'choice="multiple"' in (queue / "label-studio.xml").read_text()
    rows = study.read(queue / "cycle-1.csv")
    study.write(
        queue / "cycle-1.csv",
        [row | {"label": text} for row, text in zip(rows, ["C | a", "None", "b|a?"], strict=False)],
    )
    choices = (
        '[{"data": {"ticket": "%s"}, "annotations": [{"result": [{"value": {"choices": ["b", "c"]}}]}]}]'
    )
    (queue / "export.json").write_text(choices % rows[3]["ticket"])
    exported = {"ticket": rows[4]["ticket"], "annotation_id": 1, "label": "a, b"}
    study.write(queue / "export.csv", [exported])
    with pytest.raises(feal.InputError, match=r"'a, b' is not a label. Put \| between"):
        go_on()
    study.write(queue / "export.csv", [exported | {"label": '{"choices": ["a", "b"]}'}])
    go_on()
    assert pd.read_csv(queue.parent / "labels.csv").label.tolist() == ["a|c", "none", "a?|b", "b|c", "a|b"]
    assert feal.storage.folders.RunFolder(tmp_path / "run").cycles()[0].training_counts() == [
        2,
        3,
        2,
        2,
        2,
        3,
    ]
    with pytest.raises(feal.InputError, match="'d' is a new label"):
        go_on(**{"data.classes": list("abcd")})
