import os
import signal
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from feal.engines import offline
from feal.engines.flower import processes

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

ENTRY_POINT = "[feal.strategies]\ninstalled = own:least_evidence\n"
# `ray start` adds a second node only where Ray may bind the machine's outward address.
TWO_NODES = """\
import signal, socket, sys
from ray.cluster_utils import Cluster

port, ready = map(int, sys.argv[1:])
node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
cluster = Cluster()
cluster.add_node(gcs_server_port=port, include_dashboard=False, **node)
cluster.add_node(**node)
with socket.create_server(("127.0.0.1", ready)):
    signal.pause()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address of two nodes on loopback, with one CPU each."""
    with offline.scratch() as folder:
        env = processes.environment() | offline.variables(folder)
        port, ready = processes.free_port(), processes.free_port()
        command = [sys.executable, "-c", TWO_NODES, port, ready]
        with processes.Program(command, env, tmp_path_factory.mktemp("ray") / "cluster.log") as nodes:
            nodes.await_port(ready)
            yield f"127.0.0.1:{port}", env


def assert_same_results(study, first, second):
    pd.testing.assert_frame_equal(study.metrics(first), study.metrics(second))
    assert study.labels(first) == study.labels(second) != {}


def test_a_cluster_whose_worker_is_killed_gives_the_results_of_one_process(study, cluster):
    address, env = cluster
    strategies = f"{study.plugin},feal,random"
    study.run(strategies, seeds=2, out="in-process")
    (study.folder / "hang").touch()
    words = "--strategies", strategies, "--seeds", 2, "--workers", 2, "--ray-address", address
    with study.start(*words, "--out", "out", env=env) as command:
        worker = psutil.Process(study.hanging_process(command))
        # The first trial holds one node's only CPU, so whatever finishes now ran on the other node.
        while "Trial 1 of 6" not in (line := command.stdout.readline()):
            assert line
        assert worker.is_running()
        worker.kill()
        output = command.communicate(timeout=600)[0]
    assert command.returncode == 0, output
    assert "A worker died (own.py:least_evidence, seed " in output
    assert_same_results(study, "out", "in-process")


def test_ctrl_c_leaves_no_ray_and_the_rerun_gives_up_on_a_trial_that_kills_its_workers(study):
    (info := study.folder / "own-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINT)
    env = {"PYTHONPATH": str(study.folder)}
    words = "--strategies", "installed,random", "--seeds", 2, "--workers", 2, "--out", "out"
    (study.folder / "hang").touch()
    with study.start(*words, env=env) as command:
        study.hanging_process(command)
        family = psutil.Process(command.pid).children(recursive=True)
        os.killpg(command.pid, signal.SIGINT)
        output = command.communicate(timeout=600)[0]
    assert (command.returncode, "Traceback" in output) == (130, False), output
    assert len(family) > 3
    for process in psutil.wait_procs(family, timeout=10)[1]:
        with suppress(psutil.NoSuchProcess):
            assert process.status() == psutil.STATUS_ZOMBIE, process.cmdline()

    (study.folder / "die").touch()
    words = "--strategies", "installed,margin", "--seeds", 1, *words[4:], "--set", "faults.retries=0"
    with study.start(*words, env=env) as command:
        output = command.communicate(timeout=600)[0]
    assert command.returncode == 1, output
    assert "installed, seed 0: Its worker died" in output
    assert "margin" in set(study.metrics().strategy)


DIES_LATE = """
def late(pool, budget, rng):
    with (MARKERS / "asked").open("a") as file:
        print(pool.labelled, file=file)
    if pool.labelled == 16 and not (MARKERS / "died").exists():
        (MARKERS / "died").touch()
        time.sleep(2)  # For the cycle that it has finished to reach the driver.
        os._exit(1)
    return range(budget)
"""


@pytest.mark.exhaustive
def test_a_trial_whose_worker_dies_goes_on_from_its_last_cycle(study, cluster):
    address, env = cluster
    (study.folder / "own.py").write_text((study.folder / "own.py").read_text() + DIES_LATE)
    words = "--strategies", "own.py:late", "--seeds", 1, "--workers", 1, "--ray-address", address
    with study.start(*words, "--out", "out", env=env) as command:
        output = command.communicate(timeout=600)[0]
    assert "A worker died" in output
    assert (study.folder / "asked").read_text().split() == ["8", "8", "16", "16", "16"]
    study.run(f"{study.folder / 'own.py'}:late", out="in-process")
    assert_same_results(study, "out", "in-process")
