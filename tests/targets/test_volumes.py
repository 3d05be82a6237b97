"""Whole volumes: read, learnt from, queried and predicted as one."""

import made_up
import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from monai.metrics import compute_hausdorff_distance
from torch.nn import functional

import feal
from feal import data, query
from feal.api import prediction_files
from feal.assembly import runner_for
from feal.config import DataConfig
from feal.data.media import native, volumes
from feal.metrics.segmentation import hd95
from feal.models.frozen import Encoder
from feal.progress import silent
from feal.schema import Schema

WHOLE = {"data.unit": "volume", "query.budget": 2, "calibration.enabled": False}
SMALL = {"model.backbone": "timm:test_resnet", "model.pretrained": False, "model.frozen": True}
TURNS = [np.diag([1.0, 2, 3]), np.diag([-1.0, 2, -3]), np.array([[0, 0, 4.0], [-1, 0, 0], [0, 0.5, 0]])]


def load(source, **settings):
    return data.load(DataConfig(source=str(source), **{"unit": "volume"} | settings))


def schema_of(*shape):
    scaling = {"mean": [0.0], "std": [1.0]}
    return Schema(task="segmentation", modality="volume", shape=(1, *shape), classes=list("abc"), **scaling)


@pytest.fixture(scope="module")
def outlined(tmp_path_factory):
    return made_up.scans(tmp_path_factory.mktemp("outlined"), masks=True)


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    return made_up.scans(tmp_path_factory.mktemp("diagnosed"), count=32)


def test_a_volume_is_its_slices_stacked_and_is_resized_as_torch_does(diagnosed):
    sliced = load(diagnosed, unit="slice", image_size=24, fit="stretch", spacing="none")
    whole = load(diagnosed, volume_size=[12, 24, 24])
    assert "data.unit=volume" in sliced.warnings[0]
    assert (len(sliced), len(whole), whole.warnings) == (32 * 12, 32, [])
    np.testing.assert_allclose(whole.inputs.values.ravel() * 1.0, sliced.inputs.values.ravel(), atol=1)
    assert load(diagnosed).shape == (1, 12, 18, 22)
    deeper = functional.interpolate(torch.tensor(whole.inputs.values * 1.0), (30, 24, 24), mode="trilinear")
    np.testing.assert_allclose(load(diagnosed, volume_size=[30, 24, 24]).inputs.values, deeper, atol=1.01)


def test_arrays_stacks_and_nifti_files_give_the_same_volumes(tmp_path):
    voxels, labels = np.random.default_rng(0).integers(0, 256, (4, 9, 10, 11), np.uint8), np.arange(4) % 2
    np.savez(tmp_path / "organ.npz", train_images=voxels, train_labels=labels[:, None])
    np.savez(tmp_path / "channels.npz", x=voxels[..., None], y=labels)
    for number, volume in enumerate(voxels):
        tifffile.imwrite(tmp_path / f"{number}.tif", volume)
        (tmp_path / f"{number}.nii.gz").write_bytes(volumes.as_nifti(volume, None))
    for suffix in "tif", "nii.gz":
        paths = [f"{number}.{suffix}" for number in range(4)]
        pd.DataFrame({"path": paths, "label": labels}).to_csv(tmp_path / f"{suffix}.csv", index=False)
    found = [load(tmp_path / name, unit="slice") for name in ("organ.npz", "channels.npz")]
    for dataset in *found, load(tmp_path / "tif.csv"), load(tmp_path / "nii.gz.csv", intensity=[0.0, 255.0]):
        np.testing.assert_allclose(
            dataset.inputs.scaled(np.arange(4), (1, 9, 10, 11)) * 255, voxels[:, None], atol=1e-3
        )


