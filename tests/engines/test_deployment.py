"""A real server and three real centres on loopback, set up and run by the commands of the manual."""

import json
import re
import shutil
import signal
import ssl
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import ExitStack, chdir
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from flwr.app import Message, Metadata, RecordDict
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supernode import node_auth_http_interceptor
from flwr.supernode.fleet_http_client import FleetHttpClient
from manual import DOCS, blocks, commands
from PIL import Image
from typer.testing import CliRunner

import feal
from feal.cli.commands import app
from feal.engines.flower import processes
from feal.engines.flower.deployment import fleet, keys, protocol, rehearsal, resident
from feal.engines.flower.deployment.approvals import Centre
from feal.storage.folders import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deployment")]

PAGE = DOCS / "real-centres.md"
CENTRES = rehearsal.CENTRES
SMALL = "[model]\nbackbone = 'timm:test_resnet'\npretrained = false\n"
QUICK = "calibration.enabled = false\nquery = { cycles = 1, budget = 15 }\n"


def give(*words, answer=None, status=0):
    """What a `feal centre` command prints."""
    result = CliRunner().invoke(app, ["centre", *map(str, words)], input=answer)
    refusal = result.exception if isinstance(result.exception, feal.FealError) else None
    assert (refusal.exit_status if refusal else result.exit_code) == status, (result.output, result.exception)
    return result.output + str(refusal or "")


def in_manual(start):
    (words,) = (words for words in commands(PAGE) if " ".join(words).startswith(start))
    return words


class Deployment:
    """Its folder is the working folder of every party."""

    def __init__(self, folder, endings):
        self.folder, self.port, self.endings, self.programs = folder, processes.free_port(), endings, {}

    def command(self, start, site="north"):
        """The manual's command that starts so, as this centre would give it on this machine."""
        here = {"study.example.org": "localhost", "0.0.0.0": "127.0.0.1", "8000": self.port, "north": site}
        pattern = "|".join(map(re.escape, here))
        return [re.sub(pattern, lambda found: str(here[found[0]]), word) for word in in_manual(start)]

    def give(self, start, site="north", **how):
        return give(*self.command(f"feal centre {start}", site)[2:], **how)

    def start(self, party):
        words = self.command(f"feal centre {'superlink' if party == 'server' else 'node'}", party)
        env = {name: value for name, value in processes.environment().items() if name != "FEAL_CACHE"}
        program = processes.Program(
            [sys.executable, "-P", "-m", *words], env, self.folder / f"{party}.log", True
        )
        self.programs[party] = self.endings.enter_context(program)

    def process(self, party):
        return psutil.Process(self.programs[party]._supervisor.pid).children()[0]

    def kill(self, party):
        self.process(party).kill()
        self.programs[party].wait()

    def until(self, condition):
        deadline = time.monotonic() + 240
        while not (found := condition()):
            assert time.monotonic() < deadline, [program.last_words() for program in self.programs.values()]
            time.sleep(0.1)
        return found

    def status(self):
        return json.loads(give("status", "server", "--json"))

    def study(self, name):
        return self.status()["studies"].get(name, {"state": None, "awaited": {}})

    def awaited(self, name):
        return {site: found["why"] for site, found in self.study(name)["awaited"].items()}

    def finish(self, name):
        self.until(lambda: self.study(name)["state"] in ("finished", "failed"))
        assert self.study(name)["state"] == "finished", self.study(name)

    def configure(self, data="specimens.csv", more=""):
        for site in CENTRES:
            Path(site, "new.toml").write_text(f'site = "{site}"\ndata = "{data}"\nstate = "state"\n{more}')
            Path(site, "new.toml").replace(Path(site, "node.toml"))

    def order(self, name, experiment, *options):
        Path(f"{name}.toml").write_text(experiment)
        give("run", "server", f"{name}.toml", "--out", name, "--detach", *options)

    def approve(self, name, sites=CENTRES):
        """Return what the last centre was shown."""
        for site in sites:
            self.until(lambda site=site: not proposed(site).get(name, {"approved": True})["approved"])
            shown = give("approve", site, name, "--fingerprint", proposed(sites[0])[name]["fingerprint"])
        return shown

    def client(self, key):
        trust = ssl.create_default_context(cafile="server/ca.crt")
        signer = node_auth_http_interceptor.NodeAuthHttpInterceptor(key, key.public_key())
        return FleetHttpClient(f"https://localhost:{self.port}", interceptors=[signer], verify=trust)


