"""`feal annotate`, as a command and in Chromium."""

import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import made_up
import nibabel
import numpy as np
import pandas as pd
import pytest
from faults import study
from PIL import Image
from playwright.sync_api import expect

import feal
from feal.storage.folders import RunFolder
from web.driving import MARKUP, begin, press, settled, shown

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture
def serve_in_a_process():
    started = []

    def start(folder, *words):
        command = [sys.executable, "-m", "feal", "annotate", folder, *words]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return process, next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))

    yield start
    for process in started:
        process.kill()
        process.communicate()


def label(page, truth, classes):
    return press(page, str(classes.index(truth[shown(page)]) + 1))


@pytest.fixture
def pictures(tmp_path):
    rows = pd.read_csv(made_up.pictures(tmp_path))
    rows.assign(label=rows.label.where(rows.split == "test")).to_csv(tmp_path / "open.csv", index=False)
    return tmp_path / "open.csv", dict(zip(rows.path, rows.label, strict=True))


@pytest.mark.slow
def test_two_cycles_by_keyboard_through_a_reload_and_a_kill_equal_the_same_by_csv(
    pictures, serve_in_a_process, serve, visit, tmp_path
):
    (source, truth), settings = pictures, {"query.audit": 1, "query.suggest": True}
    run = begin(source, tmp_path / "run", settings)
    classes = run.run().agreed.classes
    server, address = serve_in_a_process(run.path, "--annotator", "first")
    page = visit(address)
    first = shown(page)
    press(page, str(2 - classes.index(truth[first])))
    assert shown(press(page, "ArrowLeft")) == first
    third = shown(label(label(page, truth, classes), truth, classes))
    page.reload()
    assert shown(settled(page)) == third
    expect(page.locator("#count")).to_have_text("2 of 4 done")

    server.kill()
    server.wait()
    expect(label(page, truth, classes).locator("#problem")).to_contain_text("Not saved")
    page = visit(serve(run.path, "--annotator", "first"))
    assert shown(page) == third
    for cycle in 1, 2:
        if cycle == 2:
            expect(page.locator("#sentences")).to_contain_text("1 of 2 cycles are done")
            expect(page.locator("#sentences")).to_contain_text(f"UAR is {made_up.pooled(run, 'uar'):.3f}")
            press(settled(page), "Enter")
        for onward in "Go on with s1", "Start the next cycle":
            expect(page.locator("#labelling")).to_be_visible()
            while settled(page).locator("#labelling").is_visible():
                assert ("The model guesses" in page.locator("#note").text_content()) == (cycle == 2)
                label(page, truth, classes)
            expect(page.locator("#onward")).to_contain_text(onward)
            press(page, "Enter")
    expect(page.locator("#sentences")).to_contain_text("2 of 2 cycles are done")
    low, high = run.cycles()[-1].intervals["uar"]
    expect(page.locator("#curve circle").nth(1)).to_contain_text(f"({low:.3f} to {high:.3f})")
    expect(page.locator("#sentences")).to_contain_text(f"UAR is {made_up.pooled(run, 'uar'):.3f}")

    for cycle in 1, 2, None:
        by_csv = begin(source, tmp_path / "csv", settings)
        for file in by_csv.path.glob(f"sites/*/queue/cycle-{cycle}.csv"):
            study.write(file, [row | {"label": truth[row["id"]]} for row in study.read(file)])
    assert study.outcome(run.path) == study.outcome(by_csv.path)
    with closing(sqlite3.connect(run.site("s1") / "queue/answers.sqlite")) as database:
        saved = pd.read_sql("SELECT * FROM answers", database)
    assert set(saved.annotator) == {"first"}
    assert (pd.Timestamp.now("UTC") - pd.to_datetime(saved.time) < pd.Timedelta(hours=1)).all()


@pytest.mark.slow
def test_two_annotators_at_once_lose_nothing_and_their_disagreement_is_reviewed(
    pictures, serve, visit, tmp_path
):
    source, truth = pictures
    run = begin(source, tmp_path / "run", {"data.only_sites": ["s0"]})
    classes, disputed = run.run().agreed.classes, None
    one, two = (visit(serve(run.site("s0"), "--annotator", name)) for name in ("one", "two"))
    assert (disputed := shown(one)) == shown(two)
    press(one, "1"), press(two, "2")
    label(one, truth, classes)
    last = shown(label(two, truth, classes))
    expect(press(two, "s").locator("#resting")).to_be_visible()
    expect(two.locator("#onward")).to_be_hidden()
    begin(source, run.path, {"data.only_sites": ["s0"]})
    assert run.cycles()[0].labels == 1
    assert last not in set(pd.read_csv(run.site("s0") / "labels.csv").id)

    one.reload()
    assert shown(settled(one)) == disputed
    expect(one.locator("#note")).to_contain_text(f"one: {classes[0]}; two: {classes[1]}")
    assert "guesses" not in press(one, "2").locator("#note").text_content()
    begin(source, run.path, {"data.only_sites": ["s0"]})
    assert pd.read_csv(run.site("s0") / "labels.csv").set_index("id").label[disputed] == classes[1]


