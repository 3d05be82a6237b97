"""A stored run goes on under the settings that it began with, and only the user's changes are refused."""

import json
import shutil
from pathlib import Path

import made_up
import pytest

import feal
from feal import Experiment, benchmark, engines
from feal.config import presets
from feal.config.changes import changed
from feal.progress import silent
from feal.storage import migrate
from feal.storage.folders import RunFolder

FORMAT_2 = Path(__file__).parents[1] / "format_2"


@pytest.fixture
def preset(tmp_path, monkeypatch):
    """Writes the preset `small`, as a release would ship it."""
    (folder := tmp_path / "presets").mkdir()
    monkeypatch.setattr(presets, "_FOLDER", folder)
    source = made_up.table(tmp_path, rows=120)

    def ship(query):
        (folder / "small.toml").write_text(f"model.head = 'analytic'\nquery = {{ cycles = 2, {query} }}")
        return lambda settings=None: Experiment.load("small", {"data.source": source} | (settings or {}))

    return ship


def test_a_run_keeps_the_preset_that_it_began_with(preset, tmp_path):
    engines.execute(preset("budget = 6")(), out := tmp_path / "run", silent, until=1)
    later = preset("budget = 9, first = 'coverage'")
    with pytest.raises(feal.InputError, match=r"query\.first was 'random' and is now 'coverage'"):
        engines.execute(later({"query.first": "coverage"}), out, silent)
    engines.execute(later(), out, silent)
    assert [cycle.labels for cycle in RunFolder(out).cycles()] == [18, 36]
    assert RunFolder(out).run().changes == []


def test_a_benchmarks_new_trials_keep_it_too(preset, tmp_path):
    for seeds, query in enumerate(["budget = 6", "budget = 9"], 1):
        plan = benchmark.Plan.parse(preset(query)(), "random", seeds, [], False)
        assert benchmark.run(plan, tmp_path / "out", benchmark.Resources(workers=1), silent).done == seeds
    assert RunFolder(tmp_path / "out/trials/random/seed-1").cycles()[-1].labels == 36


def test_dropping_a_setting_or_a_preset_is_a_change():
    for begun in Experiment.load(None, {"train.rounds": 7}), Experiment.load("every-round"):
        stored = migrate.unpack(migrate.pack(begun))
        assert "train.rounds" in changed(stored, migrate.resumed(Experiment(), stored))


def released(settings):
    """As a record of format 2 holds it."""
    tree = json.loads((FORMAT_2 / "table/run/run.json").read_text())["experiment"]
    now = Experiment.load(None, {"train.augment": True} | settings).model_dump()
    old = {
        name: {key: now[name][key] for key in own} if isinstance(own, dict) else now[name]
        for name, own in tree.items()
    }
    return migrate.unpack(json.dumps({"experiment": old}))


@pytest.mark.parametrize(
    ("settings", "augment"),
    [
        ({}, "flips"),
        ({"train.augment": True}, "flips"),
        ({"train.augment": False}, False),
        ({"data.source": "svhn"}, True),
        ({"data.source": "cifar10"}, ["mirror", "warp", "colour"]),
        ({"data.source": "cifar10", "model.backbone": "mlp"}, False),
        ({"model.head": "analytic", "train.aggregation": "median"}, "flips"),
    ],
)
def test_the_same_words_mean_what_they_meant_in_format_2(settings, augment):
    stored = released(settings)
    resumed = migrate.resumed(Experiment.load(None, settings), stored)
    assert (stored.train.augment, stored.data.infer) == (augment, False)
    assert resumed == stored == migrate.resumed(stored, stored) == migrate.unpack(migrate.pack(resumed))
    assert not resumed.unchecked
    assert changed(stored, migrate.resumed(Experiment.load(None, settings | {"data.infer": True}), stored))


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({}, 0.003),
        ({"model.backbone": "mlp"}, 0.003),
        ({"train.learning_rate": 0.1}, 0.1),
        ({"model.backbone": "resnet18"}, None),
        ({"model.head": "analytic"}, None),
    ],
)
def test_the_mlp_keeps_the_rate_that_it_had_in_format_2(settings, rate):
    stored = released(settings)
    assert stored.train.learning_rate == rate
    assert migrate.resumed(Experiment.load(None, settings), stored) == stored


def test_dropquery_keeps_all_of_its_candidates():
    settings = {"query.strategy": "dropquery"}
    stored = released(settings)
    assert stored.query.options == {"candidates": 0}
    assert migrate.resumed(Experiment.load(None, settings), stored) == stored


def test_a_leak_that_format_2_warned_of_is_a_caveat(tmp_path):
    file = Path(shutil.copy(FORMAT_2 / "table/run/run.json", tmp_path))
    leak = "The split leaks: 3 of 9 test samples share a group with a training sample."
    file.write_text(json.dumps(json.loads(file.read_text()) | {"warnings": ["Something else.", leak]}))
    assert RunFolder(tmp_path).run().caveats == [leak]
