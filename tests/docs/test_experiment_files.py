"""The experiment files that ship in experiments/, on generated data."""

import runpy
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
from manual import ROOT, by_name
from PIL import Image

from feal import Experiment, engines
from feal.config import presets
from feal.progress import silent
from feal.storage.folders import RunFolder

FILES = [*sorted(ROOT.glob("experiments/*.toml")), presets.file("feal")]
QUICK = ("strategies_heart", "ecg5000_hybrid_edl", "two_clusters")
TINY = {"train.rounds": 1, "query.cycles": 2, "query.initial": 6, "query.budget": 2, "device": "cpu"}
NAMES_IN_THE_REAL_DATA = dict.fromkeys(["data.classes", "data.imbalance", "data.only_sites", "data.features"])
SPLIT_BY_FEAL = ("fed_camelyon", "fed_polyp", "fed_prostate")


def like_its_data(experiment, folder):
    """The settings that put small generated data of the same kind in place of the experiment's."""
    name = Path(experiment.data.source).name.lower()
    if name in ("digits", "two-clusters"):
        return {}
    settings = {}
    if name == "ecg5000":
        source = made_up.signals(folder)
    elif name in ("heart_disease", "picai_marksheet"):
        source = made_up.table(folder)
    elif name == "icbhi":
        source = made_up.breaths(folder)
    elif name == "hippocampus":
        source, settings = made_up.scans(folder, masks=True), {"data.volume_size": [8, 8, 8]}
    elif name == "fed_prostate":
        source, settings = made_up.scans(folder, masks=True), {"data.image_size": 32}
    else:
        masks = experiment.model.backbone == "unet"
        source, settings = made_up.pictures(folder, size=32, masks=masks), {"data.image_size": 32}
    if experiment.data.unknown:
        listed = pd.read_csv(source)
        listed.assign(label=listed.label.mask(listed.index % 5 == 0, "photograph")).to_csv(
            source, index=False
        )
    if name in SPLIT_BY_FEAL:
        pd.read_csv(source).drop(columns="split").to_csv(source, index=False)
    if experiment.data.sites:
        settings["data.site"] = "none"
    ood = dict.fromkeys(experiment.data.ood, str(source))
    return settings | NAMES_IN_THE_REAL_DATA | {"data.source": source, "data.ood": ood, "data.label": "auto"}


@pytest.mark.parametrize(
    "file", [pytest.param(f, marks=[] if f.stem in QUICK else pytest.mark.slow) for f in FILES], ids=by_name
)
def test_an_experiment_file_runs_on_generated_data_of_its_kind(file, tmp_path):
    experiment = Experiment.load(file)
    settings = TINY | like_its_data(experiment, tmp_path)
    if experiment.model.backbone in ("auto", "mlp", "cnn", "fcn", "unet"):
        settings["model.width"] = 4
    else:
        # Published backbones are slow to build, and have tests of their own.
        settings |= {"model.backbone": "timm:test_resnet", "model.pretrained": False}
    if experiment.model.head == "analytic":
        del settings["train.rounds"]
    engines.execute(experiment.updated(settings), tmp_path / "run", silent)
    assert [bool(cycle.scores) for cycle in RunFolder(tmp_path / "run").cycles()] == [True, True]


@pytest.mark.slow
def test_the_two_cluster_study_draws_its_maps(tmp_path):
    draw = runpy.run_path(ROOT / "experiments/two_clusters.py")["draw"]
    assert np.asarray(Image.open(draw(tmp_path, {"train.rounds": 5}))).std() > 20
    assert made_up.pooled(RunFolder(tmp_path / "hybrid-edl"), "uar") > 0.9