def proposed(site):
    return json.loads(give("status", site, "--json"))["studies"]


def replies(site, study):
    return [entry for entry in json.loads(give("log", site, "--json")) if entry["study"] == study]


def answer_queue(site, study, cycle, label_of):
    queue = pd.read_csv(file := Path(f"{site}/state/runs/{study}/queue/cycle-{cycle}.csv"))
    queue.assign(label=queue.id.map(label_of)).to_csv(file, index=False)


def assert_same_as_simulated(experiment, out, states, folder):
    pooled = pd.concat(table.assign(site=name) for name, table in rehearsal.specimens().items())
    pooled.to_csv(folder / "pooled.csv", index=False)
    secure = {"data.source": folder / "pooled.csv", "privacy.secure": True}
    feal.run(feal.Experiment.load(experiment, secure), out=(simulated := folder / "simulated"))
    assert (out / "metrics.csv").read_text() == (simulated / "metrics.csv").read_text()
    weights, expected = RunFolder(out).model()[1], RunFolder(simulated).model()[1]
    assert all(np.array_equal(weights[name], array) for name, array in expected.items())
    for site in CENTRES:
        labels = (states / site / "state/runs" / out.name / "labels.csv").read_text()
        assert labels == (simulated / "sites" / site / "labels.csv").read_text()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The manual's section "Set up"."""
    folder = tmp_path_factory.mktemp("deployment")
    with chdir(folder), ExitStack() as endings:
        deployment = Deployment(folder, endings)
        deployment.give("keys server")
        deployment.start("server")
        for site, table in rehearsal.specimens().items():
            deployment.give("keys node", site)
            shutil.copy("server/ca.crt", site)
            Path(site, "node.toml").write_text(blocks(PAGE, "toml")[0].replace("north", site))
            table.to_csv(f"{site}/specimens.csv", index=False)
            deployment.give("register", site)
            deployment.start(site)
        deployment.until(lambda: all(len(Centre(Path(site)).offer().roster) == 3 for site in CENTRES))
        yield deployment


