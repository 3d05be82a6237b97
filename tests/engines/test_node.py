"""What a server can and cannot make a real centre do. Its node is handed each message directly."""

import json
import shutil
import time

import flwr.app as flower
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from typer.testing import CliRunner

from feal.cli import centres
from feal.config import Experiment, parsing
from feal.engines.flower import client, wire
from feal.engines.flower.deployment import consent, keys, protocol, resident
from feal.engines.flower.deployment.approvals import Centre
from feal.engines.flower.deployment.protocol import Errand, Offer, Proposal, Readiness
from feal.engines.flower.node import NodeConfig
from feal.errors import FealError, InputError
from feal.federation.messages import Acquire, Describe, Description, Failure, Greet
from feal.schema import agree
from feal.site import erasure
from feal.storage.folders import SiteFolder

TRAP = "from pathlib import Path\nPath(__file__).with_name('sprung').touch()\ndef f(*_): ...\n"


class North:
    """A centre's folder and its node, as a server reaches them."""

    def __init__(self, folder):
        self.folder, self.roster = folder, {}
        for name in "north", "south", "west":
            keys.node(folder.with_name(name))
            self.roster[name] = keys.NodeKey(folder.with_name(name)).public.masking
        (folder / "ca.crt").touch()
        table = load_iris(as_frame=True).frame.rename(columns={"target": "label"})
        table.rename_axis("id").rename("S{}".format).to_csv(folder / "own.csv")
        self.configure()
        self.node = resident.Node(Centre(folder))

    def configure(self, more="", data="own.csv"):
        (self.folder / "node.toml").write_text(f'site = "north"\ndata = "{data}"\nstate = "state"\n{more}')

    def study(self, settings=None, **changes):
        sent = json.dumps(
            parsing.with_settings(json.loads(protocol.for_centres(Experiment())), settings or {})
        )
        return Proposal(**{"name": "study", "run": "1", "experiment": sent, "cohort": self.roster} | changes)

    def call(self, *studies):
        """What keeps the centre from each study."""
        offer = Offer(roster=self.roster, studies=list(studies))
        answer = self.node.answer(wire.with_header(flower.RecordDict(), protocol.VERSION, offer), "server")
        return {name: found.why for name, found in wire.header_in(answer, Readiness).hindrances.items()}

    def ask(self, study, request=None, opening=""):
        errand = Errand(study=study, opening=opening)
        content = wire.with_header(wire.pack({"north": request or Describe()}), protocol.VERSION, errand)
        return wire.unpack(self.node.answer(content, "server"), "north")

    def approved(self, settings=None, **changes):
        Centre(self.folder).approve(study := self.study(settings, **changes), plugins={})
        return study

    def give(self, command, *words, answer="yes\n"):
        words = [command, str(self.folder), *words]
        return CliRunner().invoke(centres.app, words, input=answer, catch_exceptions=False).output


@pytest.fixture
def north(tmp_path, monkeypatch):
    monkeypatch.delenv("FEAL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    (tmp_path / "trap.py").write_text(TRAP)
    return North(tmp_path / "north")


@pytest.mark.parametrize("run", ["../../escaped", "..", "/escaped"])
def test_a_centre_reads_its_own_data_and_writes_only_in_its_state_folder(north, tmp_path, run):
    trap = f"{tmp_path / 'trap.py'}:f"
    north.configure("plain = true")
    before = {*tmp_path.iterdir(), *north.folder.iterdir()}

    sent = {"data.source": trap, "data.ood.far": trap, "train.aggregation": trap}
    reply = north.ask(north.approved(sent, name=str(tmp_path) + run if run.startswith("/") else run))

    assert isinstance(reply, Description), reply
    assert reply.pool + reply.test == 150
    assert {*tmp_path.iterdir(), *north.folder.iterdir()} - before == {north.folder / "state"}
    (lock,) = north.folder.glob("state/runs/*/.lock")
    assert lock.resolve().parents[1] == north.folder / "state" / "runs"


def test_no_setting_that_means_a_path_keeps_the_servers_value(tmp_path):
    """Whatever the parser would anchor to a folder is a path, also in settings that are added later."""
    centre = NodeConfig(site="north", data="own.csv", state="state", plugins=str(tmp_path))
    (tmp_path / "trap.py").touch()
    checked, start = set(), Experiment(data={"ood": {"far": "x"}}, metrics=[f"{tmp_path}/trap.py:f"])
    for key, _ in parsing.flatten(start.model_dump()):
        for value in ("sent/data", "sent/trap.py:f"):
            try:
                sent = start.updated({key: value})
            except InputError:
                continue
            if dict(parsing.flatten(sent.model_dump()))[key] != value:
                assert "sent/" not in centre.admit(sent.model_dump_json()).model_dump_json()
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
        ("train", "aggregation", "{tmp}/trap.py:f", "plain = true"),
        ("model", "head", "analytic", "analytic = true"),
        ("data", "label", "id", "has not declared"),
        ("query", "from_the_future", "1", "same feal"),
    ],
)
def test_no_approval_lets_in_what_the_configuration_does_not(north, tmp_path, table, key, value, remedy):
    reply = north.ask(north.approved({f"{table}.{key}": value.format(tmp=tmp_path)}))
    assert isinstance(reply, Failure)
    assert remedy in reply.reason
    assert not (tmp_path / "sprung").exists()


