"""The scripts behind docs/results.md."""

import runpy
from itertools import product
from pathlib import Path

import made_up
import pytest
import typer

from feal import Experiment
from feal.cli.commands import app
from feal.cli.options import experiment_from

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
STUDIES = runpy.run_path(EXPERIMENTS / "studies.py")


@pytest.mark.parametrize("name", STUDIES["STUDIES"])
def test_a_studys_settings_hold_together(name):
    benchmark = typer.main.get_command(app).commands["benchmark"]
    given = benchmark.make_context("benchmark", STUDIES["arguments"](name, Path("data"))).params
    for words in product(
        *([f"{key}={value}" for value in values.split(",")] for key, values in varied(given))
    ):
        experiment_from(given["file"], [*(given["settings"] or ()), *words])


def varied(given):
    return (word.split("=") for word in given["vary"] or ())


def test_logistic_regression_tells_waves_apart_on_each_seeds_split(tmp_path):
    scores = runpy.run_path(EXPERIMENTS / "logistic.py")["scores"]
    source = made_up.signals(tmp_path, frequencies=(1, 2, 2))
    experiment = Experiment.load(None, {"data.source": source, "data.sites": 1, "data.split": "none"})
    uar = scores(experiment, range(3)).query("metric == 'uar'").value
    # Two of the three classes are the same wave.
    assert uar.between(0.5, 0.85).all()
    assert uar.nunique() > 1
