"""Each head, task and strategy on a real GPU: it resumes exactly, and a CPU gives its predictions."""

import made_up
import numpy as np
import pytest
import torch

import feal
from feal import engines
from feal.api import export
from feal import query
from feal.progress import silent
from feal.storage.records import RunFolder

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error:.*deterministic"),
]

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
    "images": lambda folder: made_up.pictures(folder, size=20),
    "masks": lambda folder: made_up.pictures(folder, masks=True),
    "scans": made_up.scans,
    "outlines": lambda folder: made_up.scans(folder, masks=True),
}
CASES = {
    **{name: (name, {"query.budget": 6}) for name in DATA},
    "fcn": ("signals", {"model.backbone": "fcn", "train.augment": ["noise", "stretch", "roll"]}),
    "splice": ("audio", {"train.augment": ["splice"], "query.budget": 6}),
    "augmented": ("images", {"train.augment": ["flip", "warp", "colour"]}),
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


def experiment(source, settings):
    return feal.Experiment.load(None, made_up.quick(settings) | {"data.source": source, "device": "cuda"})


@pytest.mark.parametrize("case", CASES)
def test_a_run_resumes_exactly_and_its_model_predicts_alike_on_a_cpu_and_as_onnx(tmp_path, case):
    kind, settings = CASES[case]
    planned = experiment(source := DATA[kind](tmp_path), settings)
    for out, until in ("whole", None), ("resumed", 1), ("resumed", None):
        engines.execute(planned, tmp_path / out, silent, until)
    np.testing.assert_equal(*(RunFolder(tmp_path / out).model()[1] for out in ("whole", "resumed")))

    gpu, cpu = (feal.load(tmp_path / "whole", device=device) for device in ("cuda", "cpu"))
    answers = [model.predict(source).filter(regex="^probability_|^aleatoric") for model in (gpu, cpu)]
    np.testing.assert_allclose(*answers, atol=1e-3)
    assert export.write(cpu, tmp_path / "whole", tmp_path / "model.onnx", None).is_file()


@pytest.mark.parametrize("strategy", [strategy.name for strategy in query.available()])
def test_every_strategy_spends_its_budget(tmp_path, strategy):
    settings = {"query.strategy": strategy, "query.budget": 5}
    engines.execute(experiment(made_up.pictures(tmp_path), settings), tmp_path / "run", silent)
    assert RunFolder(tmp_path / "run").cycles()[-1].labels == 20


@pytest.mark.parametrize("masks", [False, True])
def test_it_learns(tmp_path, masks):
    settings = {"device": "cuda", "train.rounds": 40}
    folder = made_up.run(made_up.pictures(tmp_path, masks=masks), tmp_path / "run", settings)
    assert made_up.pooled(folder, "dice" if masks else "uar") > 0.8
