"""The kit's secured federation: a SuperLink and two SuperNodes on loopback."""

import os
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from cryptography import x509
from typer.testing import CliRunner

import feal
from feal.cli.commands import app
from feal.config import parsing, plugins
from feal.engines.flower.deployment import rehearsal
from feal.engines.flower.node import NodeConfig
from feal.storage.folders import RunFolder

KIT = Path(__file__).parents[2] / "clients"


def as_database(table, folder):
    """What the kit's reader expects, with the reader beside it."""
    shutil.copy(KIT / "reader.py", folder)
    table = table.rename(columns={"id": "specimen", "label": "diagnosis"})
    results = table.drop(columns="diagnosis").melt("specimen", var_name="assay", value_name="result")
    with closing(sqlite3.connect(folder / "laboratory.sqlite")) as database:
        table[["specimen", "diagnosis"]].to_sql("specimens", database, index=False)
        results.to_sql("results", database, index=False)


def test_the_example_reader_returns_the_table_that_went_into_the_database(tmp_path):
    as_database(table := rehearsal.specimens()["south"], tmp_path)
    read = plugins.load(f"{tmp_path / 'reader.py'}:read")()
    pd.testing.assert_frame_equal(read, table.reset_index(drop=True))


def test_the_server_gets_a_private_key_and_a_certificate_for_the_host(tmp_path):
    CliRunner().invoke(app, ["centre", "keys", "server", str(tmp_path), "study.example.org"])
    root, leaf = (
        x509.load_pem_x509_certificate((tmp_path / f"{n}.crt").read_bytes()) for n in ("ca", "server")
    )
    leaf.verify_directly_issued_by(root)
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert names.get_values_for_type(x509.DNSName) == ["study.example.org"]
    assert list(map(str, names.get_values_for_type(x509.IPAddress))) == ["127.0.0.1", "::1"]
    assert (tmp_path / "server.key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("keys node {}", "node.key exists"),
        ("keys server {} study.example.org:8000", "with no port"),
        ("node {}", "lacks node.toml, ca.crt"),
        ("superlink {}", "lacks ca.crt, server.crt, server.key"),
    ],
)
def test_a_slip_is_named_and_changes_no_file(words, message, tmp_path):
    CliRunner().invoke(app, ["centre", "keys", "node", str(tmp_path)])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result = CliRunner().invoke(app, ["centre", *(word.format(tmp_path) for word in words.split())])
    assert message in str(result.exception)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_example_configuration_is_valid_with_its_options_uncommented():
    text = (KIT / "node.toml").read_text().replace("# plugins =", "plugins =").replace("# ood.", "ood.")
    centre = NodeConfig.of(dict(parsing.flatten(tomllib.loads(text))))
    assert (centre.plugins, centre.ood, centre.analytic) == ("plugins", {"far": "other-data"}, False)


@pytest.mark.slow
def test_real_centres_give_the_simulations_result_despite_a_restart(tmp_path, monkeypatch):
    monkeypatch.delenv("FEAL_CACHE")
    folder = tmp_path / "study"
    rehearsal.prepare(folder)
    as_database(rehearsal.specimens()["south"], folder / "south")
    (folder / "south" / "node.toml").write_text('site = "south"\ndata = "reader.py:read"\nstate = "state"\n')
    with rehearsal.federation(folder) as study:
        rehearsal.keys.node(folder / "stranger")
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

    pooled = pd.concat(table.assign(site=name) for name, table in rehearsal.specimens().items())
    pooled.to_csv(tmp_path / "pooled.csv", index=False)
    experiment = feal.Experiment.load(
        study.server / "experiment.toml", {"data.source": tmp_path / "pooled.csv"}
    )
    feal.run(experiment, out=tmp_path / "simulated")

    real, simulated = study.server / "run", tmp_path / "simulated"
    assert (real / "metrics.csv").read_text() == (simulated / "metrics.csv").read_text()
    assert (real / "report.html").exists()
    assert not list(study.server.rglob("labels.csv"))
    for name in rehearsal.CENTRES:
        labels = (folder / name / "state" / "runs" / "run" / "labels.csv").read_text()
        assert labels == (simulated / "sites" / name / "labels.csv").read_text()
        assert len(labels.splitlines()) == 31


IMPATIENT = """\
import sys

if any("serverapp" in word for word in sys.argv):
    from feal.engines.flower import transport

    send, calls = transport._send, []

    def impatient(grid, kind, contents, limit, **options):
        calls.extend(contents)
        return send(grid, kind, contents, 0.2 if len(calls) == len(contents) else limit, **options)

    transport._send = impatient
"""


@pytest.mark.slow
def test_a_study_goes_on_under_a_quorum_and_a_centre_that_missed_the_roll_call_is_called_again(
    tmp_path, monkeypatch
):
    monkeypatch.delenv("FEAL_CACHE")
    rehearsal.prepare(tmp_path)
    # The roll call waits two minutes, so a shorter wait stands in for a node that is busy for longer.
    (tmp_path / "patch").mkdir()
    (tmp_path / "patch/sitecustomize.py").write_text(IMPATIENT)
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(tmp_path / "patch"), *filter(None, [os.getenv("PYTHONPATH")])])
    )
    with (tmp_path / "server/experiment.toml").open("a") as file:
        file.write("faults = { quorum = 0.5, retries = 0, timeout = 45 }\n")
    said = []
    with rehearsal.federation(tmp_path) as study:
        _, south = map(study.start_node, rehearsal.CENTRES)
        for line in study.run():
            said.append(line)
            if line.startswith("Cycle 1 of 2:") and "labels" in line:
                south.stop()
    assert any("missed the roll call, and will be called again" in line for line in said)
    first, second = RunFolder(study.server / "run").cycles()
    assert (first.present, first.labels) == (["north", "south"], 30)
    assert (second.present, second.labels, list(second.absent)) == (["north"], 45, ["south"])
