"""Folders of format 2 open, predict as they did, and resume as release 0.2.0 would have resumed them.

That release wrote `format_2` from generated data, with what it predicted then and at each run's end. Never
make those folders again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import feal
from feal import engines, report
from feal.annotation.status import site_folders
from feal.progress import silent
from feal.web import server
from feal.web.runner import Runner

KEPT = Path(__file__).parents[1] / "format_2"
RUNS = ["images", "labels", "masks", "small", "table", "volumes"]


@pytest.fixture
def enter(tmp_path, monkeypatch):
    return lambda name: monkeypatch.chdir(shutil.copytree(KEPT / name, tmp_path / name))


def assert_predicts(file):
    expected = pd.read_csv(file, dtype={"id": str})
    found = feal.load("run").predict(feal.Experiment.load("study.toml").data.source)
    assert found.id.tolist() == expected.id.tolist()
    np.testing.assert_allclose(found[expected.columns[1:]], expected.iloc[:, 1:], atol=2e-4)


def assert_grew(name, pattern):
    files = list((KEPT / name).glob(pattern))
    assert files
    for file in files:
        before, after = pd.read_csv(file), pd.read_csv(file.relative_to(KEPT / name))
        pd.testing.assert_frame_equal(after.loc[: len(before) - 1, before.columns], before)
        assert len(after) > len(before)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_as_it_did_and_resumes_to_the_same_model(enter, name):
    enter(name)
    assert_predicts("predicted.csv")
    engines.execute(feal.Experiment.load("study.toml"), Path("run").absolute(), silent)
    assert_predicts("predicted-at-the-end.csv")
    assert_grew(name, "run/sites/*/labels.csv")
    assert_grew(name, "run/metrics.csv")


def test_a_benchmark_opens_and_its_next_seed_runs_under_the_settings_of_the_first(enter):
    enter("benchmark")
    assert "feal" in report.summary(Path("benchmark"))
    result = feal.compare("study.toml", "benchmark", strategies=["feal", "random"], seeds=2)
    added = result.metrics.query("strategy == 'random' and seed == 1 and metric == 'ece' and site == ''")
    np.testing.assert_allclose(added.value, pd.read_csv("next-seed.csv").value, atol=2e-4)
    assert "not comparable" not in report.summary(result.out)
    before = (KEPT / "benchmark/benchmark/metrics.csv").read_text().splitlines()
    assert set(before) < set((result.out / "metrics.csv").read_text().splitlines())


def test_a_half_answered_study_keeps_its_answers_and_is_finished_in_the_page(enter):
    enter("page")
    run = Path("run").absolute()
    app = server.application(run, site_folders(run, None), Runner(run), "second", "token", 8000)
    page = TestClient(app, base_url="http://127.0.0.1:8000/token")
    for site in 0, 1:
        assert page.get(f"sites/{site}/queue?reader=first").json()["counts"]["open"] == 2
        for item in page.post(f"sites/{site}/next?reader=second&mode=label&count=2").json():
            sample = f"sites/{site}/samples/{item['ticket']}"
            assert page.get(f"{sample}/picture").content.startswith(b"\x89PNG")
            page.post(f"{sample}/answer?reader=second", json={"label": colour(item["id"])}).raise_for_status()
    assert feal.run("study.toml", run).metrics.labels.max() == 20
    for file in run.glob("sites/*/labels.csv"):
        labels = pd.read_csv(file)
        assert labels.label.tolist() == labels.id.map(colour).tolist()
        assert labels.cycle.tolist() == [1] * 6 + [2] * 4


def colour(name):
    return ["red", "green"][int(name.removesuffix(".png")) % 2]