@pytest.mark.slow
def test_a_mask_is_drawn_kept_through_a_reload_and_trained_on(serve, visit, tmp_path):
    pd.read_csv(made_up.pictures(tmp_path, count=6, size=40))[["path"]].to_csv(
        tmp_path / "open.csv", index=False
    )
    settings = {"data.task": "segmentation", "data.classes": ["skin", "rim", "cup"], "data.sites": 1}
    settings |= {"query.budget": 1, "query.suggest": True}
    run = begin(tmp_path / "open.csv", tmp_path / "run", settings)
    page = visit(serve(run.path))

    def drag(*points):
        box = page.locator("canvas").bounding_box()
        for number, (x, y) in enumerate(points):
            page.mouse.move(box["x"] + box["width"] * x / 40, box["y"] + box["height"] * y / 40)
            number or page.mouse.down()
        page.mouse.up()

    drag((10, 5), (30, 5), (30, 20), (10, 20), (10, 5))
    page.reload()
    press(settled(page), "+")
    press(page, "f")
    drag((0, 35), (40, 35))
    for key in "z2g":
        press(page, key)
    drag((20, 12))
    press(press(page, "Enter"), "Enter")
    expect(page.locator("#headline")).to_have_text("New samples are waiting.")
    expect(press(settled(page), "Enter").locator("#note")).to_contain_text("starts from the model's guess")
    expected = np.zeros((40, 40))
    expected[4:21, 9:31], expected[6:19, 11:29] = 1, 2
    (file,) = run.site("site-1").glob("masks/*.png")
    np.testing.assert_array_equal(Image.open(file), expected)
    assert run.cycles()[0].fitted_counts() == np.bincount(expected.astype(int).ravel()).tolist()


@pytest.mark.slow
def test_a_volume_is_scrolled_through_and_its_mask_lands_on_its_own_grid(serve, visit, tmp_path):
    pd.read_csv(made_up.scans(tmp_path, count=3))[["path"]].to_csv(tmp_path / "open.csv", index=False)
    settings = {
        "data.task": "segmentation",
        "data.classes": ["rest", "box"],
        "data.sites": 1,
        "data.unit": "volume",
    }
    run = begin(
        tmp_path / "open.csv", tmp_path / "run", settings | {"query.budget": 1, "query.suggest": True}
    )
    page = visit(serve(run.path))
    scan = nibabel.load(tmp_path / shown(page))

    def paint(number):
        expect(page.locator("#slice-number")).to_have_text(f"Slice {number} of 12")
        assert f"/slices/{number - 1}?" in page.locator("#stage img").get_attribute("src")
        box = page.locator("canvas").bounding_box()
        page.mouse.click(box["x"] + box["width"] * 3.5 / scan.shape[0], box["y"] + box["height"] * 2.5 / 18)

    paint(7)
    press(settled(page.reload() and page), "ArrowUp")
    paint(6)
    page.mouse.wheel(0, -100)
    paint(5)
    press(press(press(page, "ArrowDown"), "z"), "Enter")
    press(page, "Enter")
    expect(page.locator("#headline")).to_have_text("New samples are waiting.")
    expect(press(settled(page), "Enter").locator("#note")).to_contain_text("starts from the model's guess")
    (file,) = run.site("site-1").glob("masks/*.nii.gz")
    np.testing.assert_array_equal(nibabel.load(file).affine, scan.affine)
    # The page shows the patient's right on the left, and the front at the top.
    assert np.argwhere(nibabel.load(file).get_fdata()).tolist() == [
        [scan.shape[0] - 4, 15, z] for z in (5, 6)
    ]
    assert run.cycles()[0].fitted_counts()[1] == 2


