"""Flower gives the in-process engine's results. All these runs take turns in one simulation."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

import made_up
import overdue
import pandas as pd
import pytest
from faults.study import outcome
from training import brute_force

import feal
from feal import benchmark
from feal.engines.flower import simulation
from feal.engines.flower.relay import Order, Update
from feal.progress import silent

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("one simulation")]

VOLUMES = {"data.unit": "volume", "query.budget": 3}
TARGETS = {
    "masks": lambda folder: (made_up.pictures(folder, masks=True), {"query.budget": 6, "model.width": 4}),
    "masks of volumes": lambda folder: (
        made_up.scans(folder, masks=True),
        VOLUMES | {"model.patch": [8, 16, 16], "model.width": 4},
    ),
    "diagnoses of volumes": lambda folder: (made_up.scans(folder), VOLUMES),
    "masked replies": lambda folder: (made_up.table(folder), {"privacy.secure": True, "query.budget": 20}),
    "self-trained heads": lambda folder: (
        made_up.table(folder),
        {"model.frozen": True, "model.personalise": True, "model.self_training": True},
    ),
    "several labels": lambda folder: (made_up.findings(folder)[0], {}),
    "several labels, analytic": lambda folder: (
        made_up.findings(folder)[0],
        {"model.head": "analytic", "model.personalise": True, "model.random_features": 32},
    ),
}


@pytest.fixture(scope="module", autouse=True)
def one_simulation():
    start, runs = simulation.started, []

    @contextmanager
    def started(order, *rest):
        if runs and runs[-1].program.running():
            (runs[-1].home / Update.FILE).write_bytes(b"")
            (runs[-1].home / Order.FILE).write_text(order.model_dump_json(), encoding="utf-8")
            (runs[-1].home / "next").touch()
        else:
            runs.append(programs.enter_context(start(order, *rest)))
        yield runs[-1]

    with ExitStack() as programs, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        patch.setattr(simulation, "SERVER_APP", "many_orders:app")
        patch.setattr(simulation, "started", started)
        yield


@pytest.mark.parametrize("task", TARGETS)
def test_each_task_is_the_same_on_both_engines(tmp_path, task):
    source, settings = TARGETS[task](tmp_path)
    for engine in ("local", "flower"):
        made_up.run(source, tmp_path / engine, {**settings, "calibration.validation": 0.3, "engine": engine})
    for file in ("metrics.csv", "omega.csv", "sites/s0/labels.csv", "sites/s1/labels.csv"):
        assert (tmp_path / "flower" / file).read_text() == (tmp_path / "local" / file).read_text()


def test_actors_show_their_features_and_go_on_with_them_past_the_deadline(tmp_path):
    source, events = made_up.pictures(tmp_path, size=9), []
    made_up.run(source, tmp_path / "flower", overdue.SETTINGS | {"engine": "flower"}, events.append)
    made_up.run(source, tmp_path / "local", overdue.SETTINGS)
    assert outcome(tmp_path / "flower") == outcome(tmp_path / "local")
    assert any("still being computed" in event.text for event in events)
    assert len({event.work for event in events if event.is_features}) > 1


@pytest.mark.parametrize(
    "settings",
    [
        {"data.hold_out": "s1", "query.audit": 5, "model.head": "analytic", "model.personalise": True}
        | {"model.self_training": True},
        {"train.sharing": "local", "query.noise": 0.2},
    ],
    ids=["held-out", "local"],
)
def test_a_run_that_grows_on_flower_equals_the_same_in_process(tmp_path, settings):
    rows = pd.read_csv(source := made_up.table(tmp_path))
    for engine in "local", "flower":
        rows[(rows.label != "c2") & (rows.site != "s2")].to_csv(source, index=False)
        made_up.run(source, tmp_path / engine, settings | {"query.cycles": 1})
        rows[::-1].to_csv(source, index=False)
        made_up.run(source, tmp_path / engine, settings | {"engine": engine})
    assert outcome(tmp_path / "flower") == outcome(tmp_path / "local")


@pytest.mark.parametrize("settings", [brute_force.MOMENTUM, brute_force.SCAFFOLD], ids=["sgd", "scaffold"])
def test_rounds_on_flower_equal_a_plain_loop(tmp_path, settings):
    source = made_up.table(tmp_path)
    made_up.run(source, tmp_path / "run", settings | {"train.restart": False, "query.cycles": 1})
    folder = made_up.run(source, tmp_path / "run", settings | {"train.restart": False, "engine": "flower"})
    brute_force.assert_equal(folder, source)


def test_a_benchmark_is_the_same_on_both_engines(study):
    for engine in "local", "flower":
        experiment = feal.Experiment.load(study.file, {"engine": engine})
        plan = benchmark.Plan.parse(experiment, experiment.query.strategy, 1, [], False)
        result = benchmark.run(plan, study.folder / engine, benchmark.Resources(workers=1), silent)
        assert result == benchmark.Outcome(1, {})
    assert study.seen()["environment"]["FLWR_HOME"].endswith("flower")
    (trial,) = plan.trials()
    on_flower, local = study.folder / "flower", study.folder / "local"
    assert (on_flower / "metrics.csv").read_text() == (local / "metrics.csv").read_text()
    assert outcome(on_flower / trial.folder) == outcome(local / trial.folder)
