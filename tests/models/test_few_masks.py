"""Segmentation from pretrained encoders."""

import made_up
import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import feal
from feal import InputError, engines, query
from feal.assembly.networks import build
from feal.cli.commands import app
from feal.config import ModelConfig
from feal.methods.feal import loss
from feal.models import encoders, frozen_maps
from feal.models.frozen_maps import Cached, Frozen
from feal.progress import silent
from feal.schema import Schema
from feal.targets import Segmentation

RESNET = {"model.backbone": "timm:test_resnet", "model.pretrained": False, "model.width": 16}
FROZEN = RESNET | {
    "model.frozen": True,
    "train.rounds": 3,
    "train.batch_size": 4,
    "query.budget": 6,
    "query.cycles": 2,
    "query.strategy": "class-coverage",
    "calibration.enabled": False,
}
ENCODER = """
import pathlib, torch

def encoder(shape):
    torch.manual_seed(int(pathlib.Path("{folder}/seed").read_text()))
    return torch.nn.Conv2d(shape[0], 12, 4, 4)
"""


def masks_of(shape):
    scaling = {"mean": [0.5] * shape[0], "std": [0.2] * shape[0]}
    return Segmentation(
        Schema(task="segmentation", modality="image", shape=shape, classes=list("abc"), **scaling)
    )


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def source(tmp_path):
    return made_up.pictures(tmp_path, masks=True)


def kept(tmp_path):
    return {file: file.stat().st_mtime_ns for file in tmp_path.glob("cache/decoded/*/*.maps")}


def decoded(count, *shape):
    return torch.randint(256, (count, *shape), generator=torch.Generator().manual_seed(0)) / 255


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("backbone", "shape"),
    [
        ("timm:test_resnet", (3, 37, 50)),
        ("timm:test_resnet", (1, 8, 8)),
        ("timm:test_efficientnet", (2, 40, 24)),
        ("timm:test_convnext", (3, 65, 64)),
        ("timm:test_vit", (1, 37, 50)),
        ("timm:test_mambaout", (4, 64, 96)),
    ],
)
def test_an_encoder_gives_a_dirichlet_per_pixel_and_learns_unless_frozen(backbone, shape, frozen):
    config = ModelConfig(backbone=backbone, pretrained=False, frozen=frozen, width=16)
    network, images = build(config, masks_of(shape)), torch.rand(2, *shape)
    network.train()(images).square().mean().backward()
    assert all(parameter.grad.any() for parameter in network.backbone.decoder.parameters())
    assert any(name.startswith("backbone.encoder") for name in network.weights()) != frozen
    assert any(p.grad is not None for p in network.backbone.encoder.parameters()) != frozen
    assert any(module.training for module in network.backbone.encoder.modules()) != frozen
    alpha, vectors = network.eval().predict(images)
    assert (alpha.shape, vectors.ndim) == ((2, 3, *shape[1:]), 2)
    torch.testing.assert_close(alpha, network.head.alpha(network(images).double()))


def test_a_model_with_its_channels_last_gives_maps_of_the_images_proportions():
    maps = encoders.create("timm:test_mambaout", False, (3, 64, 96))(torch.rand(1, 3, 64, 96))
    assert [tuple(m.shape[2:]) for m in maps] == [(16, 24), (8, 12), (4, 6), (2, 3)]


def test_each_scan_of_a_place_is_encoded_as_a_grey_image():
    encoder, scans = encoders.create("timm:test_resnet", False, (2, 32, 32)).eval(), torch.rand(3, 2, 32, 32)
    apart = [encoder(scan.expand(-1, 3, -1, -1))[-1] for scan in scans.split(1, dim=1)]
    torch.testing.assert_close(encoder(scans)[-1], torch.cat(apart, dim=1), atol=1e-3, rtol=1e-3)


def test_cached_maps_are_the_encoders_whatever_the_batch_and_a_damaged_file_is_made_anew(tmp_path):
    arguments, images = ("timm:test_resnet", False, (3, 40, 24)), decoded(5, 3, 40, 24)
    cached = Cached(*arguments, "digest")
    first = cached(images)
    torch.testing.assert_close(first, Frozen(*arguments)(images), atol=5e-3, rtol=2e-3)
    files = kept(tmp_path)
    torch.testing.assert_close(cached(images[3:]), [m[3:] for m in first], atol=0, rtol=0)
    assert len(files) == 5
    assert kept(tmp_path) == files
    for file in files:
        file.write_bytes(file.read_bytes()[:100])
    torch.testing.assert_close(cached(images), first, atol=0, rtol=0)


def test_a_randomly_changed_image_is_encoded_but_not_kept(tmp_path):
    arguments, images = ("timm:test_resnet", False, (3, 16, 16)), decoded(2, 3, 16, 16) * 0.999
    torch.testing.assert_close(
        Cached(*arguments, "")(images), Frozen(*arguments)(images), atol=5e-3, rtol=2e-3
    )
    assert not kept(tmp_path)


def test_the_penalty_on_a_lattice_is_the_whole_one_where_the_image_is_in_blocks():
    def blocks(values):
        return values.repeat_interleave(4, -1).repeat_interleave(4, -2)

    logits, masks = blocks(torch.randn(2, 3, 5, 6)), blocks(torch.randint(3, (2, 5, 6)))
    whole, sampled = (loss.segmentation(logits, 1 + logits.exp(), masks, 10, 1, s) for s in (1, 4))
    torch.testing.assert_close(sampled, whole, atol=1e-5, rtol=1e-5)