@pytest.fixture
def deployment(running, monkeypatch):
    monkeypatch.chdir(running.folder)
    monkeypatch.delenv("FEAL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(running.folder / "cache"))
    running.configure()
    return running


@pytest.fixture
def visitor(deployment, tmp_path):
    """The folder of a fourth centre, whose node is the test itself."""
    give("keys", "node", tmp_path)
    shutil.copy("server/ca.crt", tmp_path)
    (tmp_path / "node.toml").write_text('site = "east"\ndata = "none"\nstate = "state"\n')
    yield tmp_path
    if "east" in deployment.status()["centres"]:
        give("unregister", "server", "--site", "east")


def outline(text):
    return " ".join(text.split())


def test_the_manual_leads_from_an_experiment_to_its_result(deployment):
    description, experiment = blocks(PAGE, "toml")
    Path("skin.toml").write_text(f"{experiment}cycles = 1\n{SMALL}[train]\nrounds = 2\n")
    rng, classes = np.random.default_rng(0), ["melanoma", "naevus"]
    for site in CENTRES:
        Path(site, "node.toml").write_text(description.replace("north", site))
        Path(site, "data").mkdir()
        for number in range(60):
            pixels = rng.integers(0, 100, (16, 16, 3)) + np.array([150 * (number % 2), 0, 0])
            Image.fromarray(pixels.astype(np.uint8)).save(f"{site}/data/lesion-{number % 2}-{number}.png")

    deployment.until(lambda: all(list(Centre(Path(s)).offer().roster) == list(CENTRES) for s in CENTRES))
    assert "Nothing is approved" in deployment.give("approve", answer="no\n", status=2)
    shown = [outline(deployment.give("approve", site, answer="yes\n")) for site in CENTRES]
    assert len({re.search(r"keys is ([0-9a-f ]+) Compare", text)[1] for text in shown}) == 1
    assert "Masked" in shown[0]
    assert "'melanoma', 'naevus'" in shown[0]
    assert not replies("north", "skin")

    printed = deployment.give("run", status=3)
    assert Path(deployment.command("feal annotate")[2], "queue").is_dir()
    for site in CENTRES:
        if site == "west":
            deployment.until(lambda: list(deployment.awaited("skin")) == ["west"])
            printed += deployment.give("status")
        answer_queue(site, "skin", 1, lambda name: classes[int(name.split("-")[1])])
    for line in "".join(blocks(PAGE, "text")).splitlines():
        assert re.search(r"\S*".join(map(re.escape, outline(line).split("…"))), outline(printed)), line

    deployment.finish("skin")
    assert "skin: finished" in give("status", "studies/skin")
    assert Path("studies/skin/report.html").exists()
    assert RunFolder(Path("studies/skin")).cycle(1).labels == 3 * 50
    assert not any(b"lesion-" in file.read_bytes() for file in Path("studies").rglob("*") if file.is_file())

    sent = replies("north", "skin")
    assert all(entry["masked"] for entry in sent if entry["arrays"])
    assert {"Describe", "Acquire", "TrainForSum", "EvaluateCoarsely"} <= {entry["request"] for entry in sent}
    assert deployment.give("log").count(" skin ") == len(sent)
    private = [Path("server"), *Path("server").glob("*.key"), Path("north"), Path("north/node.key")]
    for path in *private, Path("north/state"), *Path("north/state").rglob("*"):
        assert not path.stat().st_mode & 0o077 or path.is_relative_to("north/state/cache"), path
    assert "Withdrawn from skin" in deployment.give("withdraw")
    deployment.give("stop")


def test_a_centre_killed_in_mid_round_loses_nothing_and_no_sum_is_made_without_it(deployment, tmp_path):
    def rounds(site):
        return [entry for entry in replies(site, "killed") if entry["request"] == "TrainForSum"]

    deployment.order("killed", "train = { rounds = 20, epochs = 2 }\nquery = { cycles = 2, budget = 15 }\n")
    deployment.approve("killed")
    deployment.until(lambda: rounds("south"))
    deployment.process("south").send_signal(signal.SIGSTOP)
    deployment.until(lambda: time.sleep(1) or list(deployment.awaited("killed")) == ["south"])
    deployment.kill("south")
    before = {site: replies(site, "killed") for site in ("north", "west")}
    cycles = len(RunFolder(Path("killed")).cycles())

    # The manual's backup and restore, onto a disk that has lost the folder.
    subprocess.run(deployment.command("tar -c", "south"), check=True)
    shutil.rmtree("south")
    subprocess.run(deployment.command("tar -x", "south"), check=True)
    deployment.until(lambda: deployment.awaited("killed") == {"south": "it is not connected"})
    assert {site: replies(site, "killed") for site in before} == before
    assert len(RunFolder(Path("killed")).cycles()) == cycles < 2

    deployment.start("south")
    deployment.finish("killed")
    assert_same_as_simulated("killed.toml", Path("killed"), Path(), tmp_path)
    nonces = [entry["fields"]["nonce"] for entry in replies("north", "killed") if entry["reply"] == "Greeted"]
    assert len(set(nonces)) == len(nonces) > 1
    assert all(entry["masked"] for entry in rounds("north"))


def test_a_study_of_0_2_0_resumes_and_goes_on_after_the_server_is_killed_and_renewed(deployment):
    """Release 0.2.0 wrote the folders in `format_2`. Its study is waiting for the labels of cycle 2."""
    shutil.copytree(Path(__file__).with_name("format_2"), Path(), dirs_exist_ok=True)
    first = {site: pd.read_csv(f"{site}/state/runs/old/labels.csv").dropna() for site in CENTRES}
    deployment.configure("table.csv")
    give("run", "server", "old.toml", "--out", "old", "--detach")
    deployment.approve("old")
    deployment.until(lambda: deployment.awaited("old") == dict.fromkeys(CENTRES, "10 to label"))

    deployment.kill("server")
    assert "The server is not running" in give("status", "old")
    authority, certificate = (Path(f"server/{name}.crt").read_bytes() for name in ("ca", "server"))
    deployment.give("keys renew")
    assert Path("server/ca.crt").read_bytes() == authority
    assert Path("server/server.crt").read_bytes() != certificate
    for site in CENTRES:
        answer_queue(site, "old", 2, lambda name: ["low", "high"][int(name[1:]) % 2])
    answer_queue("west", "old", 2, lambda name: "middling")
    deployment.start("server")
    deployment.until(lambda: "10 refused" in deployment.awaited("old").get("west", ""))
    answer_queue("west", "old", 2, lambda name: ["low", "high"][int(name[1:]) % 2])

    deployment.finish("old")
    assert [cycle.labels for cycle in RunFolder(Path("old")).cycles()] == [30, 60]
    for site, labels in first.items():
        now = pd.read_csv(f"{site}/state/runs/old/labels.csv")
        assert now.head(10)[["id", "label"]].equals(labels[["id", "label"]])
    assert feal.load("old").predict(pd.DataFrame({"a": [-1, 4], "b": [0, 0]})).prediction.tolist() == [
        "low",
        "high",
    ]

    uncorrected = pd.read_csv("west/state/runs/old/labels.csv").label
    answer_queue("west", "old", 2, lambda name: ["high", "low"][int(name[1:]) % 2])
    give("run", "server", "old.toml", "--out", "old", "--detach")
    deployment.until(lambda: len(RunFolder(Path("old")).cycles()) == 3)
    deployment.finish("old")
    assert [cycle.labels for cycle in RunFolder(Path("old")).cycles()] == [30, 60, 60]
    assert not pd.read_csv("west/state/runs/old/labels.csv").label.equals(uncorrected)


def test_a_quorum_needs_every_centres_consent_and_then_goes_on_without_one_that_withdraws(deployment):
    Path("most.toml").write_text(f"{QUICK}train.rounds = 1\nfaults.quorum = 0.6\n")
    refusal = give("run", "server", "most.toml", "--out", "most", status=2)
    assert refusal.count("plain = true") >= 3
    assert not replies("north", "most")

    deployment.configure(more="plain = true\n")
    assert "NOT MASKED" in deployment.approve("most")
    deployment.finish("most")
    sent = len(replies("west", "most"))
    give("withdraw", "west")
    give("run", "server", "most.toml", "--out", "most", "--set", "query.cycles=2", "--detach")
    assert "query.cycles was 1 and is now 2" in outline(deployment.approve("most", CENTRES[:2]))
    deployment.finish("most")
    first, second = RunFolder(Path("most")).cycles()
    assert (first.present, second.present) == (list(CENTRES), ["north", "south"])
    assert {entry["reply"] for entry in replies("west", "most")[sent:]} <= {"Failure"}


def test_a_study_goes_on_after_an_erasure_and_without_a_centre_once_the_others_approve_that(deployment):
    deployment.configure(more="min_centres = 2\n")
    deployment.order("fewer", f"{QUICK}train.rounds = 1\n")
    deployment.approve("fewer")
    deployment.finish("fewer")
    sent, labels = replies("west", "fewer"), Path("north/state/runs/fewer/labels.csv")
    erased = pd.read_csv(labels).id[0]
    assert not CliRunner().invoke(app, ["erase", str(labels.parent), erased]).exit_code
    give(
        "run",
        "server",
        "fewer.toml",
        "--out",
        "fewer",
        "--set",
        "query.cycles=2",
        "--sites",
        "north, south",
        "--detach",
    )
    deployment.until(lambda: "west leaves" in deployment.awaited("fewer").get("north", ""))
    assert "a centre that joins or leaves" in outline(deployment.approve("fewer", CENTRES[:2]))
    deployment.finish("fewer")
    assert RunFolder(Path("fewer")).cycle(2).present == ["north", "south"]
    assert replies("west", "fewer") == sent
    assert len(now := pd.read_csv(labels)) == 29
    assert erased not in set(now.id)


def test_the_server_has_one_port_which_refuses_every_path_but_the_fleets(deployment):
    sockets = deployment.process("server").net_connections()
    assert [found.laddr.port for found in sockets if found.status == psutil.CONN_LISTEN] == [deployment.port]
    assert not [found for found in deployment.process("north").net_connections() if not found.raddr]

    flowers = {path for _, path in PROTOBUF_REQUEST_TYPES}
    assert {"/v1/control/start-run", "/v1/fleet/get-fab", "/v1/fleet/register-node"} < flowers
    others = {"/", "/docs", "/health", "/v1/fleet/pull-messages/", "/v1/fleet/%2e%2e/control/start-run"}
    registered = b64encode(public_key_to_bytes(keys.NodeKey(Path("north")).public.signing)).decode()
    trust = ssl.create_default_context(cafile="server/ca.crt")
    with httpx.Client(base_url=f"https://localhost:{deployment.port}", verify=trust, trust_env=False) as web:
        headers = {"content-type": "application/protobuf", FLEET_HTTP_PUBLIC_KEY_HEADER: registered}
        answers = {path: web.post(path, headers=headers).status_code for path in flowers | others}
        # A registered key that comes without its signature gets as far as Flower's check.
        assert answers == {path: 401 if path in fleet.PATHS else 404 for path in answers}
        assert {web.post(path).status_code for path in fleet.PATHS} == {403}
        assert {web.get(path, headers=headers).status_code for path in fleet.PATHS} == {404}


def test_only_a_registered_key_connects_and_it_can_send_nothing_to_other_centres(deployment, visitor):
    key = keys.NodeKey(visitor).signing
    line = fleet.Line(f"localhost:{deployment.port}", visitor / "ca.crt", key)
    with pytest.raises(fleet.Disconnected, match="has not registered"):
        line.serve(pytest.fail, pytest.fail)

    give("register", "server", visitor / "node.pub", "--site", "east")
    deployment.until(lambda: "east" in Centre(Path("north")).offer().roster)
    with deployment.client(key) as client:
        request = fleet_pb2.ActivateNodeRequest(
            public_key=public_key_to_bytes(key.public_key()), heartbeat_interval=10
        )
        node = Node(node_id=client.ActivateNode(request).node_id)
        as_server = Message(
            content=RecordDict(), metadata=Metadata(1, "a", 1, 2, "", "", time.time(), 60, "query")
        )
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            client.PushMessages(
                fleet_pb2.PushMessagesRequest(node=node, messages_list=[message_to_proto(as_server)])
            )
        client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node.node_id))

    give("unregister", "server", "--site", "east")
    deployment.until(lambda: "east" not in Centre(Path("north")).offer().roster)
    with pytest.raises(fleet.Disconnected, match="has not registered"):
        line.serve(pytest.fail, pytest.fail)


