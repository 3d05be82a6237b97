"""A plain `flwr run` in a fresh clone, after `make install`."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import feal
from feal.engines.flower import server

EVERY_ROUND = """\
preset = "every-round"
device = "cpu"
data.sites = 2
query.cycles = 4
"""
HUMAN = """\
data = { source = "pool.csv", label = "none", classes = ["benign", "malignant"], sites = 2 }
query = { oracle = "human", budget = 3 }
"""


@pytest.fixture
def clone(shell):
    clone = shell.copy_of_checkout()
    shell.environment(clone / ".venv")
    shell.run("make", "install", cwd=clone)
    return clone


def flwr(shell, clone, *words, cwd=None):
    activated = f'. {clone}/.venv/bin/activate && exec flwr "$@"'
    return shell.run("bash", "-c", activated, "flwr", *words, cwd=cwd or clone)


def last_status(shell, clone):
    return json.loads(flwr(shell, clone, "list", "--limit", 1, "--format", "json"))["runs"][0]["status"]


@pytest.mark.slow
def test_two_nodes_serve_three_sites_offline_with_the_in_process_result(shell, clone, study):
    config = f'experiment="{study.file}"'
    output = flwr(shell, clone, "run", clone, "--stream", "--run-config", config, cwd=study.folder)

    out = clone / "runs" / "flower"
    assert "2 simulated SuperNodes" in output
    assert str(out / "report.html") in output
    assert Path(study.seen()["feal"]).is_relative_to(clone)
    assert not (shell.home / ".flwr").exists()
    study.assert_it_ran_offline()
    study.assert_same_as_in_process(out)

    # On the same SuperLink, which saves starting another.
    study.file.write_text(EVERY_ROUND)
    config = f'experiment="{study.file}" data="two-clusters" out="runs/every"'
    flwr(shell, clone, "run", ".", "--stream", "--run-config", config)
    local = feal.run(study.file, study.folder / "every", data="two-clusters")
    assert local.metrics.labels.unique().tolist() == [20, 24, 28, 32]
    assert (clone / "runs/every/metrics.csv").read_text() == (local.out / "metrics.csv").read_text()


@pytest.mark.slow
def test_one_superlink_serves_bad_input_a_pause_for_annotators_and_the_default_experiment(shell, clone):
    (shell.home / "typo.toml").write_text("[query]\nbugdet = 5\n")
    config = "experiment='~/typo.toml'"
    output = flwr(shell, clone, "run", clone, "--stream", "--run-config", config, cwd=shell.home)
    assert "Did you mean 'query.budget'?" in output
    assert "Traceback" not in output
    assert last_status(shell, clone) == "finished:failed"
    assert not (clone / "runs").exists()

    (clone / "pool.csv").write_text("dose,age\n" + "".join(f"{i * 0.37 % 1},{i % 7}\n" for i in range(40)))
    (clone / "human.toml").write_text(HUMAN)
    config = "experiment='human.toml' out='runs/human'"
    output = flwr(shell, clone, "run", ".", "--stream", "--run-config", config)
    (queue, _) = (clone / "runs" / "human").glob("sites/*/queue/cycle-1.csv")
    assert f"3 to answer in {queue}" in output
    assert "ERROR" not in output

    output = flwr(shell, clone, "run", ".", "--stream")
    assert "Starting local SuperLink" not in output
    assert last_status(shell, clone) == "finished:completed", output
    metrics = pd.read_csv(clone / "runs" / "flower" / "metrics.csv")
    assert metrics.cycle.max() == feal.Experiment().query.cycles


def test_the_run_config_may_name_a_preset_data_a_folder_and_centres(tmp_path):
    config = {"experiment": "every-round", "data": "two-clusters", "out": tmp_path, "sites": "north, south,"}
    expected = feal.Experiment.load("every-round", {"data.source": "two-clusters"})
    assert server.requested(config) == (expected, tmp_path, {"north", "south"})


def test_make_says_when_python_is_too_old(shell):
    (shell.home / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 2)")
    shell.env["PYTHONPATH"] = str(shell.home)
    clone = shell.copy_of_checkout()
    output = shell.run("make", "demo", f"PYTHON={sys.executable}", cwd=clone, status=2)
    assert "needs Python 3.11 or newer" in output
    assert "is 3.9" in output
    assert not (clone / ".venv").exists()
