"""DICOM, against pydicom's own pixels and against NIfTI twins."""

import gzip

import made_up
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom import pixels, uid
from pydicom.dataset import Dataset, FileMetaDataset

import feal
from feal import data
from feal.api import prediction_files
from feal.progress import silent

SECRET = "MRN-77"
RNG = np.random.default_rng(0)


def save(path, stored, syntax=None, **header):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID, file.SeriesInstanceUID, file.Modality = uid.CTImageStorage, uid.generate_uid(), "CT"
    file.set_pixel_data(stored, header.pop("shown", "MONOCHROME2"), 8 * stored.itemsize)
    file.update(header)
    if syntax:
        file.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def series(folder, voxels, directions=(1, 0, 0, 0, 1, 0), skip=(), **header):
    """`voxels` are (slices, rows, columns). Neither names nor instance numbers are in order. Gives the
    affine."""
    across, down = np.reshape(directions, (2, 3))
    step, origin, same = 3 * np.cross(across, down), np.array([5, -7, 11]), uid.generate_uid()
    for name, place in enumerate(RNG.permutation(len(voxels))):
        geometry = {"ImagePositionPatient": (origin + place * step).tolist(), "PixelSpacing": [0.5, 0.75]}
        geometry |= {
            "ImageOrientationPatient": list(directions),
            "SeriesInstanceUID": same,
            "InstanceNumber": name,
        }
        if place not in skip:
            save(folder / f"IM{name}", voxels[place], **geometry | header)
    affine = np.vstack([np.column_stack([0.75 * across, 0.5 * down, step, origin]), [0, 0, 0, 1]])
    return np.diag([-1, -1, 1, 1]) @ affine


def load(source, **settings):
    settings = {
        f"data.{key}": value for key, value in ({"source": source, "classes": ["a", "b"]} | settings).items()
    }
    return data.load(feal.Experiment.load(None, settings).data)


def as_bytes(values, black, white):
    return np.rint((np.clip(values, black, white) - black) * 255 / (white - black))


@pytest.mark.parametrize("window", [None, [-160, 240]])
def test_real_ct_slices_have_pydicoms_pixels_from_a_manifest_or_a_bare_folder(shared, window):
    folder, settings = shared / "data/ct_dicom", {"image_size": 128, "intensity": window}
    listed = load(folder, classes=None, **settings)
    bare = load(folder / "dicom_dir", **settings)
    assert len(listed) == len(bare) == 20
    assert "groups: DICOM's patient ids" in listed.reading
    for dataset in listed, bare:
        for row, path in zip(dataset.rows, dataset.column("path"), strict=True):
            file = pydicom.dcmread(path)
            shown = as_bytes(pixels.apply_modality_lut(file.pixel_array, file), *(window or (-1000, 1000)))
            expected = Image.fromarray(shown.astype(np.uint8)).resize((128, 128), Image.Resampling.BILINEAR)
            np.testing.assert_allclose(dataset.inputs.values[row, 0], expected, atol=1)


@pytest.mark.parametrize("syntax", [None, uid.RLELossless, uid.JPEG2000Lossless])
@pytest.mark.parametrize("shown", ["MONOCHROME1", "MONOCHROME2"])
def test_a_radiograph_is_shown_through_its_own_window(tmp_path, syntax, shown):
    header = {
        "Modality": "CR",
        "WindowCenter": [900, 5],
        "WindowWidth": [1000, 5],
        "RescaleSlope": 2,
        "RescaleIntercept": -50,
    }
    path = save(
        tmp_path / "1.2.840.5", RNG.integers(0, 900, (64, 48), np.uint16), syntax, shown=shown, **header
    )
    file = pydicom.dcmread(path)
    windowed = pixels.apply_voi_lut(pixels.apply_modality_lut(file.pixel_array, file), file)
    expected = as_bytes(windowed, windowed.min(), windowed.max())
    expected = 255 - expected if shown == "MONOCHROME1" else expected
    np.testing.assert_allclose(load(path).inputs.values[0, 0], expected, atol=1)


