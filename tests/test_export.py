"""`feal export`, against `feal predict`. The inputs are prepared as the model card says, without feal."""

import json

import made_up
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import feal
from feal.cli.commands import app
from feal.config import presets

SMALL = {"model.backbone": "timm:test_resnet", "model.pretrained": False, "data.image_size": 32}


def exported(run, *words):
    file = run.path.parent / "model.onnx"
    CliRunner().invoke(app, ["export", str(run.path), "--out", str(file), *words], catch_exceptions=False)
    assert str(feal.__path__[0]).encode() not in file.read_bytes()
    session = onnxruntime.InferenceSession(file)
    return session, json.loads(session.get_modelmeta().custom_metadata_map["feal"])


def pixels(manifest, shape):
    files = [Image.open(manifest.parent / name) for name in pd.read_csv(manifest).path]
    resized = [np.asarray(file.resize(shape[:0:-1], Image.Resampling.BILINEAR)) for file in files]
    return (np.stack(resized).transpose(0, 3, 1, 2) / 255).astype(np.float32)


def assert_same(session, inputs, model, source):
    probabilities, alpha = session.run(None, {"input": inputs})
    np.testing.assert_allclose(session.run(None, {"input": inputs[:1]})[0], probabilities[:1], atol=1e-5)
    expected = model.predict(source)
    if "mask" in expected:
        assert (probabilities.argmax(axis=1) == np.stack(expected["mask"])).mean() > 0.9999
        found = feal.nn.aleatoric(alpha.astype(float)).reshape(len(alpha), -1).mean(axis=1)
        np.testing.assert_allclose(found, expected.aleatoric, atol=1e-4)
    else:
        np.testing.assert_allclose(probabilities, expected.filter(like="probability_"), atol=1e-4)


def preset(name):
    experiment = feal.Experiment.load(presets.file(name)).model_dump(exclude_defaults=True)
    return {f"{table}.{key}": value for table, own in experiment.items() for key, value in own.items()}


@pytest.mark.parametrize(
    "settings",
    [{"calibration.validation": 0.5, "train.oversample": False}, {"model.head": "postnet"}],
    ids=str,
)
def test_a_table_with_gaps_and_categories(tmp_path, settings):
    rows = pd.read_csv(source := made_up.table(tmp_path))
    rows.assign(Ward=np.where(rows.u > 0, "north", "south"), v=rows.v.where(rows.index % 7 > 0)).to_csv(
        source, index=False
    )
    run = made_up.run(source, tmp_path / "run", settings)
    assert "model.head" in settings or max(run.model()[0].omega) > 1
    (session, about), rows = exported(run), pd.read_csv(source)
    columns = [
        rows[column["name"]].map(column["categories"].index) if column["categories"] else rows[column["name"]]
        for column in about["columns"]
    ]
    assert_same(session, np.stack(columns, axis=1).astype(np.float32), feal.load(run.path), source)
    card = (tmp_path / "model.md").read_text()
    assert f"{made_up.pooled(run, 'uar', 's1'):.3f}" in card
    assert str(tmp_path) not in card


def test_signals(tmp_path):
    run = made_up.run(
        source := made_up.signals(tmp_path),
        tmp_path / "run",
        {"model.head": "softmax", "query.strategy": "margin"},
    )
    waves = np.loadtxt(source / "Waves_TEST.tsv", dtype=np.float32)[:, None, 1:]
    assert_same(exported(run)[0], waves, feal.load(run.path), waves)


@pytest.mark.parametrize(
    ("settings", "masks", "site"),
    [
        ({}, False, None),
        ({}, True, None),
        (preset("few-labels") | SMALL | {"query.cycles": 2}, False, "s1"),
        (preset("few-labels") | SMALL | {"query.cycles": 1, "model.views": "all"}, False, None),
        (preset("few-masks") | SMALL | {"query.cycles": 1, "train.rounds": 2}, True, None),
    ],
    ids=["cnn", "unet", "few-labels", "all-views", "few-masks"],
)
def test_images(tmp_path, settings, masks, site):
    source = made_up.pictures(tmp_path, masks=masks)
    run = made_up.run(source, tmp_path / "run", settings)
    session, about = exported(run, *(["--site", site] if site else []))
    assert_same(session, pixels(source, about["shape"]), feal.load(run.path, site=site), source)


def test_somebody_elses_file_is_not_replaced_by_the_card(tmp_path):
    run = made_up.run(made_up.table(tmp_path), tmp_path / "run")
    (tmp_path / "model.md").write_text("mine")
    with pytest.raises(feal.InputError, match="would replace"):
        exported(run)


def test_several_labels(tmp_path):
    source, _ = made_up.findings(tmp_path)
    run = made_up.run(source, tmp_path / "run", {"calibration.validation": 0.5, "train.oversample": False})
    assert max(run.cycles()[-1].omega) > 1
    session, described = exported(run)
    inputs = pd.read_csv(source)[[column["name"] for column in described["columns"]]].to_numpy(np.float32)
    assert_same(session, inputs, feal.load(run.path), source)
    assert session.run(None, {"input": inputs})[1].shape == (360, 2, 3)


@pytest.mark.parametrize("kind", ["masks in windows", "diagnoses", "frozen"])
def test_whole_volumes(tmp_path, kind):
    rng, masks = np.random.default_rng(0), kind.startswith("masks")
    voxels = rng.integers(0, 256, (12, 9, 10, 14), np.uint8)
    np.savez(
        source := tmp_path / "v.npz",
        x=voxels,
        **{"masks": voxels > 160} if masks else {"y": np.arange(12) % 2},
    )
    settings = {"query.budget": 2, "data.sites": 2, "model.patch": [9, 10, 8], "model.width": 2}
    run = made_up.run(
        source,
        tmp_path / "run",
        settings | (SMALL | {"model.frozen": True, "data.image_size": None} if kind == "frozen" else {}),
    )
    assert_same(exported(run)[0], voxels[:, None].astype(np.float32) / 255, feal.load(run.path), voxels)
