"""Which augmentation a run gets."""

import made_up
import numpy as np
import pytest

import feal
from feal.assembly.training import augmentations
from feal.schema import Encoded, Schema
from feal.targets import target_for

SHAPES = {
    "image": (3, 16, 16),
    "volume": (1, 8, 16, 16),
    "audio": (1, 16, 16),
    "signal": (1, 32),
    "table": (4,),
}


def kinds(modality, settings=None, task="classification", **form):
    schema = Schema(task=task, modality=modality, classes=["a", "b"], **{"shape": SHAPES[modality]} | form)
    experiment = feal.Experiment.load(None, settings)
    return list(augmentations(experiment, target_for(schema, experiment.model.patch)))


@pytest.mark.parametrize("modality", SHAPES)
def test_by_default_a_larger_sample_changes_only_together_with_its_mask(modality):
    assert kinds(modality) == kinds(modality, task="multilabel") == []
    if modality in ("image", "volume"):
        assert kinds(modality, task="segmentation") == ["warp"]


def test_by_default_small_images_get_grain_under_the_mlp_alone():
    small = {"shape": (3, 8, 8)}
    assert kinds("image", **small) == kinds("image", task="multilabel", **small) == ["grain"]
    assert kinds("image", task="segmentation", **small) == ["warp"]
    for settings in {"train.augment": False}, {"model.backbone": "cnn"}:
        assert kinds("image", settings, **small) == []
    assert kinds("image", {"model.backbone": "mlp"}) == []


@pytest.mark.parametrize("source", ["cifar10", "svhn", "cells"])
def test_flips_come_when_asked_for_whatever_the_data_is_called(source):
    assert kinds("image", {"data.source": source, "train.augment": True}) == ["warp", "colour"]
    assert kinds("image", {"data.source": source, "train.augment": "flips"}) == ["flip", "warp", "colour"]


def test_a_kind_that_does_not_suit_is_put_down_to_the_data_unless_freezing_is_the_cause():
    frozen = {"model.frozen": True, "train.augment": ["flip"]}
    with pytest.raises(
        feal.InputError, match=r"'flip' does not apply to signal data\. Choose from noise, stretch"
    ):
        kinds("signal", frozen)
    with pytest.raises(feal.InputError, match="'flip' does not apply to audio data"):
        kinds("table", frozen, encoded=Encoded(modality="audio", shape=SHAPES["audio"]))
    with pytest.raises(feal.InputError, match="'flip' does not apply to frozen features"):
        kinds("table", frozen, encoded=Encoded(modality="image", shape=SHAPES["image"]))


def test_the_defaults_learn_wedges_that_differ_by_a_mirror(tmp_path):
    rng, (row, column) = np.random.default_rng(0), np.indices((16, 16))
    wedge, labels = abs(row - 7.5) < column / 2 - 1, np.arange(120) % 2
    shapes = np.where(labels[:, None, None], wedge, wedge[:, ::-1])
    images = 150 * shapes[..., None] + rng.integers(60, size=(120, 16, 16, 3))
    np.savez(source := tmp_path / "wedges.npz", images=images.astype(np.uint8), y=labels)
    settings = {"data.sites": 1, "query.cycles": 1, "query.budget": 40, "train.rounds": 20, "model.width": 8}
    assert made_up.pooled(made_up.run(source, tmp_path / "run", settings), "uar") > 0.95


def test_grain_leaves_small_images_told_apart_by_their_own_noise(tmp_path):
    labels = np.arange(400) % 2
    images = 128 + np.random.default_rng(0).normal(size=(400, 8, 8)) * np.where(labels, 30, 10)[:, None, None]
    np.savez(source := tmp_path / "noise.npz", images=images.clip(0, 255).astype(np.uint8), y=labels)
    settings = {"data.sites": 1, "query.cycles": 1, "query.budget": 200, "train.rounds": 40}
    assert made_up.pooled(made_up.run(source, tmp_path / "run", settings), "uar") > 0.9
