import os
import time

import made_up
import pytest
from typer.testing import CliRunner

from feal import Experiment, data
from feal.cli.commands import app
from feal.storage import store


def cache(*words):
    result = CliRunner().invoke(app, ["cache", *words])
    return result.output or str(result.exception)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """With a decoded table, and a download of 2 MB that is ten days old."""
    monkeypatch.setenv("FEAL_CACHE", str(root := tmp_path / "cache"))
    data.load(Experiment.load(None, {"data.source": made_up.table(tmp_path)}).data)
    store.write_bytes(file := root / "downloads/mnist/raw/images", bytes(2_000_000))
    os.utime(file, (time.time() - 10 * 86_400,) * 2)
    return root


def test_the_list_says_what_each_entry_is_and_removes_nothing(root):
    lines = cache().splitlines()
    assert lines[2].split() == ["mnist", "2.0", "MB", "10.0", "a", "download"]
    assert "inputs 360 × 6" in lines[3]
    assert cache().splitlines()[-1] in [f"2 entries, {size} MB, in {root}" for size in (2.0, 2.1)]


@pytest.mark.parametrize("choice", [["mnist"], ["--older-than", "9"], ["--larger-than", "1"]])
def test_only_the_chosen_entries_are_cleared(root, choice):
    assert cache("--clear", *choice).startswith("Removed 1 entry, 2.0 MB")
    assert [len(list((root / kind).iterdir())) for kind in ("downloads", "decoded")] == [0, 1]


def test_nothing_but_feals_own_idle_entries_is_ever_cleared(root, tmp_path):
    theirs = [root / "thesis.txt", root / "downloads/film/a", root / "decoded/notes/a", tmp_path / "far/a"]
    for file in theirs:
        store.write_bytes(file, b"mine")
    (root / "downloads/svhn").symlink_to(tmp_path / "far")
    (root / "downloads/mnist/link").symlink_to(tmp_path / "far")
    assert "no entry '..'" in cache("--clear", "..")
    with store.exclusive(root / "downloads/mnist"):
        assert "mnist is kept" in cache("--clear")
    assert cache("--clear").startswith("Removed 1 entry")
    assert cache().startswith("0 entries")
    assert all(file.read_bytes() == b"mine" for file in theirs)
