"""The folders' classes know every file that feal writes, and an erasure follows from what they declare."""

import contextlib
from pathlib import Path

import made_up
import pandas as pd
import pytest
from faults import study

import feal
from feal.annotation.labelling import Labelling
from feal.site import erasure
from feal.storage import store
from feal.storage.folders import File, Holds, RunFolder, SiteFolder

TESTS = Path(__file__).parents[1]
BRIEF = {"train.rounds": 1, "query.budget": 4, "model.width": 2}
RUNS = {
    "carried state": (made_up.table, {"train.restart": False, "model.personalise": True}),
    "local only": (made_up.table, {"train.sharing": "local"}),
    "masks": (lambda folder: made_up.pictures(folder, count=24, masks=True), {}),
}


def unknown(run):
    files = list(study.contents(run))
    assert len(files) > 5
    return [file for file in files if RunFolder(run).declaration_of(file) is None]


@pytest.mark.parametrize("case", RUNS)
def test_a_run_writes_no_file_that_is_not_declared(case, tmp_path, monkeypatch):
    make, settings = RUNS[case]
    source, out, written, write = make(tmp_path), tmp_path / "run", set(), store.write_bytes
    monkeypatch.setattr(store, "write_bytes", lambda path, data: written.add(path) or write(path, data))
    made_up.run(source, out, BRIEF | settings)
    passing = [file for file in written if file.is_relative_to(out) and not file.exists()]
    assert passing
    assert all(map(RunFolder(out).declaration_of, passing))
    assert unknown(out) == []


def test_nor_does_a_study_with_annotators_who_disagree_and_mistype(tmp_path):
    rows = pd.read_csv(source := made_up.pictures(tmp_path, count=24)).assign(site="a")
    rows.assign(label=rows.label.where(rows.split == "test")).to_csv(source, index=False)
    site, classes = SiteFolder(tmp_path / "run/sites/a"), rows.label.unique()

    def run():
        with contextlib.suppress(feal.WaitingForLabels, feal.InputError):
            made_up.run(source, tmp_path / "run", BRIEF | {"query.oracle": "human"})

    run()
    first, *others = study.read(site.queue_table(1))
    for reader, label in zip(("one", "two"), classes, strict=False):
        Labelling(site.path).answer(first["ticket"], reader, label)
    study.write(site.queue_table(1), [row | {"label": "mistyped"} for row in others])
    run()
    assert all(file.exists() for file in (site.review, site.problems, site.readers))
    assert unknown(tmp_path / "run") == []


@pytest.mark.parametrize(
    "run", [TESTS / "format_1/run", *sorted(TESTS.glob("format_2/*/run"))], ids=lambda p: p.parent.name
)
def test_nor_did_a_release(run):
    assert [file for file in unknown(run) if file.name != "amended.csv"] == []  # An annotator added that.


def test_a_file_that_is_declared_is_cleared_by_an_erasure_and_any_other_is_listed(tmp_path, monkeypatch):
    experiment = study.experiment(study.write(tmp_path / "data.csv", study.rows("a")), {"query.cycles": 1})
    study.run(experiment, out := tmp_path / "run")
    table = study.write(out / "sites/a/extra.csv", [{"id": name, "label": "x"} for name in ("0003", "0004")])
    assert erasure.erase(out, "0003", None) == [table]
    monkeypatch.setattr(SiteFolder, "extra", File("extra.csv", Holds.TABLE_ROWS), raising=False)
    assert erasure.erase(out, "0004", None) == []
    assert "0004" not in table.read_text()
