"""`feal erase`, judged by searching every byte that feal wrote."""

import contextlib
import shutil
import threading
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
from faults import crashes, study
from PIL import Image

import feal
from feal import report
from feal.annotation.labelling import Labelling
from feal.data import Roster
from feal.engines import checks
from feal.engines.flower.node import NodeConfig
from feal.engines.local import InProcess
from feal.progress import silent
from feal.server import serve
from feal.site import erasure
from feal.storage import store

QUICK = {"model.head": "analytic", "query.strategy": "random", "query.budget": 6}
BACKBONE = """
from torch import nn

def make(*_, **__):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 8))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def holding(needles, *folders):
    """The files with any of these, as bytes or as text in UTF-8 or UTF-16."""
    forms = [n.encode(code) for n in needles if isinstance(n, str) for code in ("utf-8", "utf-16-le")]
    forms += [n for n in needles if isinstance(n, bytes)]
    found = {file: content for folder in folders for file, content in study.contents(folder).items()}
    return sorted(file for file, content in found.items() if any(form in content for form in forms))


def values(row):
    return np.array([row[f"x{i}"] for i in range(4)], np.float32).tobytes()


class Study:
    """Each patient has three samples."""

    def __init__(self, folder, settings=(), sites="ab"):
        self.rows = [
            row | {"id": f"scan-{row['id']}", "patient": f"Person-{place // 3:02}"}
            for place, row in enumerate(study.rows(sites, pool=12, test=6))
        ]
        self.file, self.out, self.settings = folder / "data.csv", folder / "run", QUICK | dict(settings)
        self.site = self.out / "sites/a"

    def experiment(self, cycles):
        hide = self.settings.get("query.oracle") == "human"
        rows = [row | {"label": ""} if hide and row["split"] == "train" else row for row in self.rows]
        source = study.write(self.file, rows)
        return feal.Experiment.load(None, self.settings | {"data.source": source, "query.cycles": cycles})

    def run(self, cycles=2):
        with contextlib.suppress(feal.WaitingForLabels):
            study.run(self.experiment(cycles), self.out)

    def traces_of(self, patient):
        rows = [row for row in self.rows if row["patient"] == patient]
        return [patient, patient.lower(), *(row["id"] for row in rows), *map(values, rows)]


@pytest.mark.parametrize("sharing", ["federated", "central", "local"])
def test_a_patient_leaves_the_run_and_the_cache_and_stays_out(tmp_path, cache, sharing):
    case = Study(tmp_path, {} if sharing == "federated" else {"train.sharing": sharing})
    case.run()
    traces = case.traces_of("Person-01") + case.traces_of("Person-05")  # Of the pool, and of the test set.
    assert holding(traces, case.out)
    assert holding(traces, cache)
    for patient in "Person-01", "person-05", "Person-01":
        assert erasure.erase(case.out, patient, None) == []
    assert holding(traces, case.out, cache) == []
    case.run(3)
    assert holding(traces, case.out, cache) == []
    assert sum(len(Roster.read(site).ids) for site in case.out.glob("sites/*")) == 30

    case.rows = [row for row in case.rows if row["patient"] not in ("Person-01", "Person-05")]
    case.run(3)
    assert holding([values(case.rows[0])], cache)


@pytest.fixture
def annotated(tmp_path):
    """A sample that was answered in the page and in a queue, where a note of two lines stands beside it."""
    case = Study(tmp_path, {"query.oracle": "human", "query.budget": 4}, "a")
    case.run()
    truth, case.queue = {row["id"]: row["label"] for row in case.rows}, case.site / "queue/cycle-1.csv"
    case.answers = [
        row | {"label": truth[row["id"]], "note": "größer\nals"} for row in study.read(case.queue)
    ]
    case.sample, case.ticket = case.answers[1]["id"], case.answers[1]["ticket"]
    Labelling(case.site).answer(case.ticket, "Reader of the erased", truth[case.sample])
    study.write(case.queue, case.answers)
    case.run()
    return case


@pytest.mark.parametrize(("encoding", "mark"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_a_queue_loses_just_the_samples_rows_however_it_was_saved(annotated, tmp_path, encoding, mark):
    case = annotated
    volunteered = case.answers[1] | {"ticket": "", "id": case.sample.upper()}
    study.write(case.queue, [*case.answers, volunteered], encoding, delimiter=mark)
    mine = study.write(case.queue.with_name("mine.csv"), [{"id": case.sample, "label": "naevus"}])
    study.write(case.queue.with_name("other.csv"), case.answers[:1])
    assert erasure.erase(case.out, case.sample, None) == [mine]
    del case.answers[1]
    expected = study.write(tmp_path / "expected.csv", case.answers, encoding, delimiter=mark)
    assert case.queue.read_bytes() == expected.read_bytes()
    case.run()
    assert holding([case.sample, "Reader of the erased"], case.out) == [mine]
    assert not case.queue.with_name("problems.txt").exists()


def test_it_can_be_repeated_after_a_kill_at_any_point(annotated, tmp_path):
    case = annotated
    (patient,) = (row["patient"] for row in case.rows if row["id"] == case.sample)
    copies = crashes.at_every_write(
        lambda: erasure.erase(case.out, patient, None), case.out, tmp_path / "copies"
    )
    assert len(copies) > 8
    for copy in copies:
        assert erasure.erase(copy, patient, None) == []
        assert holding([*case.traces_of(patient), "Reader of the erased"], copy) == []
        assert Roster.read(copy / "sites/a") == Roster.read(case.site)


def test_an_erasure_waits_for_a_run_from_the_moment_that_it_reads_its_data(tmp_path, cache):
    case, waits = Study(tmp_path), threading.Event()
    case.run(1)
    eraser = threading.Thread(
        target=erasure.erase, args=(case.out, "Person-01", None, None, lambda _: waits.set())
    )

    def progress(_):
        if not waits.is_set():
            eraser.start()
            waits.wait()
        assert len(Roster.read(case.site).ids) == 18

    study.run(case.experiment(2), case.out, progress)
    eraser.join()
    assert holding(case.traces_of("Person-01"), case.out, cache) == []


def test_a_run_waits_for_an_erasure(tmp_path):
    case = Study(tmp_path)
    case.run(1)
    runner = threading.Thread(target=case.run)
    with store.exclusive(case.out, name=store.ERASING), store.exclusive(case.out):
        runner.start()
        runner.join(0.2)
        assert runner.is_alive()
    runner.join()
    assert (case.out / "cycles/2.json").exists()


def test_sites_that_read_their_data_before_an_erasure_do_not_bring_it_back(tmp_path):
    case = Study(tmp_path)
    case.run(1)
    sites = checks.ready_sites(case.experiment(2), case.out, silent)
    erasure.erase(case.out, "Person-01", None)
    with pytest.raises(feal.FealError, match="erased"):
        serve(case.experiment(2), case.out, InProcess(sites, silent), silent)
    assert holding(case.traces_of("Person-01"), case.out) == []


def test_an_id_with_two_meanings_is_refused(tmp_path):
    case = Study(tmp_path, sites="a")
    case.rows = [row | {"id": place, "patient": place // 3} for place, row in enumerate(case.rows)]
    case.run(1)
    with pytest.raises(feal.InputError, match="--as sample or --as patient"):
        erasure.erase(case.out, "1", None)
    for _ in range(2):
        erasure.erase(case.out, "1", None, "patient")
    assert {*map(str, range(18))} - set(Roster.read(case.site).ids) == {"3", "4", "5"}


def test_a_centre_loses_its_own_cache_and_the_lines_of_its_log(tmp_path, monkeypatch):
    case = Study(tmp_path, sites="a")
    monkeypatch.delenv("FEAL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "")  # The centre sets it, and this restores it afterwards.
    centre = NodeConfig(
        site="a", data=str(case.file), state=str(tmp_path / "state"), analytic=True, min_labels=1
    )
    serve(
        case.experiment(1), case.out, InProcess({"a": centre.open(case.experiment(1), "x")}, silent), silent
    )
    (log := centre.folder / "problems.log").write_text("scan-0003 is unreadable\nscan-00031 too\n")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(feal.InputError, match="STATE/runs/NAME"):
        erasure.erase(case.out, "Person-01", None)
    erasure.erase(centre.folder / "runs/x", "Person-01", None)
    assert log.read_text() == "scan-00031 too\n"
    assert len(centre.open(case.experiment(1), "x").data.pool) == 9
    assert holding(case.traces_of("Person-01"), centre.folder) == [log]


def test_every_trial_of_a_benchmark_loses_it(tmp_path):
    from feal import benchmark

    case = Study(tmp_path)
    plan = benchmark.Plan.parse(case.experiment(2), "random,entropy", 1, [], False)
    benchmark.run(plan, case.out, benchmark.Resources(1, None), silent)
    assert len(holding(case.traces_of("Person-05"), case.out)) == 6
    assert erasure.erase(case.out, "Person-05", None) == []
    assert benchmark.run(plan, case.out, benchmark.Resources(1, None), silent).done == 2
    assert holding(case.traces_of("Person-05"), case.out) == []


def test_pixels_features_and_thumbnails_go_and_the_others_stay(tmp_path, cache):
    source, out = made_up.pictures(tmp_path, count=24, size=8), tmp_path / "run"
    (tmp_path / "net.py").write_text(BACKBONE)
    settings = QUICK | {"model.frozen": True, "model.backbone": f"{tmp_path}/net.py:make", "query.budget": 3}
    made_up.run(source, out, settings)
    before, header = store.read_arrays(view := out / "sites/s0/views/query-2.safetensors")
    sample = header["ids"][0]
    pixels = np.asarray(Image.open(tmp_path / sample))
    features = [np.frombuffer(f.read_bytes()[:-24], "<f4").reshape(24, -1) for f in cache.rglob("*.rows")]
    assert features
    traces = [pixels.tobytes(), pixels.transpose(2, 0, 1).tobytes(), f'"{sample}"']
    traces += [case[int(sample.removesuffix(".png"))].tobytes() for case in features]
    assert len(holding(traces, cache)) > 1
    assert f'"{sample}"' in report.write(out).read_text("utf-8")
    assert erasure.erase(out, sample, None, reports=report.rewrite) == []
    assert f'"{header["ids"][1]}"' in (out / "report.html").read_text("utf-8")
    for name, array in store.read_arrays(view)[0].items():
        np.testing.assert_array_equal(array, before[name][1:])

    report.write(out, samples=False)
    erasure.erase(out, sample, None, reports=report.rewrite)
    assert "image/png" not in (out / "report.html").read_text("utf-8")
    made_up.run(source, out, settings | {"query.cycles": 3})
    assert holding(traces, out, cache) == []
    assert holding([features[0][23].tobytes()], cache)


def test_a_scan_goes_with_all_its_slices_and_an_annotators_mask_is_listed(tmp_path):
    rows = pd.read_csv(source := made_up.scans(tmp_path, count=4, masks=True)).assign(site="a")
    rows.assign(mask=rows["mask"].where(rows.split == "test")).to_csv(source, index=False)
    settings = {"query.oracle": "human", "query.budget": 2, "query.cycles": 1, "train.rounds": 1}
    with pytest.raises(feal.WaitingForLabels):
        made_up.run(source, out := tmp_path / "run", settings)
    asked = study.read(queue := out / "sites/a/queue/cycle-1.csv")
    for place, row in enumerate(asked):
        row["label"] = f"drawn{place}.nii.gz"
        shutil.copy(tmp_path / f"{row['id'][0]}-mask.nii.gz", queue.with_name(row["label"]))
    study.write(queue, asked)
    made_up.run(source, out, settings)
    scan, drawn = asked[0]["id"].partition("#")[0], queue.with_name("drawn0.nii.gz")
    theirs = erasure.erase(out, scan, None)
    assert drawn in theirs
    assert holding([drawn.read_bytes(), f"{scan}#"], out) == theirs
    assert not list(out.glob(f"sites/a/cards/{asked[0]['ticket']}*"))


def test_a_study_of_format_2_can_lose_a_sample_and_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "format_2/images", tmp_path / "study"))
    out = Path("run").absolute()
    sample = study.read(min(out.glob("sites/*/labels.csv")))[0]["id"]
    assert erasure.erase(out, sample, None) == []
    study.run(feal.Experiment.load("study.toml"), out)
    assert holding([f'"{sample}"', f",{sample},", f"\n{sample},"], out) == []
