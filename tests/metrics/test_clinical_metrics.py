"""Scores from summed statistics, against scikit-learn's on the predictions that the sites kept."""

import made_up
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import feal
from feal.evaluation import predictions
from feal.maths.arrays import summed
from feal.metrics.ranking import Ranking
from feal.schema import Schema
from feal.targets import Classification


def expected(rows, classes):
    present = [name for name in classes if (rows.label == name).any()]
    truth, p = rows.label.to_numpy()[:, None] == present, rows[[f"probability_{name}" for name in present]]
    scores = {
        "auroc": metrics.roc_auc_score(truth, p),
        "average_precision": metrics.average_precision_score(truth, p),
        "f1": metrics.f1_score(rows.label, rows.prediction, average="macro"),
    }
    for name in present:
        own = rows.label == name, rows.prediction == name
        scores[f"recall_{name}"] = metrics.recall_score(*own)
        scores[f"specificity_{name}"] = metrics.recall_score(*own, pos_label=False)
    return scores


@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.7, 0.2, 0.08, 0.02)])
@pytest.mark.parametrize("head", ["edl", "softmax", "analytic"])
def test_every_cycle_and_site_matches_scikit_learn(tmp_path, head, shares):
    source = made_up.table(tmp_path, shares=shares, apart=1.2)
    run = made_up.run(
        source, tmp_path / "run", {"model.head": head, "query.strategy": "entropy", "train.rounds": 20}
    )
    classes = run.run().agreed.classes
    kept = {site: pd.read_csv(run.site(site) / "predictions.csv") for site in run.run().sites}
    kept[""] = pd.concat(kept.values())
    numbers = [f"{kind}_{c}" for kind in ["probability", *["alpha"] * (head != "softmax")] for c in classes]
    assert list(kept[""]) == ["cycle", "id", "label", "prediction", *numbers]
    for cycle in run.cycles():
        for site, rows in kept.items():
            found = {s.metric: s.value for s in cycle.scores if s.site == site and s.calibrated}
            wanted = expected(rows[rows.cycle == cycle.cycle], classes)
            assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-9 if site else 2e-3)

    last, shown = kept[""].query("cycle == 2"), run.cycles()[-1].diagnostics[-1]
    assert shown.confusion == metrics.confusion_matrix(last.label, last.prediction, labels=classes).tolist()
    area = metrics.roc_auc_score(last.label == "c1", last.probability_c1)
    assert np.mean(shown.roc["c1"]) == pytest.approx(area, abs=0.02)
    delivered = feal.load(run.path).predict(source).set_index("id").loc[last.id]
    np.testing.assert_allclose(delivered.probability_c0, last.probability_c0, atol=1e-5)


def test_the_report_shows_the_mistakes_and_takes_another_metric(tmp_path):
    run = made_up.run(made_up.table(tmp_path), tmp_path / "run")
    assert f"Pooled AUROC is {made_up.pooled(run, 'auroc'):.3f}" in feal.engines.conclude(run.path, "auroc")
    assert {"confusion.svg", "roc.svg"} <= {file.name for file in (run.path / "figures").iterdir()}


def test_a_cycle_that_is_scored_again_replaces_its_rows_whatever_the_ids(tmp_path):
    file, ids = tmp_path / "predictions.csv", ["a\n2,b", "=1+x"]
    task = Classification(Schema(task="classification", modality="table", shape=(1,), classes=["x", "y"]))
    for cycle in 1, 2, 3, 2:
        predictions.save(file, cycle, ids, task, np.array([[3.0, 1], [1, cycle]]), np.array([0, 1]), True)
    rows = pd.read_csv(file)
    assert rows.cycle.tolist() == [1, 1, 2, 2]
    assert rows.id.tolist() == ["a\n2,b", "'=1+x"] * 2


@pytest.mark.parametrize(("samples", "spread"), [(60, 0.3), (300, 1), (5000, 0.5), (2000, 6)])
def test_summed_histograms_rank_as_the_pooled_probabilities_do(samples, spread):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        labels = np.append(rng.choice(3, samples - 3, p=(0.85, 0.13, 0.02)), range(3))
        alpha = 1 + np.exp(spread * (rng.normal(size=(samples, 3)) + np.eye(3)[labels]))
        total = summed(Ranking().tally(alpha[site::4], labels[site::4]) for site in range(4))
        truth, p = np.eye(3)[labels], alpha / alpha.sum(axis=1, keepdims=True)
        wanted = metrics.roc_auc_score(truth, p), metrics.average_precision_score(truth, p)
        assert list(Ranking().value(total, total).values()) == pytest.approx(wanted, abs=2e-3)