@pytest.mark.parametrize("turn", TURNS)
def test_a_mask_goes_back_onto_its_scans_own_grid_and_its_size_is_in_millimetres(tmp_path, turn):
    mask, affine = (
        np.random.default_rng(0).integers(0, 3, (7, 8, 9), np.uint8),
        nibabel.affines.from_matvec(turn, [5, 6, 7]),
    )
    scan = nibabel.Nifti1Image(mask, affine)
    scan.header["descrip"] = b"Jane"
    nibabel.save(scan, path := str(tmp_path / "scan.nii.gz"))
    upright = volumes.read_mask(path, path).places
    (tmp_path / "mask.nii.gz").write_bytes(
        native.NativeVolume(path).mask_file(upright, [["0"], ["1"], ["300"]])[0]
    )
    written = nibabel.load(tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(written.dataobj, np.array([0, 1, 300])[mask])
    np.testing.assert_allclose(written.affine, affine)
    assert written.header["descrip"] == b""
    sizes = dict(zip(mask.shape, scan.header.get_zooms(), strict=True))
    np.testing.assert_allclose(volumes.millimetres(path), [side * sizes[side] for side in upright.shape])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_hd95_in_millimetres_is_monais():
    first, second = np.zeros((2, 12, 14, 16), bool)
    first[2:7, 3:9, 0:11], second[4:11, 2:6, 5:14] = True, True
    pair = (torch.from_numpy(mask[None, None]) for mask in (first, second))
    expected = compute_hausdorff_distance(*pair, True, percentile=95, spacing=[3.0, 0.5, 0.8])
    assert hd95(first, second, np.array([3, 0.5, 0.8])) == pytest.approx(expected.item())


def test_windows_cover_a_volume_with_what_the_network_gives_for_each_patch():
    network = runner_for(feal.Experiment(model={"patch": [8, 8, 8]}), schema_of(8, 8, 14)).template.eval()
    volume = torch.rand(1, 1, 8, 8, 14)
    with torch.no_grad():
        whole, left, right = network(volume), network(volume[..., :8]), network(volume[..., 6:])
    torch.testing.assert_close(whole[..., :6], left[..., :6])
    torch.testing.assert_close(whole[..., 8:], right[..., 2:])


@pytest.mark.parametrize("patch", [[64, 64, 64], [8, 16, 16]], ids=["whole", "patches"])
@pytest.mark.slow
def test_masks_are_learnt_scored_in_millimetres_and_predicted_as_nifti_files(outlined, tmp_path, patch):
    settings = WHOLE | {
        "model.patch": patch,
        "train.rounds": 8,
        "train.epochs": 2,
        "train.learning_rate": 0.02,
    }
    settings |= {"train.restart": False, "data.volume_size": [12, 18, 20], "data.source": outlined}
    result = feal.run(feal.Experiment.load(None, made_up.QUICK | settings), tmp_path / "run")
    scores = result.metrics.query("cycle == 2 and site == ''").set_index("metric")
    assert set(scores.labels) == {8}
    assert scores.value.dice > 0.8
    assert "HD95 (mm)" in result.report.read_text()
    assert (tmp_path / "run/figures/outlines-1.svg").exists()

    model, files = feal.load(tmp_path / "run"), pd.read_csv(outlined)
    prediction_files.write(model, outlined, tmp_path / "out.csv", silent)
    assert model.predict(outlined)["mask"][0].shape == (12, 18, 20)
    distances = []
    for row, name in enumerate(pd.read_csv(tmp_path / "out.csv")["mask"]):
        assert name == f"out_masks/{row}.nii.gz"
        found, truth = nibabel.load(tmp_path / name), nibabel.load(outlined.parent / files["mask"][row])
        np.testing.assert_array_equal(found.affine, truth.affine)
        assert (found.get_fdata() == truth.get_fdata()).mean() > 0.95
        distance = hd95(found.get_fdata() > 0, truth.get_fdata() > 0, np.array([1, 1, 2]))
        distances += [distance] * (files.split[row] == "test")
    assert scores.value.hd95mm == pytest.approx(np.mean(distances))


@pytest.mark.parametrize(
    "model", [{"train.rounds": 10}, SMALL | {"model.head": "analytic"}], ids=["cnn", "frozen"]
)
def test_a_diagnosis_is_paid_for_and_predicted_once_for_each_scan(diagnosed, tmp_path, model):
    run = made_up.run(diagnosed, tmp_path, WHOLE | model | {"query.budget": 4})
    assert run.cycles()[-1].labels == 16
    assert set(pd.read_csv(run.site("s0") / "labels.csv").id) <= set(pd.read_csv(diagnosed).path)
    predicted, rows = feal.load(tmp_path).predict(diagnosed), pd.read_csv(diagnosed)
    assert predicted.id.tolist() == rows.path.tolist()
    assert (predicted.prediction == rows.label).mean() > 0.8


def test_frozen_features_are_the_mean_and_maximum_over_slices():
    experiment, volume = feal.Experiment.load(None, SMALL), torch.rand(1, 1, 40, 32, 32)
    slices = Encoder(experiment, (1, 32, 32), audio=False)(volume[0].transpose(0, 1))
    pooled = Encoder(experiment, volume.shape[1:], audio=False)(volume)
    np.testing.assert_allclose(
        pooled[0], np.append(slices.mean(axis=0), slices.max(axis=0)), rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize(
    "name", [name for name, own in query.registry.built_in().items() if own.segmentation]
)
def test_each_strategy_for_masks_chooses_among_volumes(name):
    rng = np.random.default_rng(0)
    alpha, features = 1 + 5 * rng.random((3, 9, 2, 4, 5, 6)), rng.random((9, 3))
    pool = feal.Pool.from_arrays(
        *alpha[:2],
        features,
        features[:2],
        previous_alpha=alpha[2],
        gradient_norms=features[:, 0],
        pixels="boundary",
    )
    assert len(set(feal.select(name, pool, 3))) == 3


@pytest.mark.slow
def test_a_run_takes_new_scans_though_they_change_the_usual_size(tmp_path):
    rows = pd.read_csv(source := made_up.scans(tmp_path, masks=True))
    rows[rows.index % 3 == 0].to_csv(source, index=False)
    before = made_up.run(source, tmp_path / "run", WHOLE | {"query.cycles": 1}).run().agreed.shape
    rows.to_csv(source, index=False)
    run = made_up.run(source, tmp_path / "run", WHOLE)
    assert run.run().agreed.shape == before != load(source).shape
    assert "samples" in [change.kind for change in run.run().changes]


def test_a_volume_size_for_slices_is_refused(outlined, tmp_path):
    with pytest.raises(feal.InputError, match="To read scans whole"):
        made_up.run(outlined, tmp_path / "run", {"data.unit": "slice", "data.volume_size": [4, 8, 8]})


def test_scans_in_another_plane_bring_a_warning(tmp_path):
    source = made_up.scans(tmp_path, count=4)
    nibabel.save(nibabel.Nifti1Image(np.ones((4, 9, 9)), np.diag([5, 1, 1, 1])), tmp_path / "3.nii.gz")
    assert load(source).warnings[0].startswith("1 volumes have their slices in another plane")


def test_what_holds_no_volumes_or_cannot_take_them_is_refused(outlined, diagnosed, tmp_path):
    for source, settings, message in (
        (made_up.pictures(tmp_path, count=4), {}, "holds 2-D images"),
        (made_up.table(tmp_path), {}, "holds rows"),
        (outlined, SMALL, "segments 2-D images"),
        (outlined, SMALL | {"model.frozen": False}, "segments 2-D images"),
        (diagnosed, SMALL | {"model.frozen": False}, "model.frozen = true"),
    ):
        with pytest.raises(feal.InputError, match=message):
            made_up.run(source, tmp_path / "run", WHOLE | settings)