def test_a_node_says_what_is_wrong_with_the_servers_certificate(deployment, visitor):
    give("keys", "server", visitor / "other", "localhost")
    line = fleet.Line(f"localhost:{deployment.port}", visitor / "other/ca.crt", keys.NodeKey(visitor).signing)
    with pytest.raises(fleet.Disconnected, match="signed by this centre's ca"):
        line.serve(pytest.fail, pytest.fail)


def test_both_sides_name_the_versions_when_they_differ(deployment, visitor, monkeypatch):
    give("register", "server", visitor / "node.pub", "--site", "east")
    deployment.order("versions", QUICK)
    deployment.until(lambda: "east" in deployment.awaited("versions"))
    both = f"the server runs feal {protocol.VERSION} and the centre runs feal 9.9"
    monkeypatch.setattr(protocol, "VERSION", "9.9")
    node = resident.Node(Centre(visitor))

    def until_told():
        if both in deployment.awaited("versions")["east"]:
            raise StopIteration

    with pytest.raises(StopIteration):
        fleet.Line(f"localhost:{deployment.port}", visitor / "ca.crt", node.centre.key.signing).serve(
            lambda content: node.answer(content, "localhost"), until_told
        )
    assert both in (visitor / "state/connection.json").read_text()
    assert not node.centre.offer().studies
    give("stop", "server", "versions")
    deployment.until(lambda: deployment.study("versions")["state"] == "stopped")


def test_the_rehearsal_gives_the_result_of_the_secure_simulation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as centres:
        centres.delenv("FEAL_CACHE")
        assert "Cycle 2 of 2: 90 labels" in give(*in_manual("feal centre rehearse")[2:])
    folder = tmp_path / "runs/rehearsal"
    assert_same_as_simulated(folder / "server/experiment.toml", folder / "server/run", folder, tmp_path)
    assert not json.loads(give("status", folder / "server", "--json"))["running"]
