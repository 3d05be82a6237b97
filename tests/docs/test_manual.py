"""The manual agrees with the code, its links resolve, and its Python examples run."""

import json
import re
import runpy

import nbclient
import nbformat
import numpy as np
import pytest
import reference_page
import typer
from manual import DOCS, PAGES, ROOT, by_name, commands, run_python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from feal import Experiment, Pool
from feal.cli.commands import app
from feal.config import parsing
from feal.query.registry import built_in

SETTINGS = dict(parsing.flatten(Experiment().model_dump()))


def is_setting(key):
    """The tables `ood` and `options` hold keys of the user's choosing."""
    return key in SETTINGS or re.search(r"(\.ood|options)(\.\w+)?$", key)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8"))
    assert set(linked) == {page.name for page in DOCS.glob("*.md")}


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_a_pages_commands_parse_and_the_settings_that_it_names_exist(page):
    keys = re.findall(r"`((?:data|model|train|query|calibration|faults)\.[\w.]+)", page.read_text("utf-8"))
    for _, name, *words in (words for words in commands(page) if words[0] == "feal"):
        given = typer.main.get_command(app).commands[name].make_context(name, words).params
        assert not str(given.get("file")).startswith("experiments/") or (ROOT / given["file"]).is_file()
        keys += [s.partition("=")[0] for s in (*(given.get("settings") or ()), *(given.get("vary") or ()))]
    files_and_methods = {"model.safetensors", "model.onnx", "model.md", "model.about_sets", "train.csv"}
    assert [key for key in keys if not is_setting(key) and key not in files_and_methods] == []


def test_the_reference_is_that_of_the_code():
    assert reference_page.PAGE.read_text("utf-8") == reference_page.page()


def test_the_results_page_shows_the_saved_results():
    page = (DOCS / "results.md").read_text("utf-8")
    tables = runpy.run_path(ROOT / "experiments/tables.py")
    assert set(re.findall(r"<!-- (.*) -->", page)) == set(tables["TABLES"])
    assert tables["filled"](page) == page


def test_the_page_of_strategies_is_the_registry():
    def row(strategy):
        options = ", ".join(f"`{key}={json.dumps(value)}`" for key, value in strategy.defaults.items())
        return f"| {strategy.name} | {strategy.summary} | {options} | {strategy.paper} |"

    page, strategies = (DOCS / "strategies.md").read_text("utf-8"), built_in().values()
    assert re.search(r"^\|---.*\n((?:\|.*\n)+)", page, re.MULTILINE)[1].splitlines() == [
        *map(row, strategies)
    ]
    *others, last = (strategy.name for strategy in strategies if not strategy.segmentation)
    assert f"work with all but {', '.join(others)} and {last}." in page


def test_every_member_of_the_pool_is_described():
    pool = Pool.from_arrays(np.ones((3, 2)))
    members = {name for name in [*vars(Pool), *vars(pool)] if not name.startswith("_")} - {"from_arrays"}
    assert members <= set(re.findall(r"`(\w+)[`(]", (DOCS / "plugins.md").read_text("utf-8")))


def test_the_plug_in_strategy_passes_its_check():
    assert "check_strategy" in run_python(DOCS / "plugins.md")


@pytest.mark.slow
def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python(DOCS / "python.md")
    assert names["pooled"].labels.tolist() == [80, 160]
    assert len(names["predictions"]) == 5
    assert set(names["comparison"].metrics.strategy) == {"random", "least_evidence"}
    board = EventAccumulator("runs/board").Reload().Scalars("uar/north")
    rows = names["logged"].metrics.query("site == 'north' and calibrated and metric == 'uar'")
    assert [point.step for point in board] == [40, 80]
    assert [point.value for point in board] == pytest.approx(rows.value.tolist())


def test_the_page_on_feal_nn_runs_and_learns():
    names = run_python(DOCS / "nn.md")
    right = names["probabilities"].argmax(axis=1) == names["digits"].target[300:]
    assert right.mean() > 0.7
    assert names["ambiguous"][right].mean() < names["ambiguous"][~right].mean()
    assert len(set(names["to_label"])) == 10


@pytest.mark.slow
def test_the_tutorial_is_stored_without_outputs_and_runs_in_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(DOCS / "tutorial.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert "72 labels: mean recall" in "".join(output.get("text", "") for output in outputs)
    pages = [output.data["text/html"] for output in outputs if "data" in output]
    for page, expected in zip(
        pages, ["Pooled UAR", "<iframe", "malignant", "disagreement", "72"], strict=True
    ):
        assert expected in page
