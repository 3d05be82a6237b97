"""An experiment can use only what a centre has declared, and the centre is told what would leave."""

import numpy as np
import pytest
from faults import study

import feal
from feal.config.policy import Policy
from feal.federation import messages
from feal.schema import agree
from feal.site import disclosure, real_site
from feal.site.policy import Refused
from feal.storage.folders import RunFolder

ROWS = [row | {"stage": "early" if n % 2 else "late"} for n, row in enumerate(study.rows("a", pool=30))]


@pytest.fixture
def centre(tmp_path):
    def opened(settings=(), rows=ROWS, **declared):
        file = study.write(tmp_path / "a.csv", rows)
        return real_site(
            "a", study.experiment(file, settings), str(file), tmp_path / "state", Policy(**declared)
        )

    return opened


@pytest.mark.parametrize(
    ("settings", "declared", "key"),
    [
        ({"data.label": "stage"}, {}, "label"),
        ({"data.label": "stage"}, {"label": "label", "columns": ["stage"]}, "label"),
        ({"data.label": ["x0", "stage"]}, {"label": ["x0", "x1"]}, "label"),
        ({"data.ignore": ["Label"]}, {}, "label"),
        ({"data.classes": [*study.CLASSES, "other"]}, {"classes": study.CLASSES}, "classes"),
        ({"data.unknown": ["other"]}, {"classes": study.CLASSES}, "classes"),
        ({}, {"classes": study.CLASSES[:2]}, "classes"),
        ({"data.features": ["x0"]}, {}, "columns"),
        ({"data.features": ["x0", "stage"]}, {"columns": ["x0", "x1"]}, "columns"),
        ({"data.categorical": ["id"]}, {}, "columns"),
        ({"data.split": "stage", "data.test_split": "late"}, {}, "columns"),
        ({"data.group": "x0"}, {"columns": ["x1"]}, "columns"),
    ],
)
def test_what_is_not_declared_is_refused(centre, settings, declared, key):
    with pytest.raises(Refused, match=f"under `{key}` in its node.toml") as refusal:
        centre(settings, **declared).summary()
    assert "keratosis" not in str(refusal.value)


def test_the_centre_reads_its_own_label_and_only_its_declared_columns(centre):
    said = centre(label="Stage", columns=["X0", "x2"]).handle(messages.Describe()).summary
    assert (said.classes, [column.name for column in said.columns]) == (["early", "late"], ["x0", "x2"])
    said = centre(
        {"data.label": "stage", "data.features": ["x2"]}, label="stage", columns=["x0", "x2"]
    ).summary()
    assert [column.name for column in said.columns] == ["x2"]


def test_the_summary_does_not_say_which_declared_classes_the_centre_has(centre):
    rows = [row for row in ROWS if row["label"] != "melanoma"]
    assert centre(rows=rows, classes=study.CLASSES).summary().classes == sorted(study.CLASSES)


def test_the_agreed_form_is_held_to_the_declaration_also_once_the_run_has_begun(centre):
    site = centre(classes=study.CLASSES)
    agreed = agree({"a": site.summary()})
    wider = agreed.model_copy(update={"classes": [*agreed.classes, "other"]})
    assert "names 'other'" in site.handle(messages.Amend(agreed=wider)).reason
    site.adopt(agreed)
    site.enrol()
    with pytest.raises(Refused, match="The run names 'stage'"):
        centre(columns=["x0", "x1", "x2", "x3"])


def test_a_plug_in_needs_consent_if_its_sums_are_of_features(centre):
    def summing(sums):
        return {"query.strategy": feal.strategy(sums=sums)(lambda pool, budget, rng: np.arange(budget))}

    counting = centre(summing(lambda pool: {"classes": pool.probabilities().sum(axis=0)}))
    assert "the sums that the strategy" in "".join(disclosure.what_leaves(counting))
    for sums in (
        lambda pool: {"centre": pool.features(labelled=True).mean(axis=0)},
        lambda pool: {"harmless": np.sum(pool.features()[:, 0] / np.linalg.norm(pool.features(), axis=1))},
    ):
        with pytest.raises(Refused, match="analytic = true"):
            centre(summing(sums))
        assert "sums of samples' features" in "".join(
            disclosure.what_leaves(centre(summing(sums), analytic=True))
        )


def test_consent_is_asked_again_once_the_form_is_agreed(centre, monkeypatch):
    monkeypatch.setattr(disclosure, "foreseen", lambda site: None)
    site = centre({"model.head": "analytic"})
    reply = site.handle(messages.Acquire(cycle=1, budget=9, agreed=agree({"a": site.summary()})))
    assert "analytic = true" in reply.reason


def test_what_leaves_follows_the_experiment_and_the_policy_and_writes_nothing(centre, tmp_path):
    def told(settings=(), **declared):
        return "\n".join(disclosure.what_leaves(centre(settings, **declared)))

    usual = told()
    for words in (
        "at least 3 centres",
        "'naevus'",
        "'x3'",
        "'early', 'late'",
        "weights",
        "ω",
        "scores stay here",
    ):
        assert words in usual
    assert not [
        words for words in ("thresholds", "features leave", "NOT MASKED", "the arrays of") if words in usual
    ]
    assert "ω" not in told({"calibration.enabled": False})
    assert "thresholds" in told({"query.allocation": "adaptive"})
    assert "NOT MASKED" in told({"train.aggregation": "median"}, plain=True)
    assert "scores go to the server" in told(site_scores=True)
    assert "can differ by one patient" in told(min_labels=1)
    analytic = told(
        {"model.head": "analytic", "model.personalise": True, "query.strategy": "bait"}, analytic=True
    )
    assert "as few as 2 patients" in analytic
    assert "the arrays of" not in analytic
    assert not (tmp_path / "state").exists()


def test_a_rehearsal_holds_labels_back_and_still_counts_them(tmp_path):
    file = study.write(tmp_path / "a.csv", study.rows("abc"))
    settings = {"privacy.secure": True, "query.budget": 3, "query.cycles": 3}
    with pytest.raises(feal.InputError, match=r"Set query\.initial to 5 or more"):
        study.run(study.experiment(file, settings), tmp_path / "run")
    study.run(
        study.experiment(file, settings | {"query.initial": 5, "calibration.enabled": False}),
        tmp_path / "run",
    )
    cycles = RunFolder(tmp_path / "run").cycles()
    assert [(c.holdings["a"].labels, c.holdings["a"].held_back) for c in cycles] == [(5, 0), (5, 3), (11, 0)]
    assert [cycle.labels for cycle in cycles] == [15, 24, 33]