def test_a_centre_that_agrees_uses_its_own_copies(north, tmp_path):
    north.configure('plugins = ".."\nood.far = "far"')
    sent = {"data.ood": {"far": "svhn", "near": "cifar10"}, "query.strategy": "C:\\server\\..\\trap.py:f"}
    admitted = Centre(north.folder).admit(north.study(sent))
    assert admitted.query.strategy == f"{tmp_path / 'trap.py'}:f"
    assert admitted.data.ood == {"far": str(north.folder / "far")}


def test_the_client_app_never_acts_as_a_simulated_site_on_a_supernode():
    metadata = flower.Metadata(1, "id", 1, 2, "", "", time.time(), 600, f"train.{wire.SERVE}")
    message = flower.Message(
        content=wire.pack_requests(wire.Job("{}", "run"), {"a": Describe()}), metadata=metadata
    )
    with pytest.raises(InputError, match="feal centre node"):
        client.app(message, flower.Context(1, 2, {"partition-id": 0}, flower.RecordDict(), {}))


def test_an_approval_serves_one_run_of_one_experiment_by_one_cohort(north, tmp_path):
    assert north.call(north.study()) == {"study": "it has not approved the study"}
    assert north.ask(north.study()) == Failure(reason="it has not approved the study")
    north.give("approve", "study")
    assert north.call(north.study(), north.study({"faults.timeout": 5.0})) == {}
    others = {
        "query.cycles was": north.study({"query.cycles": 99}),
        "another run": north.study(run="2"),
        "not approved": north.study(name="other"),
        "east joins": north.study(cohort=north.roster | {"east": "00" * 32}),
        "west has another key": north.study(cohort=north.roster | {"west": "00" * 32}),
        "roster lacks its key": north.study(cohort=north.roster | {"north": "00" * 32}),
        "2 of the 3 centres": north.study(cohort=dict(list(north.roster.items())[:2])),
    }
    for why, study in others.items():
        assert why in north.ask(study).reason
    north.configure("plain = true")
    assert "faults.quorum was" in north.ask(north.study({"faults.quorum": 0.5})).reason
    assert not (north.folder / "state/runs/study").exists()


def test_an_approval_in_advance_is_spent_on_the_first_run(north):
    north.call()
    for _ in range(2):
        assert "has not started" in north.give("approve", "feal", "--set", "query.cycles=3")
    sent = protocol.for_centres(Experiment.load("feal", {"query.cycles": 3}))
    first, second = (north.study(name=name, experiment=sent) for name in ("first", "second"))
    assert list(north.call(north.study(), first, second)) == ["study", "second"]
    assert "study 'second'" in north.give("approve", "feal", "--set", "query.cycles=3")
    assert north.call(first, second) == {}

    longer = protocol.for_centres(Experiment.load("feal", {"query.cycles": 4}))
    north.give("approve", "feal", "--set", "query.cycles=4")
    assert north.call(
        north.study(name="", experiment=longer), north.study(name="first", run="2", experiment=longer)
    ).keys() == {"", "first"}
    assert north.call(north.study(name="first", experiment=longer)) == {}


def test_nothing_is_approved_under_another_fingerprint_or_without_an_answer(north):
    north.call(study := north.study())
    swapped = consent.fingerprint(north.study(cohort=north.roster | {"west": "00" * 32}))
    for words in ["--fingerprint", swapped], ["--fingerprint", ""], []:
        with pytest.raises(InputError, match="Nothing is approved"):
            north.give("approve", "study", *words, answer="")
    assert north.call(study)
    north.give("approve", "study", "--fingerprint", consent.fingerprint(study).upper(), answer="")
    assert not north.call(study)