@pytest.mark.parametrize("directions", [(1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1), (-1, 0, 0, 0, 0.8, 0.6)])
@pytest.mark.parametrize(("modality", "window"), [("MR", None), ("CT", [-100, 300])])
def test_a_shuffled_series_equals_its_nifti_twin_and_takes_its_mask(tmp_path, directions, modality, window):
    voxels = RNG.integers(0, 700, (5, 12, 16), np.int16)
    affine = series(
        tmp_path / "scan", voxels, directions, Modality=modality, RescaleSlope=1, RescaleIntercept=-200
    )
    nibabel.save(nibabel.Nifti1Image(voxels.T - 200, affine), tmp_path / "scan.nii")
    nibabel.save(nibabel.Nifti1Image((voxels.T > 400).astype(np.uint8), affine), tmp_path / "mask.nii")
    both = []
    for name in "scan", "scan.nii":
        pd.DataFrame([{"path": name, "mask": "mask.nii"}]).to_csv(tmp_path / "list.csv", index=False)
        both.append(load(tmp_path / "list.csv", intensity=window))
    np.testing.assert_array_equal(*(one.inputs.values for one in both))
    np.testing.assert_array_equal(*(one.masks.stored.places for one in both))
    assert both[0].warnings == []
    np.testing.assert_array_equal(
        load(tmp_path / "scan", intensity=window).inputs.values, both[1].inputs.values
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("gap", r"IM\d and IM\d have a gap"),
        ("twice", "lie in one place"),
        ("mixed", "is mixed"),
        ("video", "MPEG2.*no decoder"),
    ],
)
def test_a_faulty_series_is_refused_by_name(tmp_path, fault, message):
    voxels, folder = RNG.integers(0, 700, (6, 8, 8), np.int16), tmp_path / "scan"
    series(folder, voxels, skip=[2] * (fault == "gap"), PatientID=SECRET)
    file = pydicom.dcmread(next(folder.iterdir()))
    if fault == "mixed":
        file.SeriesInstanceUID = uid.generate_uid()
    if fault == "video":
        file.compress(uid.RLELossless)
        file.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    if fault != "gap":
        file.save_as(file.filename if fault == "video" else folder / "extra")
    with pytest.raises(feal.InputError, match=message) as refusal:
        load(tmp_path)
    assert str(folder) in str(refusal.value)
    assert SECRET not in str(refusal.value)


def test_series_in_class_folders_are_split_by_patient_and_no_header_is_kept(tmp_path):
    for number in range(16):
        voxels = RNG.integers(0, 300, (3, 8, 8), np.int16) + 500 * (number % 2)
        series(
            tmp_path / "scans" / "ab"[number % 2] / f"study{number}",
            voxels,
            PatientID=f"{SECRET}{number // 2}",
        )
    run = made_up.run(
        tmp_path / "scans", tmp_path / "run", {"data.sites": 1, "query.budget": "50%", "train.epochs": 5}
    )
    feal.engines.conclude(run.path)
    patients = [
        set(pd.read_csv(run.site("site-1") / f"{name}.csv").id.str.extract(r"study(\d+)")[0].astype(int) // 2)
        for name in ("labels", "predictions")
    ]
    assert (len(patients[0]), len(patients[1]), patients[0] & patients[1]) == (6, 2, set())
    assert made_up.pooled(run, "uar") == 1
    assert not any(SECRET.encode() in file.read_bytes() for file in run.path.rglob("*") if file.is_file())
    assert feal.load(run.path).predict(tmp_path / "scans/b/study1").prediction.tolist() == ["b"] * 3
    assert "unused: nothing" in load(tmp_path / "scans").reading


def test_a_whole_series_is_one_sample_whose_predicted_mask_has_its_geometry(tmp_path):
    rows = []
    for number in range(4):
        voxels = RNG.integers(0, 900, (5 + number, 8, 10), np.uint16)
        affine = series(tmp_path / f"ct{number}", voxels, (0, 1, 0, 0, 0, -1), PatientID=f"{SECRET}{number}")
        nibabel.save(nibabel.Nifti1Image(np.uint8(voxels.T > 500), affine), tmp_path / f"{number}.nii")
        rows.append({"path": f"ct{number}", "mask": f"{number}.nii"})
    pd.DataFrame(rows).to_csv(tmp_path / "manifest.csv", index=False)
    run = made_up.run(tmp_path, tmp_path / "run", {"data.unit": "volume", "data.sites": 1, "query.budget": 1})
    assert run.cycles()[-1].labels == 2
    prediction_files.write(feal.load(run.path), tmp_path / "ct3", tmp_path / "out.csv", silent)
    (name,) = pd.read_csv(tmp_path / "out.csv")["mask"]
    assert nibabel.load(tmp_path / name).shape == (10, 8, 8)
    np.testing.assert_allclose(nibabel.load(tmp_path / name).affine, affine, atol=1e-5)
    assert SECRET.encode() not in gzip.decompress((tmp_path / name).read_bytes())
