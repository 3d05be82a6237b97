"""What a server can and cannot make a real centre do. The ClientApp is called as a SuperNode calls it."""

import json
import time

import flwr.app as flower
import pytest
from sklearn.datasets import load_iris

from feal.config import Experiment, parsing
from feal.engines.flower import client, wire
from feal.engines.flower.node import NodeConfig
from feal.errors import InputError
from feal.federation.messages import Describe, Description, Failure

TRAP = "from pathlib import Path\nPath(__file__).with_name('sprung').touch()\ndef f(*_): ...\n"


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.delenv("FEAL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    load_iris(as_frame=True).frame.rename(columns={"target": "label"}).to_csv(
        tmp_path / "own.csv", index=False
    )
    (tmp_path / "trap.py").write_text(TRAP)
    return {"site": "north", "data": str(tmp_path / "own.csv"), "state": str(tmp_path / "state")}


def ask(node, experiment=None, run="study", site="north"):
    job = wire.Job(json.dumps(experiment or {}), run)
    metadata = flower.Metadata(1, "id", 1, 2, "", "", time.time(), 600, f"train.{wire.SERVE}")
    message = flower.Message(content=wire.pack_requests(job, {site: Describe()}), metadata=metadata)
    reply = client.app(message, flower.Context(1, 2, node, flower.RecordDict(), {}))
    return wire.unpack(reply.content, site)


@pytest.mark.parametrize("run", ["../../escaped", "..", "", "/escaped"])
def test_a_centre_reads_its_own_data_and_writes_only_in_its_state_folder(node, tmp_path, run):
    trap = f"{tmp_path / 'trap.py'}:f"
    sent = {"data": {"source": trap, "ood": {"far": trap}}, "train": {"aggregation": trap}}
    before = set(tmp_path.iterdir())

    reply = ask(node, sent, run=str(tmp_path) + run if run.startswith("/") else run)

    assert isinstance(reply, Description), reply
    assert reply.pool + reply.test == 150
    assert set(tmp_path.iterdir()) - before == {tmp_path / "state"}
    (lock,) = (tmp_path / "state").glob("runs/*/.lock")
    assert lock.resolve().parents[1] == tmp_path / "state" / "runs"


def test_no_setting_that_means_a_path_keeps_the_servers_value(node, tmp_path):
    """Whatever the parser would anchor to a folder is a path, also in settings that are added later."""
    centre = NodeConfig.of(node | {"plugins": str(tmp_path)})
    checked, start = set(), Experiment(data={"ood": {"far": "x"}}, metrics=[f"{tmp_path}/trap.py:f"])
    for key, _ in parsing.flatten(start.model_dump()):
        for value in ("sent/data", "sent/trap.py:f"):
            try:
                sent = start.updated({key: value})
            except InputError:
                continue
            if dict(parsing.flatten(sent.model_dump()))[key] != value:
                assert "sent/" not in centre.admit("north", sent.model_dump_json()).model_dump_json()
                checked.add(key)
    assert checked >= {"data.source", "data.ood.far", "model.backbone", "query.strategy", "train.aggregation"}
    assert checked >= {"model.head", "train.loss", "metrics.0"}


@pytest.mark.parametrize(
    ("table", "key", "value", "remedy"),
    [
        ("query", "strategy", "{tmp}/trap.py:f", "plugins"),
        ("model", "backbone", "{tmp}/trap.py:f", "plugins"),
        ("model", "head", "{tmp}/trap.py:f", "plugins"),
        ("train", "loss", "{tmp}/trap.py:f", "plugins"),
        ("train", "loss", "memory:0123456789abcdef/f", "plug-in file"),
        ("model", "backbone", "timm:local-dir:{tmp}", "plain name"),
        ("model", "backbone", "timm:hf-hub:someone/model", "plain name"),
        ("model", "head", "analytic", "analytic = true"),
        ("query", "from_the_future", "1", "same feal"),
    ],
)
def test_a_centre_refuses_what_it_has_not_agreed_to(node, tmp_path, table, key, value, remedy):
    reply = ask(node, {table: {key: value.format(tmp=tmp_path)}})
    assert isinstance(reply, Failure)
    assert reply.bad_input
    assert remedy in reply.reason
    assert not (tmp_path / "sprung").exists()


def test_a_centre_that_agrees_uses_its_own_copies(node, tmp_path):
    centre = NodeConfig.of(
        node | {"plugins": str(tmp_path), "analytic": True, "ood.far": str(tmp_path / "far")}
    )
    sent = {
        "data": {"ood": {"far": "svhn", "near": "cifar10"}},
        "model": {"head": "analytic"},
        "query": {"strategy": "C:\\server\\..\\trap.py:f"},
    }
    admitted = centre.admit("north", json.dumps(sent))
    assert admitted.query.strategy == f"{tmp_path / 'trap.py'}:f"
    assert admitted.data.ood == {"far": str(tmp_path / "far")}
    assert admitted.model.head == "analytic"


def test_a_node_without_a_centres_settings_never_acts_as_a_simulated_one():
    with pytest.raises(InputError, match="site: Field required"):
        ask({"partition-id": 0, "num-partitions": 2})


def test_a_node_serves_only_its_own_site(node):
    assert "not 'south'" in ask(node, site="south").reason


def test_the_reason_for_bad_data_stays_at_the_centre(node, tmp_path):
    (tmp_path / "own.csv").write_text("path,label\npatient-4711.png,a\npatient-4712.png,b\n")
    reply = ask(node)
    assert reply.bad_input
    assert "4711" not in reply.reason
    assert "problems.log" in reply.reason
    assert "patient-4711.png" in (tmp_path / "state" / "problems.log").read_text()


def test_a_site_that_hangs_is_interrupted_and_then_serves_again(node, tmp_path):
    (tmp_path / "hangs.py").write_text("import threading\ndef read(): threading.Event().wait()\n")
    assert isinstance(ask(node), Description)
    reply = ask(node | {"data": f"{tmp_path / 'hangs.py'}:read"}, {"faults": {"timeout": 0.2}})
    assert reply == Failure(reason="it took longer than faults.timeout, 0.2 s")
    assert isinstance(ask(node), Description)
