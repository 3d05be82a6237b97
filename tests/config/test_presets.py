import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from feal import Experiment, InputError
from feal.cli.commands import app
from feal.config import presets

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.mark.parametrize("name", presets.files())
def test_a_preset_is_listed_and_prints_as_a_file_that_means_the_same(name, tmp_path):
    assert presets.summary(name)[:40] in CliRunner().invoke(app, ["presets"]).output
    printed = CliRunner().invoke(app, ["presets", name]).output
    (tmp_path / "mine.toml").write_text(printed, encoding="utf-8")
    assert Experiment.load(tmp_path / "mine.toml") == Experiment.load(name) != Experiment()
    assert not tomllib.loads(printed).get("data", {}).keys() & {"source", "ood"}


def test_the_experiment_on_few_labels_is_the_preset_without_its_additions():
    plain = {"model.views": "none", "model.personalise": False, "query.first": "random", "query.floor": 0}
    plain |= {"model.self_training": False, "model.random_features": 0, "model.ridge": "samples"}
    assert Experiment.load(EXPERIMENTS / "few_labels.toml") == Experiment.load("few-labels", plain)


def test_a_file_changes_the_preset_that_it_starts_from(tmp_path):
    (tmp_path / "e.toml").write_text('preset = "few-labels"\nmetrics = ["m.py:k"]\nquery.cycles = 9')
    changes = {"query.cycles": 9, "metrics": [f"{tmp_path / 'm.py'}:k"]}
    assert Experiment.load(tmp_path / "e.toml") == Experiment.load("few-labels", changes)


def test_a_file_goes_before_a_preset_of_its_name_but_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("feal").mkdir()
    Path("few-labels").write_text("seed = 7")
    assert Experiment.load("feal").model.evidence == "relu"
    assert Experiment.load("few-labels") == Experiment(seed=7)


def test_a_misspelt_preset_is_named():
    with pytest.raises(
        InputError, match=r"no experiment file or preset 'few_labels'\. Did you mean 'few-labels'"
    ):
        Experiment.load("few_labels")


def test_an_empty_table_in_a_file_clears_the_presets(tmp_path):
    (file := tmp_path / "plain.toml").write_text('preset = "logo-protocol"\ntrain.optimiser_options = {}')
    assert Experiment.load("logo-protocol").train.optimiser_options == {"momentum": 0.9}
    assert Experiment.load(file).train.optimiser_options == {}