@pytest.mark.slow
def test_several_labels_are_marked_and_saved_together(serve, visit, tmp_path):
    pd.read_csv(made_up.pictures(tmp_path, count=6))[["path"]].to_csv(
        source := tmp_path / "open.csv", index=False
    )
    settings = {
        "data.task": "multilabel",
        "data.classes": ["a", MARKUP, "c"],
        "data.sites": 1,
        "query.suggest": True,
    }
    run = begin(source, tmp_path / "run", settings)
    page = visit(serve(run.path))
    for key in "3", "1", "2", "2", "Enter", "ArrowLeft":
        press(page, key)
    assert page.locator(".state").all_inner_texts() == ["present", "not sure", "present"]
    for key in "Enter", "Enter", "2", "Enter", "Enter":
        press(page, key)
    expect(page.locator("#headline")).to_have_text("New samples are waiting.")
    assert pd.read_csv(run.site("site-1") / "labels.csv").label.tolist() == [f"a|{MARKUP}?|c", "none", MARKUP]
    expect(press(settled(page), "Enter").locator("#note")).to_contain_text("The model guesses")


def test_a_row_is_a_table_and_users_text_stays_text(serve, visit, tmp_path):
    rows = [
        row | {"id": f"{MARKUP}{row['id']}", "label": "", MARKUP: "<b>Left</b>"}
        for row in study.rows("a", test=0)
    ]
    run = begin(
        study.write(tmp_path / "open.csv", rows), tmp_path / "run", {"data.classes": [MARKUP, "skip"]}
    )
    page = visit(serve(run.path, "--annotator", MARKUP))
    row = next(row for row in rows if row["id"] == shown(page))
    cells = dict(zip(*(page.locator(tag).all_inner_texts() for tag in ("th", "td")), strict=True))
    assert cells == {key: str(row[key]) for key in (MARKUP, "x0", "x1", "x2", "x3")}
    assert page.locator("img, b").count() == 0
    press(press(press(page, "1"), "2"), "s")
    begin(tmp_path / "open.csv", run.path, {"data.classes": [MARKUP, "skip"]})
    assert pd.read_csv(run.site("a") / "labels.csv").label.tolist() == [MARKUP, "skip"]


def test_the_server_answers_its_own_page_about_queued_samples_only(pictures, serve, tmp_path):
    run = begin(pictures[0], tmp_path / "run", {})
    address = serve(run.path, "--site", "s0")
    ours, other = (study.read(run.site(site) / "queue/cycle-1.csv")[0]["ticket"] for site in ("s0", "s1"))
    sample, reply = f"{address}sites/0/samples/{ours}", {"annotator": "a", "label": "red"}
    with httpx.Client(trust_env=False) as client:
        assert client.get(f"{sample}/picture").headers["content-type"] == "image/png"
        for refused in (
            client.get(re.sub(r"/[^/]+/$", "/guess/", address)),
            client.get(sample, headers={"Host": "elsewhere.example"}),
            client.post(sample, json=reply, headers={"Origin": "http://elsewhere.example"}),
        ):
            assert refused.status_code == 403
        for refused in (
            client.get(f"{address}sites/0/samples/{other}/picture"),
            client.get(f"{address}sites/1/samples/{other}"),
            client.get(f"{address}server.py"),
            client.post(sample, json=reply | {"label": "blue"}),
            client.post(sample, json={"annotator": "a", "mask": [[0, 256]]}),
            client.post(sample, json=reply | {"annotator": " "}),
        ):
            assert refused.is_client_error
        assert not any(
            item["done"] for item in client.get(f"{address}sites/0/queue?annotator=a").json()["items"]
        )


@pytest.mark.slow
def test_a_waiting_study_of_format_1_is_answered_in_the_page_and_extended(serve, visit, tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "study"))
    run = RunFolder(folder / "run")
    run.run_file.write_text(run.run_file.read_text().replace("/tmp/study", str(folder)))
    truth = pd.read_csv(Path(__file__).parents[1] / "format_1/table.csv").set_index("id").label
    before, classes = (run.site("s0") / "labels.csv").read_text(), run.run().agreed.classes
    page = visit(serve(run.path))
    for _ in run.run().sites:
        for _ in range(4):
            label(page, truth, classes)
        press(page, "Enter")
    expect(page.locator("#sentences")).to_contain_text("2 of 2 cycles are done, with 16 labels")

    rows = pd.read_csv(folder / "unlabelled.csv")
    pd.concat([rows[:1].assign(id="new", u=9), rows]).to_csv(folder / "unlabelled.csv", index=False)
    with pytest.raises(feal.WaitingForLabels, match="Cycle 3"):
        feal.run(feal.Experiment.load(folder / "study.toml", {"query.cycles": 3}), run.path)
    assert [change.kind for change in run.run().changes] == ["cycles", "samples"]
    assert (run.site("s0") / "labels.csv").read_text().startswith(before)
