"""No command replaces or deletes what a person made or has edited."""

import errno
import fcntl
import os
import shutil

import made_up
import pytest
from faults import crashes, study
from PIL import Image

import feal
from feal import data, report
from feal.api import prediction_files
from feal.benchmark import folders
from feal.data import inspection
from feal.engines.flower.deployment import keys, rehearsal
from feal.progress import silent
from feal.storage import store
from feal.storage.folders import RunFolder
from feal.storage.outputs import Output


@pytest.fixture(scope="module")
def outlined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlined")
    source = made_up.pictures(folder, count=16, masks=True)
    made_up.run(source, folder / "run", {"query.cycles": 1, "query.budget": 4, "train.rounds": 1})
    return folder


def without_receipts(folder):
    """As feal 0.2 left it."""
    for receipt in folder.glob(".*.feal"):
        receipt.unlink()


def refused(folder, command, match):
    before = study.contents(folder)
    with pytest.raises(feal.InputError, match=match):
        command()
    assert study.contents(folder) == before


def test_predictions_replace_only_their_own_untouched_files(outlined, tmp_path):
    model, mask = feal.load(outlined / "run"), tmp_path / "p_masks/15.png.png"

    def predict():
        prediction_files.write(model, outlined / "manifest.csv", tmp_path / "p.csv", silent)

    store.write_bytes(mask, b"an expert's")
    refused(tmp_path, predict, "15.png.png was not written by feal")
    mask.unlink()
    predict()
    predict()
    for file in mask, tmp_path / "p.csv":
        file.write_bytes((written := file.read_bytes()) + b"\n")
        refused(tmp_path, predict, file.name)
        file.write_bytes(written)
    without_receipts(tmp_path)
    predict()
    without_receipts(tmp_path)
    os.utime(mask, (mask.stat().st_mtime + 60,) * 2)
    refused(tmp_path, predict, "edited since")


def test_writing_can_be_repeated_after_a_kill_at_any_point(tmp_path):
    def write(folder, content):
        Output(folder / "a").write({folder / "more/b": content, folder / "a": content}, "")

    write(out := tmp_path / "out", b"old")
    copies = crashes.at_every_write(lambda: write(out, b"new"), out, tmp_path / "copies")
    assert len(copies) > 3
    for copy in copies:
        write(copy, b"third")
        assert (copy / "more/b").read_bytes() == b"third"


def test_a_sheet_replaces_only_a_sheet(outlined, tmp_path):
    dataset = data.load(feal.Experiment.load(None, {"data.source": outlined / "manifest.csv"}).data)
    Image.new("L", (8, 8)).save(file := tmp_path / "scan.png")
    refused(tmp_path, lambda: inspection.draw_sheet(dataset, file), "another --sheet")
    file.unlink()
    inspection.draw_sheet(dataset, file)
    without_receipts(tmp_path)
    assert Output(file, inspection._is_sheet).may_replace(file)


def test_a_report_keeps_the_files_that_are_in_its_way(outlined, tmp_path):
    run = shutil.copytree(outlined / "run", tmp_path / "run")
    store.write_bytes(mine := run / "tables/sites.csv", b"mine")
    assert "tables/sites.csv is not as feal wrote it" in report.write(run).read_text("utf-8")
    without_receipts(run)
    edited, *others = run.glob("figures/*outlines*.svg")
    edited.write_bytes(b"<svg/>")
    page = report.write(run, samples=False)
    assert (edited.read_bytes(), [file for file in others if file.exists()]) == (b"<svg/>", [])
    assert others
    assert mine.read_bytes() == b"mine"
    page.write_text("My notes")
    refused(run, lambda: report.write(run), "report.html")


def test_a_trial_that_starts_again_loses_only_its_records(outlined, tmp_path):
    run = shutil.copytree(outlined / "run", tmp_path / "seed-0")
    assert [file for file in study.contents(run) if not RunFolder(run).is_record(file)] == []
    packed, experiment = folders.pack(run), feal.load(run)._record.experiment
    theirs = {run / "notes.txt": b"a", run / "sites/s0/state/model-copy.safetensors": b"b"}
    for file, content in theirs.items():
        file.write_bytes(content)
    folders.unpack(packed, run, experiment)
    assert folders.pack(run).keys() == packed.keys() | {str(file.relative_to(run)) for file in theirs}
    folders.drop_state(run)
    folders.remove(run)
    assert study.contents(run) == theirs


def test_keys_and_rehearsals_leave_a_real_federation_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ca.crt", "node.pub", "experiment.toml", "state.db", "app/pyproject.toml":
        store.write_bytes(tmp_path / "server" / name, b"real")
    refused(tmp_path, lambda: keys.server(tmp_path / "server", "localhost"), "ca.crt exists")
    refused(tmp_path, lambda: keys.node(tmp_path / "server"), "node.pub exists")
    refused(tmp_path, lambda: rehearsal.rehearse(tmp_path, print), "no part of a rehearsal")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_locks_is_named(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(feal.InputError, match="cannot lock files"), store.exclusive(tmp_path):
        pass
