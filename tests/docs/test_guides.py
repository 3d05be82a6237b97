"""The guides' commands, given in order as their readers would give them, but small and on loopback."""

import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from manual import DOCS, ROOT, blocks, commands, run_python
from PIL import Image
from typer.testing import CliRunner

from feal import WaitingForLabels
from feal.cli.commands import app
from feal.engines import offline
from feal.engines.flower import processes

pytestmark = pytest.mark.slow

FEW_ROUNDS = ["--set", "train.rounds=1", "--set", "query.cycles=2"]
SMALL_BACKBONE = ["--set", "model.backbone=timm:test_resnet", "--set", "model.pretrained=false"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def background():
    """Starts a command that keeps running, and ends it with the test."""
    with offline.scratch() as folder, ExitStack() as programs:

        def start(words):
            env, log = processes.environment() | offline.variables(folder), folder / f"{words[-1]}.log"
            return programs.enter_context(processes.Program(words, env, log))

        yield start


def give(words):
    """What a `feal` command prints, once it has finished or is waiting for labels."""
    result = CliRunner().invoke(app, words[1:])
    if isinstance(result.exception, WaitingForLabels):
        return f"{result.output}{result.exception}\n"
    assert result.exit_code == 0, (words, result.output, result.exception)
    return result.output


def give_small(words, seeds=1):
    sizes = [*SMALL_BACKBONE, *FEW_ROUNDS[2:]] if "few-labels" in words else FEW_ROUNDS
    return give(
        words
        + {"run": sizes, "benchmark": [*sizes, "--seeds", str(seeds), "--workers", "1"]}.get(words[1], [])
    )


def assert_shown(page, printed):
    """Each line of output on the page was printed, but for its figures and what `…` leaves out."""

    def outline(text):
        return " ".join(re.sub(r"[+-]?\d+(\.\d+)?", "0", text).split())

    for line in "".join(blocks(page, "text")).splitlines():
        assert re.search(r"\S*".join(map(re.escape, outline(line).split("…"))), outline(printed)), line


def pictures(folder, count, colour=0):
    """Noise, redder the higher `colour` is."""
    rng = np.random.default_rng([*folder.encode()])
    Path(folder).mkdir(parents=True)
    for number in range(count):
        pixels = rng.integers(0, 100, (16, 16, 3)) + np.array([30 * colour, 0, 0])
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/BloodImage_{number:05}.jpg")


def labelled_cells():
    for site in ("north", "south"):
        for colour, name in enumerate(("basophil", "monocyte")):
            pictures(f"cells/{site}/{name}", 30, colour)


def test_comparing_strategies():
    page = DOCS / "benchmarking.md"
    labelled_cells()
    Path("mine.py").write_text(*blocks(page, "python"))
    Path("methods.toml").write_text(*blocks(page, "toml"))
    here = [words for words in commands(page) if words[0] == "feal" and "--ray-address" not in words]
    assert_shown(page, give_small(here[0], seeds=3))
    for words in here[1:]:
        give_small(words)

    def column(folder, name):
        return set(pd.read_csv(f"runs/{folder}/metrics.csv")[name])

    assert column("compare", "strategy") == {"feal", "entropy", "random", "mine.py:disagreement"}
    assert column("cells", "strategy") == {"recommended", "random", "all-labels"}
    assert column("methods", "strategy") == {"feal", "softmax-entropy"}
    assert len(column("parts", "strategy")) == 3
    assert column("noise", "query.noise") == {0, 0.1}
    assert len(column("unseen", "data.hold_out")) == 4
    assert "Was joining worth it" in Path("runs/joining/report.html").read_text("utf-8")


def test_comparing_strategies_on_a_ray_cluster(background):
    # `ray start` cannot add a second node on loopback. tests/benchmark has a cluster of two.
    head, _, benchmark = commands(DOCS / "benchmarking.md")[-3:]
    port = processes.free_port()
    small = ["--num-cpus=2", "--object-store-memory=100000000", "--include-dashboard=false", "--block"]
    background([word.replace("6379", str(port)) for word in head] + small).await_port(port)
    words = [word.replace("10.0.0.1:6379", f"127.0.0.1:{port}") for word in benchmark]
    with offline.scratch() as folder:
        env = processes.environment() | offline.variables(folder)
        subprocess.run([sys.executable, "-m", *words, *FEW_ROUNDS, "--seeds", "1"], env=env, check=True)
    assert set(pd.read_csv(*Path("runs").glob("*/metrics.csv")).strategy) == {"feal", "random"}


def test_running_a_study():
    page = DOCS / "study.md"
    for folder, count in {"scans/north": 170, "scans/south": 80, "new_cells": 3}.items():
        pictures(folder, count)
    Path("study.toml").write_text(experiment := blocks(page, "toml")[0])
    classes, printed = tomllib.loads(experiment)["data"]["classes"], ""
    for words in commands(page):
        if words[1] == "annotate":
            with subprocess.Popen(
                [sys.executable, "-m", *words], stdout=subprocess.PIPE, text=True
            ) as server:
                try:
                    address = re.search(r"http://127\.0\.0\.1\S+", server.stdout.readline())[0]
                    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                    assert browser.open(address).read().startswith(b"<!doctype html>")
                finally:
                    server.terminate()
            for file in Path("runs/study").glob("sites/*/queue/cycle-1.csv"):
                queue = pd.read_csv(file)
                assert len(queue) == 50
                queue.assign(label=np.resize(classes, 50)).to_csv(file, index=False)
        else:
            printed += give(words + SMALL_BACKBONE * (words[1] == "run"))
    assert_shown(page, printed)
    assert {"abstain", "prediction_set"} <= set(predictions := pd.read_csv("predictions.csv"))
    assert len(predictions) == 3

    exported = run_python(DOCS / "predicting.md", batch=np.zeros((1, 3, 96, 96), np.float32))
    assert exported["probabilities"].shape == (1, len(classes))


@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/plugins.md"])
def test_the_commands_of_other_pages(page):
    """Those that start Flower have their tests in tests/engines."""
    labelled_cells()
    shutil.copytree(ROOT / "strategies", "strategies")
    here = [words for words in commands(ROOT / page) if words[0] == "feal" and "--ray-address" not in words]
    assert here
    for words in here:
        assert ("[model]" if words[1] == "presets" else "report.html") in give_small(words)
