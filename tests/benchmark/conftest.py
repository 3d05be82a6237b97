"""A small study, and a plug-in that misbehaves when it finds a marker file."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from feal import benchmark
from feal.config import Experiment

EXPERIMENT = """\
device = "cpu"
data = { source = "table.csv", sites = 2 }
model = { width = 16 }
train = { rounds = 2, epochs = 1 }
query = { cycles = 3, budget = 8 }
"""
PLUGIN = """\
import os, time
from pathlib import Path

MARKERS = Path({markers!r})


def least_evidence(pool, budget, rng):
    if (MARKERS / "fail").exists():
        raise RuntimeError("out of order")
    if (MARKERS / "die").exists():
        os._exit(1)
    if (MARKERS / "edit").exists():
        Path(__file__).write_text(Path(__file__).read_text() + "# Edited.")
    try:
        (MARKERS / "hang").rename(MARKERS / f"hanging-{{os.getpid()}}")
    except FileNotFoundError:
        return pool.alpha("global").sum(1).argsort()[:budget]
    time.sleep(600)
"""


@dataclass
class Study:
    folder: Path
    notes: list = field(default_factory=list)

    @property
    def plugin(self):
        return f"{self.folder / 'own.py'}:least_evidence"

    def write_table(self, seed=0):
        labels = np.arange(160) % 3
        features = np.random.default_rng(seed).normal(size=(160, 4)) + np.eye(4)[labels] * 2
        pd.DataFrame(features, columns=list("abcd")).assign(label=labels).to_csv(
            self.folder / "table.csv", index=False
        )

    def experiment(self, settings=None):
        return Experiment.load(self.folder / "study.toml", settings)

    def run(
        self, strategies="feal,random", seeds=1, vary=(), ceiling=False, settings=None, out="out", **more
    ):
        self.notes.clear()
        plan = benchmark.Plan.parse(self.experiment(settings), strategies, seeds, list(vary), ceiling, **more)
        return benchmark.run(plan, self.folder / out, benchmark.Resources(workers=1), self._note)

    @contextmanager
    def start(self, *words, env=None):
        """The command, which is killed if it hangs or if the test fails."""
        command = [sys.executable, "-m", "feal", "benchmark", "study.toml", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        env = os.environ | (env or {})
        with subprocess.Popen(command, cwd=self.folder, env=env, start_new_session=True, **pipes) as process:
            (watchdog := threading.Timer(300, process.kill)).start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    def hanging_process(self, command):
        while not (found := list(self.folder.glob("hanging-*"))):
            assert command.poll() is None, command.stdout.read()
            time.sleep(0.1)
        return int(found[0].name.partition("-")[2])

    def metrics(self, out="out"):
        return pd.read_csv(self.folder / out / "metrics.csv", dtype=str, keep_default_na=False)

    def trials(self, out="out"):
        return json.loads((self.folder / out / "benchmark.json").read_text())["trials"]

    def labels(self, out="out"):
        files = (self.folder / out).glob("trials/**/labels.csv")
        return {file.relative_to(self.folder / out): file.read_text() for file in files}

    def _note(self, event):
        if not event.total:
            self.notes.append(event.text)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study.toml").write_text(EXPERIMENT)
    (tmp_path / "own.py").write_text(PLUGIN.format(markers=str(tmp_path)))
    found = Study(tmp_path)
    found.write_table()
    return found
