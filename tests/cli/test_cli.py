import json
import subprocess
import sys
import tomllib
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from feal import cli

QUICK = [word for key, value in made_up.QUICK.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture
def feal(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["feal", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, *capsys.readouterr()

    return command


def test_help_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "feal", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "benchmark" in result.stdout
    assert "torch" not in result.stderr


def test_the_version_is_the_packages(feal):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert feal("--version")[:2] == (0, f"feal {project['version']}\n")


def test_run_report_and_predict(feal, tmp_path):
    source = made_up.table(tmp_path)
    status, out, _ = feal("run", "--data", source, *QUICK)
    assert status == 0
    assert "s2" in out
    assert str(tmp_path / "runs/table/report.html") in out
    before = (tmp_path / "runs/table/metrics.csv").read_bytes()
    assert "2 of 2 cycles are already done" in feal("run", "--data", source, *QUICK)[2]
    assert (tmp_path / "runs/table/metrics.csv").read_bytes() == before
    assert feal("report", "runs/table")[:2] == (0, out)

    pd.read_csv(source)[["z", "id", "u", "v", "w", "x", "y"]].head(7).to_csv("new.csv", index=False)
    source.unlink()
    assert feal("predict", "runs/table", "new.csv", "--out", "p.csv")[0] == 0
    written = pd.read_csv("p.csv")
    classes = ["probability_c0", "probability_c1", "probability_c2"]
    assert list(written) == [
        "id",
        "prediction",
        *classes,
        "aleatoric",
        "epistemic",
        "abstain",
        "prediction_set",
        "coverage",
    ]
    np.testing.assert_allclose(written[classes].sum(axis=1), np.ones(7))
    assert feal("predict", "runs/table", "new.csv", "--out", "new.csv")[0] == 2
    assert feal("predict", "runs/table", "new.csv", "--out", "p.csv")[0] == 0
    status, _, error = feal("predict", "runs/table", "new.csv", "--out", "runs/table/metrics.csv")
    assert (status, "something other than predictions" in error) == (2, True)
    assert (tmp_path / "runs/table/metrics.csv").read_bytes() == before


def test_predict_writes_masks_in_the_training_masks_values(feal, tmp_path):
    made_up.run(
        made_up.pictures(tmp_path, masks=True),
        tmp_path / "run",
        {"query.cycles": 1, "train.rounds": 20, "train.learning_rate": 0.02},
    )
    Image.open("47.png").resize((40, 24)).save("wide.png")
    assert feal("predict", "run", "wide.png", "--out", "out/p.csv")[0] == 0
    mask = Image.open(tmp_path / "out" / pd.read_csv("out/p.csv")["mask"][0])
    assert (mask.size, set(np.unique(mask))) == ((40, 24), {0, 255})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "query.budgte=5"], "Did you mean 'query.budget'?"),
        (["--set", "query.budget=-5"], "query.budget"),
        (["--set", "query.budget"], "KEY=VALUE"),
        (["--set", "query.strategy=entropi"], "Did you mean 'entropy'?"),
        (["--set", "query.options.neighbors=3"], "neighbours"),
        (["--set", "train.aggregation=fedavgg"], "Did you mean 'fedavg'?"),
        (["--set", "model.backbone=own.py:net"], "own.py does not exist"),
        (["--set", "model.frozen=true"], "needs a pretrained backbone"),
        (["--set", "device=cuda:99"], "no such GPU"),
        (["--set", "data.ood.far=nowhere"], "nowhere"),
        (["--data", "table.csv", "--set", "data.label=outcome"], "outcome"),
        (["--data", "nowhere.csv"], "nowhere.csv"),
        (["--engine", "ray"], "'local' or 'flower'"),
        (["nowhere.toml"], "nowhere.toml"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(feal, tmp_path, words, message):
    made_up.table(tmp_path)
    status, _, error = feal("run", *words, "--out", "out")
    assert status == 2
    assert message in error
    assert len([line for line in error.splitlines() if not line.startswith("Samples: ")]) == 1
    assert not (tmp_path / "out").exists()


def test_somebody_elses_folder_is_left_alone(feal, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    assert [
        feal(*words)[0]
        for words in (("run", "--out", "."), ("report", "."), ("predict", ".", "x", "--out", "y"))
    ] == [2] * 3
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_inspect(feal, tmp_path):
    source = made_up.table(tmp_path)
    found, rows = json.loads(feal("inspect", source, "--json")[1]), pd.read_csv(source)
    assert (found["task"], found["samples"], found["classes"]) == ("classification", 360, ["c0", "c1", "c2"])
    assert found["sites"]["s1"]["classes"] == rows[rows.site == "s1"].label.value_counts().to_dict()
    assert "simulated" in feal("inspect", "digits")[1]


def test_strategies_are_listed_with_their_papers(feal):
    status, out, _ = feal("strategies")
    assert status == 0
    assert all(word in out for word in ("typiclust", "fairfal", "CVPR 2024"))
