"""The new scores, together with an open set, a rehearsal and a run of an earlier release."""

import shutil
from pathlib import Path

import made_up
import pandas as pd
import pytest

import feal
from feal import engines, report
from feal.progress import silent


@pytest.mark.parametrize("secure", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_open_set_scores_its_queries_and_its_unknown_classes(tmp_path, secure):
    source = made_up.table(tmp_path, rows=600, shares=(0.4, 0.3, 0.3))
    settings = {"data.unknown": ["c2"], "query.budget": 20} | ({"privacy.secure": True} if secure else {})
    run = made_up.run(source, tmp_path / "run", settings)
    answers = pd.concat(map(pd.read_csv, run.sites.glob("*/labels.csv"))).label
    assert made_up.pooled(run, "query_precision") == pytest.approx((answers != "unknown").mean())
    assert 0 < made_up.pooled(run, "query_precision") < 1
    assert all(0 <= made_up.pooled(run, f"{kind}_unknown") <= 1 for kind in ("auroc", "aupr", "fpr95"))
    assert run.model()[0].abstain_above is not None
    assert "UAR" in report.summary(run.path)


def test_the_predictions_of_an_earlier_release_go_on_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "format_2/table", tmp_path / "table"))
    before = pd.read_csv(file := "run/sites/site-1/predictions.csv")
    engines.execute(feal.Experiment.load("study.toml"), Path("run").absolute(), silent)
    after = pd.read_csv(file)
    pd.testing.assert_frame_equal(after.loc[: len(before) - 1, before.columns], before)
    assert after.filter(like="alpha_").notna().all(axis=1).tolist() == (after.cycle > 1).tolist()
    assert after.cycle.max() > 1
