"""A plain `flwr run` in a fresh clone, after `make install`."""

import json
import sys
import tomllib
from pathlib import Path

import made_up
import pandas as pd
import pytest
from flwr.common.config import parse_config_args

import feal
from feal.engines.flower import run_config
from feal.errors import InputError

CHECKOUT = Path(__file__).parents[2]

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
    study.file.write_text('preset = "every-round"')
    config = f'experiment="{study.file}" data="two-clusters" out="runs/every" '
    config += "strategy='random' seed=1 cycles=4 set='train.epochs=2; device=cpu'"
    nodes = "--federation-config", "num-supernodes=3"
    flwr(shell, clone, "run", ".", "--stream", "--run-config", config, *nodes)
    settings = {"query.strategy": "random", "seed": 1, "query.cycles": 4, "train.epochs": 2}
    same = feal.Experiment.load(study.file, settings | {"device": "cpu", "data.sites": 3})
    local = feal.run(same, study.folder / "every", data="two-clusters")
    assert local.metrics.labels.unique().tolist() == [30, 36, 42, 48]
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

    output = flwr(shell, clone, "run", ".", "--stream", "--run-config", "num-server-rounds=2")
    assert "Starting local SuperLink" not in output
    assert last_status(shell, clone) == "finished:completed", output
    metrics = pd.read_csv(clone / "runs" / "flower" / "metrics.csv")
    assert metrics.cycle.max() == feal.Experiment().query.cycles


def requested(text):
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    given = parse_config_args([text])
    assert set(given) <= set(declared)
    return run_config.requested(declared | given)


def test_the_run_config_takes_flowers_usual_keys_and_any_setting(tmp_path):
    experiment, out = requested(
        f"experiment='every-round' data='two-clusters' out='{tmp_path}' strategy='random' seed=0 cycles=2 "
        "budget='5%' num-server-rounds=5 local-epochs=3 batch-size=8 learning-rate=0.1 fraction-train=0.5 "
        """set='data.sites=8; data.label="a;b" ;train.restart=; model.head=strategies/head.py:Head;'"""
    )
    expected = {
        "data": {"source": "two-clusters", "sites": 8, "label": "a;b"},
        "query": {"strategy": "random", "cycles": 2, "budget": "5%"},
        "train": {"rounds": 5, "epochs": 3, "batch_size": 8, "learning_rate": 0.1, "participation": 0.5},
        "model": {"head": f"{CHECKOUT}/strategies/head.py:Head"},
    }
    settings = {f"{table}.{key}": value for table, keys in expected.items() for key, value in keys.items()}
    assert experiment == feal.Experiment.load("every-round", settings | {"train.restart": True})
    assert out == tmp_path
    assert requested("") == (feal.Experiment(), CHECKOUT / "runs/flower")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("set='train.epoch=2'", "Unknown key 'train.epoch'. Did you mean 'train.epochs'"),
        ("set='train.epochs'", "set takes KEY=VALUE"),
        ("set='train.epochs=2 data.sites=8'", "train.epochs should be a valid integer"),
        ("seed=0 set='seed=2'", "gives seed twice"),
    ],
)
def test_a_wrong_run_config_is_named(text, message):
    with pytest.raises(InputError, match=message):
        requested(text)


def test_supernodes_are_the_sites_only_where_nothing_else_gives_them(tmp_path):
    def sites(supernodes, settings, out=tmp_path / "new"):
        return run_config.with_sites(feal.Experiment.load(None, settings), out, supernodes).data.sites

    named = {"data.source": made_up.table(tmp_path)}
    unnamed = named | {"data.site": "none"}
    assert [sites(count, {}) for count in (1, 2, 3)] == [None, None, 3]
    assert sites(5, {"data.sites": 3}) == 3
    assert sites(5, named) is None
    assert sites(5, unnamed) == 5
    for begun in None, 3:
        settings = {"data.site": "none", "data.sites": begun, "query.cycles": 1}
        stored = made_up.run(named["data.source"], tmp_path / str(begun), settings)
        assert sites(2, unnamed, stored.path) == sites(5, unnamed, stored.path) == begun


def test_make_says_when_python_is_too_old(shell):
    (shell.home / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 2)")
    shell.env["PYTHONPATH"] = str(shell.home)
    clone = shell.copy_of_checkout()
    output = shell.run("make", "demo", f"PYTHON={sys.executable}", cwd=clone, status=2)
    assert "needs Python 3.11 or newer" in output
    assert "is 3.9" in output
    assert not (clone / ".venv").exists()
