"""Each head, task and strategy on a GPU, or on a pretend one where there is none."""

from contextlib import nullcontext

import made_up
import numpy as np
import pytest
import torch
from pretend_gpu import pretend_gpu

import feal
from feal import engines, query
from feal.api import export
from feal.progress import silent
from feal.storage.folders import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*deterministic")]

IS_REAL = torch.cuda.is_available()
gpu = nullcontext if IS_REAL else pretend_gpu
EXPORTED = "table", "few-labels"
TIMM = {"model.backbone": "timm:test_resnet", "model.pretrained": False, "data.image_size": 32}
FROZEN = TIMM | {"model.frozen": True}
WHOLE = {"data.unit": "volume", "query.budget": 2}
SOFTMAX = {"model.head": "softmax", "query.strategy": "entropy"}
ALONE = SOFTMAX | {"data.site": "none", "data.sites": 1}
DATA = {
    "table": made_up.table,
    "labels": lambda folder: made_up.findings(folder)[0],
    "signals": made_up.signals,
    "audio": made_up.breaths,
    "images": lambda folder: made_up.pictures(folder, count=32, size=20),
    "masks": lambda folder: made_up.pictures(folder, count=24, masks=True),
    "scans": lambda folder: made_up.scans(folder, count=12),
    "outlines": lambda folder: made_up.scans(folder, count=12, masks=True),
}
CASES = {
    **{name: (name, {"query.budget": 6}) for name in DATA},
    "fcn": ("signals", {"model.backbone": "fcn", "train.augment": ["noise", "stretch", "roll"]}),
    "splice": ("audio", {"train.augment": ["splice"], "query.budget": 6}),
    "augmented": ("images", {"train.augment": ["flip", "warp", "colour"]}),
    "scaffold": (
        "images",
        {"train.optimiser": "sgd", "train.optimiser_options.momentum": 0.9, "train.aggregation": "scaffold"}
        | {"model.backbone": "cnn4", "model.width": 8, "train.loss_options.risk": "squared"},
    ),
    "float32": ("images", {"train.optimiser": "adamw", "precision": "float32", "query.budget": 6}),
    "postnet": ("table", {"model.head": "postnet"}),
    "analytic": ("table", {"model.head": "analytic", "model.personalise": True}),
    "focal": ("table", SOFTMAX | {"train.loss": "focal", "train.aggregation": "fedprox"}),
    "kafal": ("table", SOFTMAX | {"train.loss": "kafal", "train.stop_on": "uar"}),
    "mc-dropout": ("images", SOFTMAX | {"model.baseline": "mc-dropout", "model.dropout": 0.2}),
    **{
        name: ("images", ALONE | {"model.baseline": name})
        for name in ("bagging", "early-exit", "mahalanobis")
    },
    "fine-tuned": ("images", TIMM | {"model.personalise": "norm", "train.restart": False}),
    "frozen": ("images", FROZEN | {"model.views": "auto", "model.personalise": True}),
    "few-labels": ("images", FROZEN | {"model.head": "analytic", "query.first": "coverage"}),
    "decoder": ("masks", FROZEN),
    "pretrained-encoder": ("masks", TIMM),
    "diagnoses": ("scans", WHOLE),
    "frozen-scans": ("scans", WHOLE | FROZEN),
    "windows": ("outlines", WHOLE | {"model.patch": [8, 12, 12], "query.strategy": "gradnorm"}),
}
if IS_REAL:  # torch's optimiser classes ask the driver itself.
    CASES["plug-in optimiser"] = "images", {"train.optimiser": torch.optim.RMSprop}


def experiment(source, settings):
    quick = made_up.quick({"train.rounds": 2} | settings)
    return feal.Experiment.load(None, quick | {"data.source": source, "device": "cuda"})


def answers(run, source, device):
    return feal.load(run, device=device).predict(source).filter(regex="^probability_|^aleatoric")


@pytest.mark.parametrize("case", CASES)
def test_a_run_resumes_exactly_and_a_cpu_predicts_and_exports_its_model(tmp_path, case):
    kind, settings = CASES[case]
    planned, run = experiment(source := DATA[kind](tmp_path), settings), tmp_path / "whole"
    with gpu():
        for out, until in ("whole", None), ("resumed", 1), ("resumed", None):
            engines.execute(planned, tmp_path / out, silent, until)
        on_gpu = answers(run, source, "cuda")
    np.testing.assert_equal(RunFolder(run).model()[1], RunFolder(tmp_path / "resumed").model()[1])
    np.testing.assert_allclose(on_gpu, answers(run, source, "cpu"), atol=1e-3)
    if IS_REAL or case in EXPORTED:
        assert export.write(feal.load(run, device="cpu"), run, tmp_path / "model.onnx", None).is_file()


@pytest.mark.parametrize("strategy", [strategy.name for strategy in query.available()])
def test_every_strategy_spends_its_budget(tmp_path, strategy):
    settings = {"query.strategy": strategy, "query.budget": 5, "train.rounds": 1}
    with gpu():
        engines.execute(
            experiment(made_up.table(tmp_path, rows=60, sites=2), settings), tmp_path / "run", silent
        )
    assert RunFolder(tmp_path / "run").cycles()[-1].labels == 20


@pytest.mark.skipif(not IS_REAL, reason="needs a GPU")
@pytest.mark.parametrize("masks", [False, True])
def test_it_learns(tmp_path, masks):
    settings = {"device": "cuda", "train.rounds": 40}
    folder = made_up.run(made_up.pictures(tmp_path, masks=masks), tmp_path / "run", settings)
    assert made_up.pooled(folder, "dice" if masks else "uar") > 0.8


def test_the_pretend_gpu_refuses_what_a_real_one_does_and_a_run_uses_it(tmp_path):
    with pretend_gpu() as device:
        layer = torch.nn.Linear(2, 2).to("cuda")
        with pytest.raises(RuntimeError, match="same device"):
            layer(torch.ones(1, 2))
        with pytest.raises(TypeError, match="numpy"):
            layer(torch.ones(1, 2, device="cuda")).detach().numpy()
        engines.execute(experiment(made_up.table(tmp_path), {"query.cycles": 1}), tmp_path / "run", silent)
    assert device.operations > 100
