"""`feal export`, against `feal predict`. The inputs are prepared by the code on the model card."""

import json
import re
import textwrap

import made_up
import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image
from typer.testing import CliRunner

import feal
import feal.nn
from feal.cli.commands import app
from feal.config import presets

SMALL = {"model.backbone": "timm:test_resnet", "model.pretrained": False, "data.image_size": 32}


def exported(run, *words):
    file = run.path.parent / "model.onnx"
    CliRunner().invoke(app, ["export", str(run.path), "--out", str(file), *words], catch_exceptions=False)
    assert str(feal.__path__[0]).encode() not in file.read_bytes()
    session = onnxruntime.InferenceSession(file)
    return session, json.loads(session.get_modelmeta().custom_metadata_map["feal"])


def by_the_card(folder, recipe, about, *samples):
    """Each sample is a recipe's argument, or a tuple of them."""
    programs = re.findall(r"```python\n(.*?)```", (folder / "model.md").read_text(), re.DOTALL)
    assert "feal" not in "".join(programs)
    exec("".join(programs), names := {})
    return np.concatenate([names[recipe](about, *s if isinstance(s, tuple) else (s,)) for s in samples])


def listed(manifest):
    return [str(manifest.parent / name) for name in pd.read_csv(manifest).path]


def assert_same(session, inputs, model, source, unpadded=slice(None)):
    probabilities, alpha = session.run(None, {"input": inputs})
    np.testing.assert_allclose(session.run(None, {"input": inputs[:1]})[0], probabilities[:1], atol=1e-5)
    expected = model.predict(source)
    if "mask" in expected:
        assert (
            probabilities[unpadded].argmax(axis=1) == np.stack(expected["mask"][unpadded])
        ).mean() > 0.9999
        found = feal.nn.aleatoric(alpha.astype(float)).reshape(len(alpha), -1).mean(axis=1)
        np.testing.assert_allclose(found, expected.aleatoric, atol=1e-4)
    else:
        np.testing.assert_allclose(probabilities, expected.filter(like="probability_"), atol=1e-4)


def preset(name):
    experiment = feal.Experiment.load(presets.file(name)).model_dump(exclude_defaults=True)
    return {f"{table}.{key}": value for table, keys in experiment.items() for key, value in keys.items()}


