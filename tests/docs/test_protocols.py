"""The page from a protocol to its table, with its commands at a tiny size and on generated pictures."""

import re
from pathlib import Path

import made_up
import pandas as pd
import pytest
from manual import DOCS, blocks, commands
from typer.testing import CliRunner

from feal import Experiment
from feal.benchmark import Plan
from feal.benchmark.checks import Checks
from feal.cli.commands import app
from feal.data.splitting import partition
from feal.progress import silent

PAGE = DOCS / "protocols.md"
TINY = {"data.site": "none", "data.sites": 2, "model.width": 4, "train.epochs": 1, "train.rounds": 1}


def give(words):
    result = CliRunner().invoke(app, words[1:])
    assert result.exit_code == 0, (words, result.output, result.exception)
    return result.output


def settings(**more):
    return [f"--set={key}={value}" for key, value in (TINY | more).items()]


def test_the_counts_behind_the_cost_are_the_presets():
    page, experiment = PAGE.read_text("utf-8"), Experiment.load("logo-protocol")
    images = sum(partition.long_tail(20, dict.fromkeys("0123456789", 5000)).values())
    shares = [0.05 * cycle for cycle in range(1, experiment.query.cycles + 1)]
    passes = experiment.train.rounds * experiment.train.epochs * sum(shares)
    assert experiment.query.budget == "5%"
    assert f"{images:,} training images" in page
    assert f"{passes:,.0f} times" in page
    rows = re.findall(r"\| ([\d.]+) ms \| (.*) \|", page)
    assert len(rows) == 2
    for milliseconds, shown in rows:
        hours = float(milliseconds) / 3.6e6 * images * passes
        assert shown == f"{hours:.1f} h | {4 * hours:.0f} h | {64 * hours:.0f} h"
    assert f"query.initial={100 * sum(shares) / len(shares):g}%" in page


@pytest.mark.slow
def test_the_commands_end_in_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = made_up.pictures(tmp_path, count=120)
    for name, text in zip(("logo.toml", "evidence.toml"), blocks(PAGE, "toml"), strict=True):
        Path(name).write_text(re.sub("cifar10|svhn", source.name, text).replace("= 20", "= 2"))
    pilot, benchmark, on_ray, choose, evidence = commands(PAGE)
    assert on_ray[:-2] == benchmark  # tests/docs/test_guides.py starts a cluster.
    give(pilot + settings())
    assert "train" in pd.read_csv("runs/pilot/costs.csv").phase.tolist()

    # All the strategies are checked against the protocol and the data, and two are run.
    plan = Plan.parse(Experiment.load("logo.toml", TINY), benchmark[4], 1, [benchmark[6]], False)
    trials, skipped = Checks(plan, silent).possible([])
    assert (4 * len(trials), skipped) == (64, [])
    few = ["--seeds=2", "--workers=1", *settings(**{"query.cycles": 3, "query.budget": "20%"})]
    printed = give([*benchmark, "--strategies=random,entropy", *few])
    assert blocks(PAGE, "text")[0].replace("…", str(tmp_path)) in printed
    give(choose)
    table = pd.read_csv("runs/logo/tables/results.csv", index_col=0)
    assert set(table.Score) == {"Accuracy (%)"}
    shares = [float(name.split()[-1][:-1]) for name in table if name.endswith("%")]
    assert shares == pytest.approx([20, 40, 60] * 2, abs=3)

    give([*evidence, *few, "--seeds=1"])
    table = pd.read_csv("runs/evidence/tables/results.csv", index_col=0)
    assert (table.index.tolist(), set(table.Score)) == (["softmax", "re-edl"], {"AUPR far (%)"})
