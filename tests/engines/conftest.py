"""Installations of this checkout that borrow the test environment's libraries, and one small study."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import pytest

import feal

CHECKOUT = Path(__file__).parents[2]
EXPERIMENT = """\
device = "cpu"
data = { sites = 3 }
train = { rounds = 3, epochs = 1 }
query = { strategy = "witness.py:least_evidence", cycles = 2, budget = 10 }
"""
# A plug-in is the one place where a test's code runs inside Flower. Marker files beside it cause faults.
WITNESS = """\
import json, os, signal, sys, time
from pathlib import Path

import feal

HERE = Path(__file__).parent


def least_evidence(pool, budget, rng):
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        seen = {
            "feal": feal.__file__,
            "environment": dict(os.environ),
            "address": ray.util.get_node_ip_address(),
            "cluster_described": (Path.home() / "ray_bootstrap_config.yaml").exists(),
        }
        (HERE / f"{os.getpid()}.part").write_text(json.dumps(seen))
        (HERE / f"{os.getpid()}.part").replace(HERE / "seen.json")
        if taken("die"):
            os.kill(os.getpid(), signal.SIGKILL)
        if taken("hang"):
            time.sleep(3600)
    return (pool.alpha("global") + pool.alpha("local")).sum(1).argsort()[:budget]


def taken(marker):
    try:
        (HERE / marker).unlink()
    except FileNotFoundError:
        return False
    return True
"""


@dataclass
class Study:
    folder: Path

    def __post_init__(self):
        self.folder.mkdir()
        self.file, self.out = self.folder / "experiment.toml", self.folder / "out"
        self.file.write_text(EXPERIMENT)
        (self.folder / "witness.py").write_text(WITNESS)

    def seen(self):
        """What the strategy saw on a Ray actor."""
        return json.loads((self.folder / "seen.json").read_text())

    def assert_it_ran_offline(self):
        seen = self.seen()
        assert seen["environment"]["FLWR_TELEMETRY_ENABLED"] == "0"
        assert seen["environment"]["FLWR_DISABLE_UPDATE_CHECK"] == "1"
        assert seen["environment"]["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] == "1"
        assert seen["environment"]["RAY_USAGE_STATS_ENABLED"] == "0"
        assert seen["address"] == "127.0.0.1"
        assert seen["cluster_described"]

    def assert_same_as_in_process(self, out):
        reference = self.folder / "reference"
        feal.run(self.file, out=reference)
        sites = sorted(site.name for site in (reference / "sites").iterdir() if site.is_dir())
        assert len(sites) == 3
        for site in sites:
            expected = pd.read_csv(reference / "sites" / site / "labels.csv")
            assert len(expected) == 20
            pd.testing.assert_frame_equal(pd.read_csv(out / "sites" / site / "labels.csv"), expected)
        assert (out / "metrics.csv").read_text() == (reference / "metrics.csv").read_text()


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "a study's folder")


@dataclass
class Shell:
    """A user's shell: no environment activated, a home of its own, and nothing of Flower's or Ray's set."""

    home: Path

    def __post_init__(self):
        self.home.mkdir()
        path = [p for p in os.environ["PATH"].split(os.pathsep) if not Path(p, "flwr").exists()]
        unwanted = ("FLWR_", "RAY_", "XDG_", "MAKE", "PYTHONPATH", "VIRTUAL_ENV")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        self.env |= {"HOME": str(self.home), "PATH": os.pathsep.join(path), "STARTED_FROM": str(self.home)}
        # Ray's workers retitle themselves over their environment unless told not to.
        self.env |= {"SPT_NOENV": "1"}
        # pip reads the last of these backwards: 0 turns isolation off.
        self.env |= {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}

    def start(self, *command, cwd=None):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(list(map(str, command)), cwd=cwd or self.home, env=self.env, **streams)

    def run(self, *command, cwd=None, status=0):
        process = self.start(*command, cwd=cwd)
        output, _ = process.communicate(timeout=900)
        assert process.returncode == status, output
        return output

    def processes(self):
        """Whatever was started from this shell and is still running."""
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("STARTED_FROM") == str(self.home)]

    def copy_of_checkout(self):
        generated = shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info", "__pycache__")
        clone = Path(shutil.copytree(CHECKOUT, self.home / "clone", ignore=generated))
        shutil.copy(CHECKOUT / ".gitignore", clone)
        return clone

    def environment(self, folder):
        """The programs' folder of a new virtual environment that has every library, but not feal."""
        self.run(sys.executable, "-m", "venv", "--without-pip", folder)
        libraries = Path(sysconfig.get_path("purelib"))
        copies = folder / libraries.relative_to(sys.prefix)
        for entry in libraries.iterdir():
            if "feal" not in entry.name and entry.name != "__pycache__":
                (copies / entry.name).symlink_to(entry)
        scripts = Path(sysconfig.get_path("scripts"))
        for script in [scripts / "pip", *scripts.glob("flwr*"), *scripts.glob("flower-*")]:
            copy = folder / "bin" / script.name
            copy.write_text(f"#!{folder}/bin/python\n" + script.read_text().split("\n", 1)[1])
            copy.chmod(0o755)
        return folder / "bin"


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path / "home")
    yield shell
    while left := shell.processes():
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
