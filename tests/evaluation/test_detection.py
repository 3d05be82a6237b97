"""The detection of unfamiliar inputs and of wrong predictions, against SciPy and scikit-learn."""

import made_up
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import feal
from feal.errors import InputError
from feal.evaluation import predictions
from feal.schema import Schema
from feal.targets import Classification, score_kind

SETTINGS = {"query.cycles": 1, "query.budget": 40, "train.rounds": 6, "train.learning_rate": 0.02}


def expected_entropy(alpha):
    total = alpha.sum(axis=1, keepdims=True)
    return (alpha / total * (special.digamma(total + 1) - special.digamma(alpha + 1))).sum(axis=1)


SCORES = {
    "probability": lambda alpha: -alpha.max(axis=1) / alpha.sum(axis=1),
    "entropy": lambda alpha: stats.entropy(alpha, axis=1),
    "evidence": lambda alpha: -alpha.sum(axis=1),
    "differential-entropy": lambda alpha: np.array([stats.dirichlet.entropy(row) for row in alpha]),
    "mutual-information": lambda alpha: stats.entropy(alpha, axis=1) - expected_entropy(alpha),
    "aleatoric": expected_entropy,
}


def exactly(values, truth):
    false, true, _ = sk.roc_curve(truth, values, drop_intermediate=False)
    return (
        sk.roc_auc_score(truth, values),
        sk.average_precision_score(truth, values),
        false[np.argmax(true >= 0.95)],
    )


def reported(run, subject, site=""):
    return [made_up.pooled(run, f"{kind}_{subject}", site) for kind in ("auroc", "aupr", "fpr95")]


def predicted(run, site="*"):
    return pd.concat(map(pd.read_csv, sorted(run.sites.glob(f"{site}/predictions.csv"))))


def with_strangers(folder):
    source = made_up.table(folder, rows=600, apart=1.2)
    far = pd.DataFrame(np.random.default_rng(1).normal(0, 0.5, (80, 6)), columns=list("uvwxyz"))
    far.to_csv(folder / "far.csv", index=False)
    return source, far


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    source, _ = with_strangers(folder)
    chosen = {"calibration.uncertainty": ["auto", *SCORES], "data.ood.far": str(folder / "far.csv")}
    return made_up.run(source, folder / "run", SETTINGS | chosen)


@pytest.mark.xdist_group("detection")
@pytest.mark.parametrize("site", ["", "s1"])
def test_each_score_tells_wrong_predictions_as_the_alphas_in_the_file_do(run, site):
    rows = predicted(run, site or "*")
    alpha, is_wrong = rows.filter(like="alpha_").to_numpy(), rows.label != rows.prediction
    np.testing.assert_allclose(alpha / alpha.sum(axis=1, keepdims=True), rows.filter(like="probability_"))
    for name, score in SCORES.items():
        assert reported(run, f"errors_{name}", site) == pytest.approx(
            exactly(score(alpha), is_wrong), abs=0.025
        )
    assert reported(run, "errors", site) == reported(run, "errors_differential-entropy", site)


@pytest.mark.parametrize("positive", ["unfamiliar", "familiar"])
def test_an_unfamiliar_set_is_told_and_abstained_on_by_the_chosen_score(tmp_path, positive):
    source, far = with_strangers(tmp_path)
    chosen = {"calibration.uncertainty": "probability", "calibration.positive": positive}
    chosen |= {
        "data.ood.far": str(tmp_path / "far.csv"),
        "calibration.enabled": False,
        "model.head": "softmax",
    }
    run = made_up.run(source, tmp_path / "run", SETTINGS | chosen)
    rows, strangers = predicted(run), feal.load(run.path).predict(far)
    doubt = 1 - pd.concat([rows, strangers]).filter(like="probability_").max(axis=1).to_numpy()
    is_far = np.arange(len(doubt)) >= len(rows)
    wanted = exactly(doubt, is_far) if positive == "unfamiliar" else exactly(-doubt, ~is_far)
    assert reported(run, "far") == pytest.approx(wanted, abs=0.015)
    is_doubtful = doubt[is_far] > run.model()[0].abstain_above
    assert is_doubtful.any()
    assert strangers.abstain.tolist() == is_doubtful.tolist()
    assert not rows.filter(like="alpha_").size


def test_a_softmax_has_no_evidence_to_score_by(tmp_path):
    with pytest.raises(InputError, match="'evidence' needs a Dirichlet"):
        made_up.run(
            made_up.table(tmp_path),
            tmp_path / "run",
            {"model.head": "softmax", "query.cycles": 1, "calibration.uncertainty": "evidence"},
        )
    assert not (tmp_path / "run/run.json").exists()


def test_with_several_labels_a_prediction_is_wrong_if_any_is(tmp_path):
    source, _ = made_up.findings(tmp_path)
    run = made_up.run(source, tmp_path / "run", SETTINGS | {"calibration.uncertainty": "evidence"})
    rows = predicted(run)
    present, absent = (rows.filter(like=part).to_numpy() for part in ("alpha_", "beta_"))
    np.testing.assert_allclose(present / (present + absent), rows.filter(like="probability_"))
    wanted = exactly((2 / (present + absent)).mean(axis=1), rows.label != rows.prediction)
    assert reported(run, "errors") == pytest.approx(wanted, abs=0.025)


def test_a_set_that_is_called_errors_keeps_its_name(tmp_path):
    source, _ = with_strangers(tmp_path)
    run = made_up.run(
        source, tmp_path / "run", {"query.cycles": 1, "data.ood.errors": str(tmp_path / "far.csv")}
    )
    assert reported(run, "errors") != reported(run, "errors_")


def test_earlier_rows_stay_under_their_columns_when_alpha_or_a_class_is_added(tmp_path):
    file = tmp_path / "predictions.csv"
    file.write_text("cycle,id,label,prediction,probability_x,probability_=y\n1,'=007,x,'=y,0.25,0.75\n")
    for cycle, classes in (2, ["x", "=y"]), (3, ["x", "=y", "z"]):
        task = Classification(Schema(task="classification", modality="table", shape=(1,), classes=classes))
        predictions.save(file, cycle, ["=007"], task, np.array([[6.0, 2, 2][:cycle]]), np.array([0]), True)
    assert file.read_text().splitlines() == [
        "cycle,id,label,prediction,probability_x,probability_=y,probability_z,alpha_x,alpha_=y,alpha_z",
        "1,'=007,x,'=y,0.25,0.75,,,,",
        "2,'=007,x,x,0.75,0.25,,6.0,2.0,",
        "3,'=007,x,x,0.6,0.2,0.2,6.0,2.0,2.0",
    ]


def test_a_lower_false_positive_rate_is_better():
    kinds = map(score_kind, ["fpr95_far", "aupr_errors", "query_precision"])
    assert [(kind.title, kind.direction) for kind in kinds] == [
        ("FPR95 far", -1),
        ("AUPR errors", 1),
        ("Query precision", 1),
    ]
