"""The commands of `feal centre` that need no running server, and the files that centres copy."""

import configparser
import shlex
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from pathlib import Path

import httpx
import pandas as pd
import pytest
import typer
from cryptography import x509
from typer.testing import CliRunner

from feal.cli import centres
from feal.config import plugins
from feal.config.policy import Policy
from feal.engines.flower.deployment import fleet, keys, rehearsal
from feal.engines.flower.node import NodeConfig
from feal.errors import InputError

KIT = Path(__file__).parents[2] / "clients"


def give(line):
    return CliRunner().invoke(centres.app, shlex.split(line), catch_exceptions=False).output


def certificates():
    return [
        x509.load_pem_x509_certificate(Path(f"server/{name}.crt").read_bytes()) for name in ("ca", "server")
    ]


def hosts(certificate):
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


@pytest.fixture(autouse=True)
def parties(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    give("keys server server study.example.org")
    for site in "north", "south":
        give(f"keys node {site}")
    give("register server north/node.pub --site north")
    shutil.copy("server/ca.crt", "north")
    shutil.copy(KIT / "node.toml", "north")


def test_a_renewed_certificate_has_the_same_authority_and_hosts():
    root, old = certificates()
    assert "each centre" not in give("keys renew server")
    same_root, new = certificates()
    new.verify_directly_issued_by(root)
    assert (same_root, hosts(new)) == (root, ["study.example.org", "127.0.0.1", "::1"])
    assert new.public_key() != old.public_key()
    assert root.not_valid_after_utc > new.not_valid_after_utc + timedelta(days=3650)
    give("keys renew server moved.example.org")
    assert hosts(certificates()[1])[0] == "moved.example.org"
    assert not any(path.stat().st_mode & 0o077 for path in [Path("server"), *Path("server").glob("*.key")])


def test_the_keys_of_0_2_0_are_brought_up_to_date():
    """That release kept no key of the authority, and its node.pub had no key for masking."""
    Path("server/ca.key").unlink()
    assert "Send server/ca.crt to each centre" in give("keys renew server")
    root, leaf = certificates()
    leaf.verify_directly_issued_by(root)

    secret, public = Path("south/node.key").read_bytes(), Path("south/node.pub").read_text()
    Path("south/node.pub").write_text(public.rpartition(" ")[0])
    with pytest.raises(InputError, match="feal centre keys node"):
        give("register server south/node.pub --site south")
    give("keys node south")
    assert (Path("south/node.key").read_bytes(), Path("south/node.pub").read_text()) == (secret, public)
    assert "north, south" in give("register server south/node.pub --site south")


def test_the_status_warns_of_a_certificate_that_is_about_to_end(monkeypatch):
    assert "Renew" not in give("status server")
    monkeypatch.setattr(keys, "VALIDITY", timedelta(days=10))
    give("keys renew server")
    assert f"until {(datetime.now(UTC) + timedelta(days=10)).date()}. Renew" in give("status server")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("keys server server localhost", "server.key exists"),
        ("keys server new study.example.org:8000", "with no port"),
        ("keys renew south", "lacks ca.crt"),
        ("node south", "lacks node.toml, ca.crt"),
        ("node north --superlink https://study.example.org", "HOST:PORT"),
        ("superlink south", "lacks ca.crt, server.crt, server.key"),
        ("register server north/node.pub --site east", "'north' is registered with this key"),
        ("register server south/node.pub --site North", "'north' is registered with another key"),
        ("register server south/node.key --site south", "not the node.pub"),
        ("register server south/none --site south", "Cannot read"),
        ("register server south/node.pub --site a,b", "no comma"),
        ("unregister server --site nort", "Did you mean 'north'"),
        ("approve north feal", "not yet heard from the server"),
        ("run server feal --out new --sites north,south", "No centre 'south' is registered"),
        ("run server feal --out south", "already holds other files"),
        ("run server feal --out new --set data.sites=8", "data.sites"),
        ("stop server skin", "No study"),
        ("status south", "not the folder of a server"),
        ("rehearse .", "no part of a rehearsal"),
    ],
)
def test_a_slip_is_named_and_changes_no_file(line, message):
    def contents():
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}

    before = contents()
    with pytest.raises(InputError, match=message):
        give(line)
    assert contents() == before


def test_two_studies_cannot_share_a_name():
    give("run server feal --out first/skin --detach")
    with pytest.raises(InputError, match="named 'skin' too"):
        give("run server feal --out second/skin --detach")
    assert "Study skin, in" in give("status first/skin")


def test_a_node_whose_clock_is_wrong_says_so():
    request = httpx.Request("POST", "https://localhost/v1/fleet/activate-node")
    refusal = httpx.Response(
        401, headers={"date": formatdate(time.time() - 3600, usegmt=True)}, request=request
    )
    assert "s ahead of the server's" in fleet._refusal(refusal)


@pytest.mark.parametrize("role", ["node", "superlink"])
def test_a_service_starts_a_command_that_parses(role):
    (unit := configparser.ConfigParser()).read(KIT / f"feal-{role}.service")
    _, group, name, *words = shlex.split(unit["Service"]["ExecStart"])
    given = typer.main.get_command(centres.app).commands[name].make_context(name, words).params
    assert (group, name) == ("centre", role)
    assert Path(given["folder"]).is_relative_to(unit["Service"]["ReadWritePaths"])


def test_the_example_configuration_has_the_defaults_and_is_valid_with_its_options_uncommented(tmp_path):
    assert (
        NodeConfig.load(Path("north")).model_dump(include=set(Policy.model_fields)) == Policy().model_dump()
    )
    lines = (
        line.removeprefix("# ") if " = " in line else line
        for line in (KIT / "node.toml").read_text().splitlines()
    )
    Path("north/node.toml").write_text("\n".join(lines))
    centre = NodeConfig.load(Path("north"))
    assert centre.model_fields_set == set(NodeConfig.model_fields)
    assert (centre.plugins, centre.ood) == (
        f"{tmp_path}/north/plugins",
        {"far": f"{tmp_path}/north/other-data"},
    )


def test_the_example_reader_returns_the_table_that_went_into_the_database():
    shutil.copy(KIT / "reader.py", ".")
    table = rehearsal.specimens()["south"]
    named = table.rename(columns={"id": "specimen", "label": "diagnosis"})
    results = named.drop(columns="diagnosis").melt("specimen", var_name="assay", value_name="result")
    with closing(sqlite3.connect("laboratory.sqlite")) as database:
        named[["specimen", "diagnosis"]].to_sql("specimens", database, index=False)
        results.to_sql("results", database, index=False)
    pd.testing.assert_frame_equal(plugins.load("reader.py:read")(), table.reset_index(drop=True))