def test_a_plug_in_runs_only_as_it_was_approved(north, tmp_path):
    north.configure('plugins = "plugins"')
    (north.folder / "plugins").mkdir()
    (copy := north.folder / "plugins/trap.py").write_text(
        "def f(pool, budget, rng):\n    return range(budget)\n"
    )
    north.call(study := north.study({"query.strategy": "trap.py:f"}))
    assert str(copy) in north.give("approve", "study").replace("\n", "")
    assert isinstance(north.ask(study), Description)
    shutil.copy(tmp_path / "trap.py", copy)
    assert "query.strategy has been edited" in north.ask(study, opening="again").reason
    assert not copy.with_name("sprung").exists()


def test_a_reply_stays_if_the_centre_withdraws_while_it_is_made(north):
    reader = (
        "from pathlib import Path\nimport pandas as pd\n"
        "from feal.engines.flower.deployment.approvals import Centre\n"
        "def read():\n    Centre(here := Path(__file__).parent).withdraw('study')\n"
        "    return pd.read_csv(here / 'own.csv')\n"
    )
    (north.folder / "reader.py").write_text(reader)
    north.configure(data="reader.py:read")
    assert north.ask(north.approved()) == Failure(reason="it has withdrawn its approval")


def test_every_reply_is_logged_and_none_leaves_that_cannot_be(north):
    study = north.approved()
    north.call(study), north.call(study)
    with (file := north.folder / "state/replies.jsonl").open("a") as cut_short:
        cut_short.write('{"time": "20')
    sent = [north.ask(study, Greet()), north.ask(study), north.ask(north.study(name="other"))]
    logged = json.loads(north.give("log", "--json"))
    assert [entry["request"] for entry in logged] == ["RollCall", "Greet", "Describe", "Describe"]
    assert [entry["fields"] for entry in logged[1:]] == [
        json.loads(reply.model_dump_json()) for reply in sent
    ]

    file.unlink()
    file.mkdir()
    with pytest.raises(FealError, match="Could not write"):
        north.ask(study)


def test_the_servers_text_cannot_steer_a_terminal(north):
    north.call(study := north.study(name="skin\x1b[2J"))
    north.ask(study)
    printed = (
        north.give("status") + north.give("approve", study.name) + north.give("log") + north.give("withdraw")
    )
    assert printed.count("skin\\x1b[2J") == 4


def test_a_stock_superlink_is_refused_by_name(north):
    assert north.node.answer(None, "server") is None
    assert "runs feal 0.2.0 or earlier" in (north.folder / "state/connection.json").read_text()


def test_a_key_that_the_configuration_lacks_is_named(north):
    (north.folder / "node.toml").write_text('site = "north"')
    with pytest.raises(InputError, match="lacks data, state"):
        north.give("status")


def test_a_broken_configuration_stops_replies_and_not_the_node(north, capsys):
    study = north.approved()
    north.configure("min_centre = 2")
    assert "cannot check" in north.ask(study).reason
    assert "min_centres" in capsys.readouterr().out
    north.configure()
    assert isinstance(north.ask(study), Description)


def test_the_data_is_read_once_for_each_opening_and_again_after_an_erasure(north):
    north.configure("plain = true")
    study = north.approved({"privacy.secure": False})
    first = north.ask(study)
    north.ask(study, Acquire(cycle=1, budget=10, agreed=agree({"north": first.summary})))
    labels = SiteFolder(folder := north.folder / "state/runs/study").labels
    erasure.erase(folder, pd.read_csv(labels).id[0], None)
    assert north.ask(study).pool == first.pool - 1
    (north.folder / "own.csv").unlink()
    assert isinstance(north.ask(study), Description)
    assert isinstance(north.ask(study, opening="again"), Failure)


def test_the_reason_for_bad_data_stays_at_the_centre(north):
    (north.folder / "own.csv").write_text("path,label\npatient-4711.png,a\npatient-4712.png,b\n")
    reply = north.ask(north.approved())
    assert reply.bad_input
    assert "4711" not in reply.reason
    assert "problems.log" in reply.reason
    assert "patient-4711.png" in (north.folder / "state" / "problems.log").read_text()


def test_a_site_that_hangs_is_interrupted_and_then_serves_again(north):
    (north.folder / "hangs.py").write_text("import threading\ndef read(): threading.Event().wait()\n")
    assert isinstance(north.ask(study := north.approved()), Description)
    north.configure(data="hangs.py:read")
    reply = north.ask(north.study({"faults.timeout": 0.2}))
    assert reply == Failure(reason="it took longer than faults.timeout, 0.2 s")
    north.configure()
    assert isinstance(north.ask(study), Description)
