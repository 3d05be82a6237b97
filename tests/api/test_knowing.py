"""Audits, intervals, prediction sets and abstention."""

import json
import math

import made_up
import numpy as np
import pandas as pd
import pytest
from faults import study
from PIL import Image
from scipy import stats
from typer.testing import CliRunner

import feal
from feal.cli.commands import app
from feal.report import status

SITES = "s0", "s1", "s2"


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


def kept(run, name):
    return pd.concat(pd.read_csv(run.site(site) / f"{name}.csv") for site in run.run().sites)


def test_an_audit_is_drawn_by_groups_whatever_the_strategy_and_is_never_trained_on(tmp_path):
    rows = pd.read_csv(made_up.table(tmp_path)).assign(
        split="train", patient=lambda r: r.site + (r.index // 12).astype(str)
    )
    rows.to_csv(tmp_path / "table.csv", index=False)
    run = made_up.run(tmp_path / "table.csv", tmp_path / "run", {"query.audit": 18})
    labels = kept(run, "labels").merge(rows[["id", "patient"]])
    audit, rest = labels[labels.role == "audit"], labels[labels.role != "audit"]
    assert (len(audit), len(rest), run.cycles()[-1].labels) == (60, 72, 132)
    assert set(audit.id) == set(rows.id[rows.patient.isin(audit.patient)])
    tested = kept(run, "predictions").query("cycle == 2")
    assert set(tested.id) == set(audit.id)
    assert made_up.pooled(run, "accuracy") == pytest.approx((tested.label == tested.prediction).mean())

    rows.loc[rows.id.isin(audit.id), "label"] = "c2"
    rows.to_csv(tmp_path / "other.csv", index=False)
    other = made_up.run(tmp_path / "other.csv", tmp_path / "other", {"query.audit": 18})
    np.testing.assert_equal(other.model()[1], run.model()[1])
    assert made_up.pooled(other, "accuracy") != made_up.pooled(run, "accuracy")


@pytest.mark.parametrize("audit", [0, 6])
def test_a_human_study_has_a_score_only_with_an_audit_and_is_told_so_at_its_start(tmp_path, audit):
    rows = study.rows("a", test=0)
    source = study.write(tmp_path / "open.csv", [row | {"label": ""} for row in rows])
    changes = {
        "query.oracle": "human",
        "data.classes": study.CLASSES,
        "query.audit": audit,
        "query.cycles": 1,
    }
    heard, out = [], tmp_path / "run"
    with pytest.raises(feal.WaitingForLabels):
        study.run(study.experiment(source, changes), out, heard.append)
    assert any("will have no score" in event.text for event in heard) == (not audit)
    assert f"a has {5 + audit} samples to label." in command("status", out)
    assert f"a has {5 + audit} samples to label." in command("status", out / "sites/a")
    queue, truth = out / "sites/a/queue/cycle-1.csv", {row["id"]: row["label"] for row in rows}
    study.write(queue, [row | {"label": truth[row["id"]]} for row in study.read(queue)])
    study.run(study.experiment(source, changes), out)
    now = json.loads(command("status", out, "--json"))
    assert (now["labels"], now["tested"], bool(now["scores"])) == (5 + audit, audit, bool(audit))
    assert now["sites"]["a"]["unanswered"] == 0


def test_status_has_the_exact_interval_of_each_cycle(tmp_path):
    run = made_up.run(made_up.table(tmp_path, apart=1.5), tmp_path / "run", {"train.rounds": 20})
    now, printed = json.loads(command("status", run.path, "--json")), command("status", run.path)
    for point, (_, tested) in zip(now["curve"], kept(run, "predictions").groupby("cycle"), strict=True):
        exact = stats.binomtest(int((tested.label == tested.prediction).sum()), len(tested))
        (score,) = (score for score in point["scores"] if score["metric"] == "accuracy")
        low, high = exact.proportion_ci()
        assert (score["value"], score["low"], score["high"]) == pytest.approx((exact.statistic, low, high))
        assert f"{exact.statistic:.3f} ({low:.3f} to {high:.3f})" in printed
    assert [point["labels"] for point in now["curve"]] == [36, 72]
    said = " ".join(feal.engines.conclude(run.path).split())
    assert f"interval is from {status.read(run.path).scores[0].low:.3f}" in said
    written = pd.read_csv(run.path / "tables/intervals.csv")
    assert written["UAR low"].tolist() == pytest.approx([point["scores"][0]["low"] for point in now["curve"]])
    assert "The band is each cycle" in (run.path / "report.html").read_text()


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_prediction_sets_have_the_conformal_threshold_and_steer_nothing(tmp_path, coverage):
    source = made_up.table(tmp_path, rows=3000, apart=1.2)
    rows = pd.read_csv(source)
    rows[:2400].to_csv(source, index=False)
    run = made_up.run(source, tmp_path / "run", {"calibration.coverage": coverage, "train.rounds": 30})
    tested = kept(run, "predictions").query("cycle == 2")
    true = np.sort([row[f"probability_{row.label}"] for _, row in tested.iterrows()])[::-1]
    exact = true[math.ceil((len(true) + len(SITES)) * coverage) - 1]
    assert exact - 1e-3 < run.model()[0].set_from <= exact
    new = feal.load(run.path).predict(rows[2400:])
    held = [label in own.split("|") for label, own in zip(rows.label[2400:], new.prediction_set, strict=True)]
    assert coverage - 0.05 < np.mean(held) < coverage + 0.1
    assert set(new.coverage) == {coverage}


def test_an_image_far_from_the_training_features_is_abstained_on(tmp_path):
    frozen = {"model.backbone": "timm:test_resnet", "model.pretrained": False, "model.frozen": True}
    run = made_up.run(source := made_up.pictures(tmp_path, count=120), tmp_path / "run", frozen)
    (strange := tmp_path / "strange").mkdir()
    for i in range(10):
        stripes = 255 * (np.arange(16) % (2 + i) == 0)[:, None, None] * np.ones((16, 16, 3))
        Image.fromarray(stripes.astype(np.uint8)).save(strange / f"{i}.png")
    model = feal.load(run.path)
    assert model.predict(strange).abstain.all()
    model._record.abstain_above = None
    assert model.predict(strange).abstain.all()
    assert model.predict(source).abstain.mean() < 0.05


def test_a_report_can_be_written_without_samples(tmp_path):
    run = made_up.run(made_up.pictures(tmp_path), tmp_path / "run")
    queried = kept(run, "labels").query("cycle == 2").id.iloc[0]
    for words, shown in ((), True), (("--no-samples",), False):
        command("report", run.path, *words)
        page = (run.path / "report.html").read_text()
        assert (queried in page, "data:image/png" in page) == (shown, shown)
