"""The kit's secured federation: a SuperLink and two SuperNodes on loopback."""

import importlib
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import feal
from feal.config import parsing, plugins
from feal.engines.flower.centre import Centre

KIT = Path(__file__).parents[2] / "clients"


@pytest.fixture
def rehearse(monkeypatch):
    monkeypatch.syspath_prepend(KIT)
    return importlib.import_module("rehearse")


def test_the_example_reader_returns_the_table_that_went_into_the_database(rehearse, tmp_path):
    rehearse.prepare(tmp_path)
    table = plugins.load(f"{tmp_path / 'south' / 'reader.py'}:read")()
    pd.testing.assert_frame_equal(table, rehearse.specimens()["south"].reset_index(drop=True))
    assert (tmp_path / "south" / "node.key").stat().st_mode & 0o077 == 0


def test_the_example_configuration_is_valid_with_its_options_uncommented():
    text = (KIT / "node.toml").read_text().replace("# plugins =", "plugins =").replace("# ood.", "ood.")
    centre = Centre.of(dict(parsing.flatten(tomllib.loads(text))))
    assert (centre.plugins, centre.ood, centre.analytic) == ("plugins", {"far": "other-data"}, False)


@pytest.mark.slow
def test_real_centres_give_the_simulations_result_despite_a_restart(rehearse, tmp_path, monkeypatch):
    monkeypatch.delenv("FEAL_CACHE")
    folder = tmp_path / "study"
    with rehearse.federation(folder) as study:
        rehearse.keys.node(folder / "stranger")
        for name in ("ca.crt", "node.toml"):
            shutil.copy(folder / "north" / name, folder / "stranger")
        stranger, north, south = map(study.start_node, ("stranger", "north", "south"))
        stranger.wait()
        assert "SuperNode ID" not in stranger.log.read_text()
        assert "Failed to activate" in stranger.last_words()

        for line in study.run():
            if line.startswith("Cycle 1 of 2:") and "labels" in line:
                south.stop()
                south = study.start_node("south")
        assert north.running()
    assert south.log.read_text().count("SuperNode ID") == 2

    pooled = pd.concat(table.assign(site=name) for name, table in rehearse.specimens().items())
    pooled.to_csv(tmp_path / "pooled.csv", index=False)
    experiment = feal.Experiment.load(
        study.server / "experiment.toml", {"data.source": tmp_path / "pooled.csv"}
    )
    feal.run(experiment, out=tmp_path / "simulated")

    real, simulated = study.server / "run", tmp_path / "simulated"
    assert (real / "metrics.csv").read_text() == (simulated / "metrics.csv").read_text()
    assert (real / "report.html").exists()
    assert not list(study.server.rglob("labels.csv"))
    for name in rehearse.CENTRES:
        labels = (folder / name / "state" / "runs" / "run" / "labels.csv").read_text()
        assert labels == (simulated / "sites" / name / "labels.csv").read_text()
        assert len(labels.splitlines()) == 31