@pytest.mark.parametrize(
    "settings",
    [
        {"calibration.validation": 0.5, "train.oversample": False},
        pytest.param({"model.head": "postnet"}, marks=pytest.mark.slow),
        pytest.param({"model.head": "analytic", "model.random_features": "auto"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_table_with_gaps_and_categories(tmp_path, settings):
    rows = pd.read_csv(source := made_up.table(tmp_path, apart=1.0))
    wards = np.where(rows.u > 0, np.where(rows.w > 0, "North", " north"), "south")
    rows.v = rows.v.where(rows.index % 7 > 0).mask(rows.index % 11 == 0, -999)
    rows.assign(Ward=wards, Stage=(rows.index % 3).where(rows.index % 5 > 0)).to_csv(source, index=False)
    run = made_up.run(
        source, tmp_path / "run", settings | {"data.missing": [-999], "data.categorical": ["Stage"]}
    )
    assert "model.head" in settings or max(run.model()[0].omega) > 1
    session, about = exported(run)
    batch = by_the_card(tmp_path, "from_table", about, pd.read_csv(source))
    assert_same(session, batch, feal.load(run.path), source)
    card = (tmp_path / "model.md").read_text()
    assert f"{made_up.pooled(run, 'uar', 's1'):.3f}" in card
    assert str(tmp_path) not in card


class Gentle(feal.nn.Head):
    """ONNX Runtime has neither ELU nor erf in float64."""

    def __init__(self, features, classes):
        super().__init__()
        self.linear = torch.nn.Linear(features, classes)

    def forward(self, features):
        return self.linear(features)

    def alpha(self, logits):
        return 3 + torch.nn.functional.elu(logits) + logits.erf()


def baseline(name):
    settings = {"model.head": "softmax", "model.baseline": name, "model.members": 2}
    return (
        settings | {"data.site": "none", "data.sites": 1} | ({"model.dropout": 0.2} if "drop" in name else {})
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"model.evidence": "softplus"},
        {"model.evidence": "relu"},
        {"model.evidence": "squared", "calibration.rule": "paper"},
        *map(baseline, ["mc-dropout", "ensemble", "early-exit", "bagging", "mahalanobis"]),
    ],
    ids=lambda settings: settings.get("model.baseline") or settings["model.evidence"],
)
@pytest.mark.slow
def test_every_evidence_and_baseline(tmp_path, settings):
    run = made_up.run(source := made_up.table(tmp_path), tmp_path / "run", settings | {"query.cycles": 1})
    session, about = exported(run)
    batch = by_the_card(tmp_path, "from_table", about, pd.read_csv(source))
    assert_same(session, batch, feal.load(run.path), source)


@pytest.mark.slow
def test_a_plug_in_head_and_the_cards_closing_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, head = made_up.table(tmp_path), f"{__file__}:Gentle"
    run = made_up.run(source, tmp_path / "run", {"model.head": head, "query.cycles": 1})
    exported(run, "--head", head)
    source.rename("rows.csv")
    card = (tmp_path / "model.md").read_text()
    recipe, closing = re.search(r"```python\n(.*?)```\n\n(.*?)\n\nThe outputs", card, re.DOTALL).groups()
    exec(recipe + textwrap.dedent(closing), names := {})
    expected = feal.load(run.path, head=head).predict("rows.csv").filter(like="probability_")
    np.testing.assert_allclose(names["probabilities"], expected, atol=1e-4)


class Untrue(Gentle):
    def alpha(self, logits):
        return 1 + (-logits if torch.compiler.is_exporting() else logits).exp()


@pytest.mark.slow
def test_a_model_that_would_answer_otherwise_is_not_written(tmp_path):
    head = f"{__file__}:Untrue"
    run = made_up.run(made_up.table(tmp_path), tmp_path / "run", {"model.head": head, "query.cycles": 1})
    with pytest.raises(feal.InputError, match="other probabilities"):
        exported(run, "--head", head)
    assert not list(tmp_path.glob("model.*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"model.head": "softmax"}, {"model.head": "analytic", "model.random_features": 65}], ids=str
)
def test_signals(tmp_path, settings):
    source = made_up.signals(tmp_path)
    run = made_up.run(source, tmp_path / "run", settings | {"query.strategy": "margin"})
    waves = np.loadtxt(source / "Waves_TEST.tsv", dtype=np.float32)[:, None, 4:]
    waves[0, 0, 5] = waves[1, 0, -3:] = np.nan
    session, about = exported(run)
    assert_same(session, by_the_card(tmp_path, "from_signal", about, *waves), feal.load(run.path), waves)


@pytest.mark.slow
def test_recordings(tmp_path):
    settings = {"data.clip_seconds": 1, "data.mels": 16, "model.width": 4, "query.cycles": 1}
    run = made_up.run(made_up.breaths(tmp_path), tmp_path / "run", settings)
    soundfile.write(file := tmp_path / "new.wav", np.random.default_rng(0).normal(0, 0.1, (4000, 2)), 11025)
    session, about = exported(run)
    assert_same(session, by_the_card(tmp_path, "from_audio", about, file), feal.load(run.path), file)


@pytest.mark.parametrize(
    ("settings", "masks", "site"),
    [
        ({}, False, None),
        pytest.param({}, True, None, marks=pytest.mark.slow),
        pytest.param(preset("few-labels") | SMALL | {"query.cycles": 2}, False, "s1", marks=pytest.mark.slow),
        pytest.param(
            preset("few-labels") | SMALL | {"query.cycles": 1, "model.views": "all"},
            False,
            None,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            preset("few-masks") | SMALL | {"query.cycles": 1, "train.rounds": 2},
            True,
            None,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["cnn", "unet", "few-labels", "all-views", "few-masks"],
)
def test_images(tmp_path, settings, masks, site):
    source = made_up.pictures(tmp_path, masks=masks)
    run = made_up.run(source, tmp_path / "run", settings)
    session, about = exported(run, *(["--site", site] if site else []))
    fine = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 300, 4), np.uint8))
    fine.save(tmp_path / "clear.png")
    (turned := Image.Exif())[0x0112] = 6
    fine.convert("RGB").save(tmp_path / "turned.jpg", exif=turned)
    new = pd.DataFrame({"path": [*pd.read_csv(source).path, "clear.png", "turned.jpg"]})
    new.to_csv(source := tmp_path / "new.csv", index=False)
    batch = by_the_card(tmp_path, "from_image", about, *listed(source))
    assert_same(session, batch, feal.load(run.path, site=site), source, slice(-2))


@pytest.mark.parametrize(
    ("dtype", "settings", "levels"),
    [
        (np.uint16, {"data.intensity": [864, 1264]}, {"uint16": [864, 1264]}),
        (np.uint16, {"data.bit_depth": 12}, {"uint16": [0, 4095]}),
        (np.float32, {}, {"other": [0, 1299]}),
    ],
)
@pytest.mark.slow
def test_images_of_more_than_8_bits(tmp_path, dtype, settings, levels):
    for n in range(16):
        pixels = np.random.default_rng(n).integers(1100, 1150 + 150 * (n % 2), (12, 12))
        pixels[0, :2] = 1100 if dtype is np.uint16 else (800, 1299)
        (folder := tmp_path / "data" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(dtype)).save(folder / f"{n}.tif")
    settings = settings | {"data.sites": 1, "query.cycles": 1, "model.backbone": "mlp"}
    run = made_up.run(tmp_path / "data", tmp_path / "run", settings)
    (session, about), file = exported(run), tmp_path / "data/b/1.tif"
    assert levels.items() <= about["black_and_white"].items()
    assert_same(session, by_the_card(tmp_path, "from_image", about, file), feal.load(run.path), file)


@pytest.mark.parametrize(
    "settings",
    [{"data.unit": "volume"}, {"data.intensity": [-1, 5]}],
    ids=["whole", "slices"],
)
@pytest.mark.slow
def test_a_scan_in_another_orientation(tmp_path, settings):
    settings = settings | {"query.cycles": 1, "query.budget": 4, "model.width": 4}
    run = made_up.run(made_up.scans(tmp_path), tmp_path / "run", settings)
    affine = np.array([[0, 0, -1, 0], [3, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    voxels = np.random.default_rng(0).normal(size=(9, 25, 30)).astype(np.float32).cumsum(axis=1)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), file := tmp_path / "new.nii")
    session, about = exported(run)
    assert_same(session, by_the_card(tmp_path, "from_nifti", about, file), feal.load(run.path), file)


@pytest.mark.parametrize("name", ["model.md", "model.onnx"])
def test_somebody_elses_file_is_not_replaced(tmp_path, name):
    run = made_up.run(made_up.table(tmp_path), tmp_path / "run", {"query.cycles": 1})
    (tmp_path / name).write_text("# Model card\n\nMine.")
    with pytest.raises(feal.InputError, match=name):
        exported(run)
    assert [file.read_text() for file in tmp_path.glob("model.*")] == ["# Model card\n\nMine."]


def test_several_labels(tmp_path):
    source, _ = made_up.findings(tmp_path)
    run = made_up.run(source, tmp_path / "run", {"calibration.validation": 0.5, "train.oversample": False})
    assert max(run.cycles()[-1].omega) > 1
    session, described = exported(run)
    inputs = pd.read_csv(source)[[column["name"] for column in described["columns"]]].to_numpy(np.float32)
    assert_same(session, inputs, feal.load(run.path), source)
    assert session.run(None, {"input": inputs})[1].shape == (360, 2, 3)


@pytest.mark.parametrize("kind", ["masks in windows", "diagnoses", "frozen"])
@pytest.mark.slow
def test_whole_volumes(tmp_path, kind):
    rng, masks = np.random.default_rng(0), kind.startswith("masks")
    voxels = rng.integers(0, 256, (12, 9, 10, 14), np.uint8)
    np.savez(
        source := tmp_path / "v.npz",
        x=voxels,
        **{"masks": voxels > 160} if masks else {"y": np.arange(12) % 2},
    )
    settings = {
        "masks in windows": {"model.patch": [9, 10, 8], "model.width": 2},
        "diagnoses": {"model.width": 2},
        "frozen": SMALL | {"model.frozen": True, "data.image_size": None},
    }[kind]
    run = made_up.run(source, tmp_path / "run", settings | {"query.budget": 2, "data.sites": 2})
    assert_same(exported(run)[0], voxels[:, None].astype(np.float32) / 255, feal.load(run.path), voxels)
