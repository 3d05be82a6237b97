"""The shipped experiment files, and the docs' examples."""

import re
import runpy
import shlex
from pathlib import Path

import made_up
import nbclient
import nbformat
import numpy as np
import pytest
import reference_page
import typer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from feal import Experiment, engines
from feal.cli.commands import app
from feal.config import parsing, presets
from feal.progress import silent
from feal.storage.records import RunFolder

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]
TINY = {"train.rounds": 1, "query.cycles": 2, "query.initial": 6, "query.budget": 2, "device": "cpu"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def by_name(path):
    return str(path.relative_to(ROOT))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    images, masks, others = (tmp_path_factory.mktemp(name) for name in ("images", "masks", "others"))
    return {
        "image": made_up.pictures(images, size=32),
        "masks": made_up.pictures(masks, masks=True),
        "signal": made_up.signals(others),
        "table": made_up.table(others),
        "scans": made_up.scans(tmp_path_factory.mktemp("scans"), masks=True),
    }


@pytest.mark.parametrize(
    "file", [*sorted(ROOT.glob("experiments/*.toml")), presets.file("feal")], ids=by_name
)
def test_an_experiment_file_runs_on_generated_data_of_its_kind(file, stand_ins, tmp_path):
    experiment, settings = Experiment.load(file), dict(TINY)
    source = Path(experiment.data.source).name.lower()
    if source not in ("digits", "two-clusters"):
        kind = {"ecg5000": "signal", "heart_disease": "table", "picai_marksheet": "table"}.get(
            source, "image"
        )
        stand_in = stand_ins["masks" if experiment.model.backbone == "unet" else kind]
        if experiment.data.unit == "volume":
            stand_in, settings["data.volume_size"] = stand_ins["scans"], [8, 8, 8]
        if source == "icbhi":
            stand_in = made_up.breaths(tmp_path)
        settings |= {"data.source": stand_in, "data.ood": dict.fromkeys(experiment.data.ood, str(stand_in))}
    if experiment.model.backbone not in ("auto", "mlp", "cnn", "fcn", "unet"):
        # Published backbones are slow to build, and have tests of their own.
        settings |= {"model.backbone": "timm:test_resnet", "model.pretrained": False}
    settings |= {"data.image_size": 32, "data.classes": None, "data.imbalance": None, "model.width": 4}
    settings |= {"data.only_sites": None, "data.label": "auto", "data.features": None}
    engines.execute(experiment.updated(settings), tmp_path / "run", silent)
    assert [bool(cycle.scores) for cycle in RunFolder(tmp_path / "run").cycles()] == [True, True]


def test_the_two_cluster_study_draws_its_maps(tmp_path):
    draw = runpy.run_path(ROOT / "experiments/two_clusters.py")["draw"]
    assert np.asarray(Image.open(draw(tmp_path, {"train.rounds": 5}))).std() > 20
    assert made_up.pooled(RunFolder(tmp_path / "hybrid-edl"), "uar") > 0.9


def test_the_reference_is_that_of_the_code():
    assert reference_page.PAGE.read_text(encoding="utf-8") == reference_page.page()


def test_the_results_page_shows_the_saved_results():
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    tables = runpy.run_path(ROOT / "experiments/tables.py")
    assert set(re.findall(r"<!-- (.*) -->", page)) == set(tables["TABLES"])
    assert tables["filled"](page) == page


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(ROOT / "docs/python.md", "python")), names := {})
    assert names["pooled"].labels.tolist() == [80, 160]
    assert len(names["model"].predict(names["images"])) == 5
    assert set(names["comparison"].metrics.strategy) == {"random", "least_evidence"}
    board = EventAccumulator("runs/board").Reload().Scalars("uar/north/calibrated")
    rows = names["logged"].metrics.query("site == 'north' and calibrated and metric == 'uar'")
    assert [point.step for point in board] == [40, 80]
    assert [point.value for point in board] == pytest.approx(rows.value.tolist())


def test_the_page_on_feal_nn_runs_and_learns():
    exec("\n".join(blocks(ROOT / "docs/nn.md", "python")), names := {})
    right = names["probabilities"].argmax(axis=1) == names["digits"].target[300:]
    assert right.mean() > 0.7
    assert names["ambiguous"][right].mean() < names["ambiguous"][~right].mean()
    assert len(set(names["to_label"])) == 10


def test_the_tutorial_is_stored_without_outputs_and_runs_in_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert "72 labels: mean recall" in "".join(output.get("text", "") for output in outputs)
    pages = [output.data["text/html"] for output in outputs if "data" in output]
    for page, expected in zip(
        pages, ["Pooled UAR", "<iframe", "malignant", "disagreement", "72"], strict=True
    ):
        assert expected in page


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    commands, keys = typer.main.get_command(app).commands, dict(parsing.flatten(Experiment().model_dump()))
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("feal "):
            _, name, *words = shlex.split(line.partition(" > ")[0], comments=True)
            given = commands[name].make_context(name, words).params
            assert not str(given.get("file")).startswith("experiments/") or (ROOT / given["file"]).is_file()
            for setting in (*(given.get("settings") or ()), *(given.get("vary") or ())):
                key = setting.partition("=")[0]
                assert key in keys or key.rpartition(".")[0].endswith(("ood", "options")), line
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