def test_a_frozen_run_learns_resumes_from_the_cache_and_predicts_without_it(source, tmp_path, monkeypatch):
    settings = FROZEN | {"train.rounds": 12, "train.restart": False}
    whole = made_up.run(source, tmp_path / "whole", settings)
    assert made_up.pooled(whole, "dice") > 0.85
    assert not any("encoder" in name for name in whole.model()[1])
    files = kept(tmp_path)
    assert f"feature maps of {len(files)} images" in CliRunner().invoke(app, ["cache"]).output

    test = pd.read_csv(source).query("split == 'test'")
    masks = feal.load(whole.path).predict(source)["mask"][test.index]
    truths = [np.array(Image.open(tmp_path / name)) > 0 for name in test["mask"]]
    scores = [2 * (m * t).sum() / (m.sum() + t.sum()) for m, t in zip(masks, truths, strict=True)]
    assert np.mean(scores) == pytest.approx(made_up.pooled(whole, "dice"), abs=0.005)

    monkeypatch.setattr(Cached, "_encode", None)
    experiment = whole.run().experiment
    engines.execute(experiment, tmp_path / "again", silent, until=1)
    engines.execute(experiment, tmp_path / "again", silent)
    assert (tmp_path / "again/metrics.csv").read_text() == (whole.path / "metrics.csv").read_text()
    assert kept(tmp_path) == files


@pytest.mark.slow
def test_a_unet_on_a_timm_encoder_is_fine_tuned_and_saved_whole(source, tmp_path):
    settings = FROZEN | {"model.frozen": False, "train.rounds": 15, "train.learning_rate": 0.01}
    folder = made_up.run(source, tmp_path / "run", settings | {"query.cycles": 1, "query.budget": 12})
    assert made_up.pooled(folder, "dice") > 0.8
    assert any("encoder" in name for name in folder.model()[1])
    assert feal.load(folder.path).predict(source)["mask"][0].shape == (16, 16)
    assert not kept(tmp_path)


@pytest.mark.parametrize("strategy", [found.name for found in query.available() if found.segmentation])
def test_every_strategy_for_masks_works_on_a_frozen_encoder(strategy, source, tmp_path):
    (tmp_path / "encoder.py").write_text(ENCODER.format(folder=tmp_path))
    (tmp_path / "seed").write_text("0")
    settings = {"model.backbone": f"{tmp_path}/encoder.py:encoder", "query.strategy": strategy}
    folder = made_up.run(source, tmp_path / "run", FROZEN | settings | {"train.rounds": 1, "query.budget": 2})
    assert folder.cycles()[-1].labels == 8


def test_other_weights_give_other_maps_and_are_refused_by_a_model_that_was_fitted(source, tmp_path):
    (tmp_path / "encoder.py").write_text(ENCODER.format(folder=tmp_path))
    backbone = f"{tmp_path}/encoder.py:encoder"
    settings = FROZEN | {"model.backbone": backbone, "query.cycles": 1}
    for seed in "01":
        (tmp_path / "seed").write_text(seed)
        made_up.run(source, tmp_path / seed, settings)
    assert len({file.parent for file in kept(tmp_path)}) == 2
    assert len({file.read_bytes() for file in kept(tmp_path)}) == len(kept(tmp_path))
    with pytest.raises(InputError, match="other weights"):
        feal.load(tmp_path / "0", backbone=backbone).predict(source)
    with pytest.raises(InputError, match="other weights"):
        made_up.run(source, tmp_path / "0", settings)


@pytest.mark.slow
def test_oblong_slices_with_two_classes_go_through_training_the_report_and_prediction(tmp_path):
    rng = np.random.default_rng(0)
    for folder in ("imagesTr", "labelsTr"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for case in range(8):
        mask, (x, y) = np.zeros((24, 40, 4), np.uint8), rng.integers(0, 8, 2)
        mask[x : x + 14, y : y + 12, 1:], mask[x : x + 14, y + 18 : y + 30, 1:] = 1, 2
        volume = (300 * mask.astype(float) + rng.normal(100, 20, mask.shape)).astype(np.int16)
        for folder, values in ("imagesTr", volume), ("labelsTr", mask):
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), tmp_path / f"data/{folder}/{case}.nii.gz")
    settings = FROZEN | {"data.source": str(tmp_path / "data"), "data.sites": 2, "train.rounds": 25}
    result = feal.run(feal.Experiment.load(None, settings | {"train.learning_rate": 0.01}), tmp_path / "run")
    last = result.metrics.query("cycle == 2 and metric.str.startswith('dice_')")
    assert last.groupby("metric").value.min().gt(0.8).tolist() == [True, True]
    assert len(kept(tmp_path)) == 32
    assert list((tmp_path / "run/figures").glob("*outline*"))
    masks = np.stack(feal.load(tmp_path / "run").predict(tmp_path / "data/imagesTr")["mask"])
    assert (sorted(masks.shape), np.unique(masks).tolist()) == ([24, 32, 40], [0, 1, 2])


def test_a_saved_network_is_plain_torch_and_can_be_traced():
    config = ModelConfig(backbone="timm:test_vit", pretrained=False, frozen=True, width=16)
    network, images = build(config, masks_of((1, 20, 37))).eval(), torch.rand(3, 1, 20, 37)
    assert not any(isinstance(module, frozen_maps.Cached) for module in network.modules())
    exported = torch.export.export(network, (torch.zeros_like(images),)).module()
    torch.testing.assert_close(exported(images), network(images))


@pytest.mark.parametrize("backbone", ["resnet18", "unet", "dinov2_small"])
def test_a_backbone_that_is_no_encoder_is_refused(backbone):
    with pytest.raises(InputError, match=r'no pretrained encoder.*Name "dinov2-small"'):
        build(ModelConfig(backbone=backbone, frozen=True), masks_of((3, 32, 32)))
