"""A study is taken through its cycles in the page, and through restarts of the server."""

import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import made_up
import pandas as pd
import pytest
from faults import study
from playwright.sync_api import expect

import feal
from feal.storage.folders import RunFolder
from web.driving import DESKTOP, IN_CHROMIUM, TABLET, begin, click, press, settled, shown, unlabelled
from web.studies import colour_of, dab, label, label_all, masks, painted, saved_masks, trained_on

pytestmark = IN_CHROMIUM
STUDY = """
[data]
source = "open.csv"
classes = ["green", "red"]
sites = 1

[query]
oracle = "human"
cycles = 1
"""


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


def in_a_new_tab(page, address):
    (tab := page.context.new_page()).goto(address)
    page.close()
    return settled(tab)


def test_two_cycles_by_keyboard_through_a_reload_and_a_kill_equal_the_same_by_csv(
    serve_in_a_process, serve, visit, tmp_path
):
    rows = pd.read_csv(made_up.pictures(tmp_path))
    rows.assign(label=rows.label.where(rows.split == "test")).to_csv(
        source := tmp_path / "open.csv", index=False
    )
    run = begin(source, tmp_path / "run", settings := {"query.audit": 1, "query.suggest": True})
    server, address = serve_in_a_process(run.path)
    page = visit(address)
    label(page), label(page)
    third = shown(page)
    page.reload()
    assert shown(settled(page)) == third

    server.kill()
    server.wait()
    label(page)
    expect(page.locator("#problem")).to_contain_text("Not saved")
    page = in_a_new_tab(page, serve(run.path))
    assert shown(page) == third
    for cycle in 1, 2:
        if cycle == 2:
            expect(page.locator("#sentences")).to_contain_text("1 of 2 cycles are done")
            expect(page.locator("#sentences")).to_contain_text(f"UAR is {made_up.pooled(run, 'uar'):.3f}")
            press(settled(page), "Enter")
        for onward in "Go on with s", "Start the next cycle":
            assert ("The model guesses" in page.locator("#note").text_content()) == (cycle == 2)
            assert label_all(page)
            expect(page.locator("#onward")).to_contain_text(onward)
            press(page, "Enter")
    expect(page.locator("#sentences")).to_contain_text("2 of 2 cycles are done")
    low, high = run.cycles()[-1].intervals["uar"]
    expect(page.locator("#curve circle").nth(1)).to_contain_text(f"({low:.3f} to {high:.3f})")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open the report").click()
    expect(opened.value.locator("body")).to_contain_text(f"{made_up.pooled(run, 'uar'):.3f}")

    for cycle in 1, 2, None:
        by_csv = begin(source, tmp_path / "csv", settings)
        for file in by_csv.path.glob(f"sites/*/queue/cycle-{cycle}.csv"):
            study.write(file, [row | {"label": colour_of(row["id"])} for row in study.read(file)])
    assert study.outcome(run.path) == study.outcome(by_csv.path)


@pytest.mark.parametrize("device", [DESKTOP, TABLET], ids=["mouse", "touch"])
def test_the_name_and_a_half_drawn_mask_outlast_a_restart_on_another_port(prepared, serve, visit, device):
    run = prepared(masks)
    page = visit(serve(run.path), device)
    page.locator("#annotator").fill("Zoë; Lee")
    sample = shown(click(press(page, "Enter"), "#later"))
    dab(page, 10, 10)
    expect(page.locator("#state")).to_have_text("Not saved · draft kept")
    address = serve(run.path)  # The first server still has its port, so this one must take another.
    page = in_a_new_tab(page, address)
    expect(page.locator("#annotator")).to_have_value("Zoë; Lee")
    assert (shown(page), painted(page)[10, 10]) == (sample, True)
    click(page, "#save")
    assert saved_masks(run, "Zoë; Lee")[sample][10, 10] == 1

    serve.stop()
    dab(page)
    expect(page.locator("#problem")).to_contain_text("Not saved: the server has stopped")
    expect(page.locator("#state")).to_have_text("Not saved")
    page = in_a_new_tab(page, serve(run.path, "--annotator", "bob"))
    expect(page.locator("#annotator")).to_have_value("bob")


def test_the_button_takes_in_a_class_and_a_cycle_added_to_the_experiment_file(serve, visit, tmp_path):
    (project := tmp_path / "project").mkdir()
    unlabelled(made_up.pictures(project, count=12))
    (project / "study.toml").write_text(STUDY)
    with suppress(feal.WaitingForLabels):
        given = {"train.rounds": 2, "train.epochs": 1, "query.budget": 2}
        feal.run(feal.Experiment.load(project / "study.toml", given), project / "run")
    project = project.rename(tmp_path / "moved")
    run, file = RunFolder(project / "run"), project / "study.toml"
    page = visit(serve(run.path))
    label(page)

    file.write_text(STUDY.replace('"red"]', '"red", "blue"'))
    expect(click(page, "#to-study").locator("#notes")).to_contain_text("study.toml")
    file.write_text(grown := STUDY.replace('"red"]', '"red", "blue"]'))
    expect(click(page, "#to-study").locator("#notes")).to_contain_text("study.toml has changed: data.classes")
    click(page, "text=Apply the changes")
    expect(page.locator("#headline")).to_have_text("1 sample is waiting.")
    blue = shown(press(settled(page), "Enter"))
    press(page, "3")

    file.write_text(f"seed = 5\n{grown}")
    expect(press(page, "Enter").locator("#failure")).to_contain_text("seed was 0 and is now 5")
    file.write_text(grown.replace("cycles = 1", "cycles = 2"))
    expect(press(settled(page), "Enter").locator("#headline")).to_have_text("2 samples are waiting.")
    assert trained_on(run)[blue] == "blue"
    assert run.cycles()[0].training_counts()[2] == 1


def test_a_waiting_study_of_format_1_is_answered_in_the_page_and_extended(serve, visit, tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "study"))
    run = RunFolder(folder / "run")
    run.run_file.write_text(run.run_file.read_text().replace("/tmp/study", str(folder)))
    truth = pd.read_csv(Path(__file__).parents[1] / "format_1/table.csv").set_index("id").label
    before, classes = (run.site("s0") / "labels.csv").read_text(), run.run().agreed.classes
    page = visit(serve(run.path))
    for _ in run.run().sites:
        for _ in range(4):
            press(page, str(classes.index(truth[shown(page)]) + 1))
        press(page, "Enter")
    expect(page.locator("#sentences")).to_contain_text("2 of 2 cycles are done, with 16 labels")

    rows = pd.read_csv(folder / "unlabelled.csv")
    pd.concat([rows[:1].assign(id="new", u=9), rows]).to_csv(folder / "unlabelled.csv", index=False)
    with pytest.raises(feal.WaitingForLabels, match="Cycle 3"):
        feal.run(feal.Experiment.load(folder / "study.toml", {"query.cycles": 3}), run.path)
    assert [change.kind for change in run.run().changes] == ["cycles", "samples"]
    assert (run.site("s0") / "labels.csv").read_text().startswith(before)
