"""DICOM, against pydicom's own pixels and against NIfTI twins."""

import gzip
import importlib.util
import itertools
from pathlib import Path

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
from feal.data.media import dicom, file_warnings, images, volumes
from feal.progress import silent

SECRET = "MRN-77"
AS_BYTES = {"intensity_rule": "bytes", "fit": "stretch", "spacing": "none"}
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
    folder, settings = shared / "data/ct_dicom", {"image_size": 128, "intensity": window, **AS_BYTES}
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
        voxels = RNG.integers(-400, -100, (3, 8, 8), np.int16) + 300 * (number % 2)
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


def slices_at(folder, voxels, positions, directions=(1, 0, 0, 0, 1, 0), **header):
    same = {"SeriesInstanceUID": uid.generate_uid(), "ImageOrientationPatient": list(directions)}
    for name, place in enumerate(RNG.permutation(len(voxels))):
        position = {"ImagePositionPatient": np.asarray(positions[place], float).tolist()}
        save(folder / f"{name}.dcm", voxels[place], **same | position | header)
    return str(folder)


def group(**sequences):
    """A functional group, from the attributes of each sequence's one item."""
    made = Dataset()
    for name, attributes in sequences.items():
        (item := Dataset()).update(attributes)
        setattr(made, f"{name}Sequence", [item])
    return made


def enhanced(path, voxels, directions=(1, 0, 0, 0, 1, 0), places=None):
    """The twin of `series` as one file. Its frames are shuffled, and each has an intercept of its own."""
    step, order = 3 * np.cross(directions[:3], directions[3:]), RNG.permutation(len(voxels))
    own = [
        group(
            PlanePosition={
                "ImagePositionPatient": ([5, -7, 11] + step * (places[k] if places else k)).tolist()
            },
            PixelValueTransformation={"RescaleSlope": 1, "RescaleIntercept": -10 * int(k)},
        )
        for k in order
    ]
    shared = group(
        PlaneOrientation={"ImageOrientationPatient": list(directions)},
        PixelMeasures={"PixelSpacing": [0.5, 0.75]},
    )
    stored = (voxels[order] + 10 * order[:, None, None]).astype(np.int16)
    return str(
        save(path, stored, PerFrameFunctionalGroupsSequence=own, SharedFunctionalGroupsSequence=[shared])
    )


@pytest.mark.parametrize("directions", [(1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1), (-1, 0, 0, 0, 0.8, 0.6)])
def test_frames_with_positions_equal_their_nifti_twin(tmp_path, directions):
    voxels = RNG.integers(-500, 700, (5, 6, 8), np.int16)
    nibabel.save(
        nibabel.Nifti1Image(voxels.T, series(tmp_path / "a", voxels, directions)), tmp_path / "a.nii"
    )
    twins = enhanced(tmp_path / "a.dcm", voxels, directions), str(tmp_path / "a.nii")
    assert dicom.is_volume(twins[0])
    np.testing.assert_array_equal(*map(volumes.read_values, twins))
    assert volumes.share_a_grid(*twins)


def test_frames_in_one_place_are_a_film(tmp_path):
    voxels = RNG.integers(0, 700, (4, 6, 8), np.int16)
    assert not dicom.is_volume(enhanced(tmp_path / "film.dcm", voxels, places=[0, 0, 0, 0]))
    assert not dicom.is_volume(save(tmp_path / "stack.dcm", voxels))


TWO_STEPS = [0, 2.5, 5, 7.5, 10, 15, 20, 25]


@pytest.mark.parametrize(
    "heights",
    [TWO_STEPS, [0, 5, 10, 15, 17.5, 20, 22.5, 25], [0, 2.5, 5, 7.5, 8, 13, 18, 23], [0, 2.5, 5, 10]],
)
def test_a_series_with_two_steps_is_resampled_to_the_finer(tmp_path, heights):
    ramp = np.broadcast_to(np.int16(np.multiply(heights, 20))[:, None, None], (len(heights), 4, 4))
    scan = slices_at(tmp_path, ramp, [(0, 0, z) for z in heights], SliceThickness=5)
    (values,) = volumes.read_values(scan)
    count = round(heights[-1] / 2.5) + 1
    np.testing.assert_allclose(values[:, 1, 1], 20 * np.linspace(0, heights[-1], count), atol=0.02)
    assert volumes.millimetres(scan)[0] / count == pytest.approx(heights[-1] / (count - 1))


@pytest.mark.parametrize("form", ["a slice for each frame", "upside down", "even", "series"])
def test_a_mask_lands_at_its_height_in_a_series_with_two_steps(tmp_path, form):
    heights = np.arange(0, 25.1, 1.25) if form == "even" else np.array(TWO_STEPS)
    drawn = np.zeros((len(heights), 4, 6), np.uint8)
    drawn[(heights >= 5) & (heights <= 10), 1, 2], drawn[heights == 25, 3, 0] = 1, 2
    positions = [(3, 4, z) for z in TWO_STEPS]
    scan = slices_at(tmp_path / "scan", np.zeros((8, 4, 6), np.int16), positions)
    # Converters spread uneven slices evenly between the first and the last.
    affine = nibabel.affines.from_matvec(np.diag([-1, -1, 25 / (len(heights) - 1)]), (-3, -4, 0))
    mask = nibabel.Nifti1Image(drawn.T, affine)
    nibabel.save(mask.slicer[::-1, :, ::-1] if form == "upside down" else mask, tmp_path / "mask.nii")
    path = slices_at(tmp_path / "mask", drawn, positions) if form == "series" else str(tmp_path / "mask.nii")
    places = volumes.read_mask(path, scan).places
    assert places[[1, 2, 3, 4, 6], 1, 2].tolist() == [0, 1, 1, 1, 0]
    assert places[[8, 10], 3, 0].tolist() == [0, 2]


def test_slices_that_are_shifted_against_each_other_are_refused(tmp_path):
    positions = [(0, 0, 0), (0, 0, 2), (0, 0, 4), (9, 0, 6), (9, 0, 8)]
    with pytest.raises(feal.InputError, match="are shifted"):
        dicom.Series.of(slices_at(tmp_path, np.zeros((5, 4, 4), np.int16), positions))


def tilted_ball(folder, origin=(-16, -16, 40)):
    """A ball in a series whose gantry is tilted by 25°, and its mask on a square grid of the same shape."""
    cos, sin = np.cos(np.radians(25)), np.sin(np.radians(25))
    sheared = np.array([[1, 0, 0], [0, cos, -sin], [0, 0, 3]])
    square = np.array([*sheared[:2], [0, 3 * cos * sin, 3 * cos * cos]])
    cells = np.moveaxis(np.indices((32, 32, 12)), 0, -1)
    seen, drawn = (np.linalg.norm(cells @ a - [16, 16, 8] @ sheared, axis=-1) < 5 for a in (sheared, square))
    positions = origin + np.outer(range(12), sheared[2])
    scan = slices_at(
        folder / "scan", seen.T * np.int16(800), positions, sheared[:2].round(6).ravel().tolist()
    )
    affine = np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(square.T, origin)
    nibabel.save(nibabel.Nifti1Image(np.uint8(drawn), affine), folder / "mask.nii")
    return scan, str(folder / "mask.nii")


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.mark.parametrize("origin", [(-16, -16, 40), (0, 0, 0)])
def test_a_mask_on_a_square_grid_lands_on_the_ball_in_a_tilted_series(tmp_path, origin):
    scan, mask = tilted_ball(tmp_path, origin)
    ball = volumes.read_values(scan)[0] > 0
    assert dice(volumes.read_mask(mask, scan, plainly=False).places > 0, ball) > 0.9
    assert dice(volumes.read_mask(mask, scan, plainly=True).places > 0, ball) < 0.1


def test_a_mask_of_the_same_shape_over_another_field_is_laid_by_its_header(tmp_path):
    organ, coarse = np.zeros((2, 16, 16, 16), np.uint8)
    organ[4:8, 6:10, 2:4], coarse[6:8, 7:9, 5] = 1, 1
    for name, voxels, step, origin in ("scan", organ, 1, 20), ("mask", coarse, 2, 12.5):
        affine = nibabel.affines.from_matvec(np.eye(3) * step, [origin] * 3)
        nibabel.save(nibabel.Nifti1Image(voxels, affine), tmp_path / f"{name}.nii")
    scan, mask = str(tmp_path / "scan.nii"), str(tmp_path / "mask.nii")
    np.testing.assert_array_equal(volumes.read_mask(mask, scan, False).places, volumes.read_values(scan)[0])


AXIAL = {"ImagePositionPatient": [0, 0, 1], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
CORONAL = AXIAL | {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
BESIDE = {
    "localiser": AXIAL | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    "dose_report": {"SOPClassUID": uid.SecondaryCaptureImageStorage},
    "dose": AXIAL | {"SOPClassUID": uid.RTDoseStorage},
    "segmentation": AXIAL | {"SOPClassUID": uid.SegmentationStorage},
    "reference": CORONAL,
}


@pytest.mark.parametrize("name", BESIDE)
def test_what_is_no_slice_is_left_out_of_a_series(tmp_path, name):
    voxels = RNG.integers(0, 700, (4, 8, 8), np.int16)
    scan = slices_at(tmp_path, voxels, [(0, 0, z) for z in range(4)], SeriesInstanceUID="2.25.1")
    save(tmp_path / name, voxels[0], SeriesInstanceUID="2.25.1", **BESIDE[name])
    assert dicom.Series.of(scan).left_out == [tmp_path / name]
    np.testing.assert_array_equal(volumes.read_values(scan)[0], voxels)


def test_a_slice_that_has_lost_its_position_is_not_dropped(tmp_path):
    voxels = np.zeros((4, 8, 8), np.int16)
    scan = slices_at(tmp_path, voxels, [(0, 0, z) for z in range(4)], SeriesInstanceUID="2.25.1")
    save(tmp_path / "last.dcm", voxels[0], SeriesInstanceUID="2.25.1")
    with pytest.raises(feal.InputError, match=r"last\.dcm is in colour or has no position"):
        dicom.Series.of(scan)


@pytest.mark.parametrize("name", ["a.dcm", "IM0001"])
@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_a_file_without_a_preamble_is_read(tmp_path, name, implicit, little):
    stored, file = RNG.integers(0, 256, (8, 8), np.uint8), Dataset()
    file.SOPClassUID = uid.ComputedRadiographyImageStorage
    file.set_pixel_data(stored, "MONOCHROME2", 8)
    del file.file_meta
    file.save_as(tmp_path / name, implicit_vr=implicit, little_endian=little)
    (tmp_path / "notes").write_bytes(b"\x08\0\0\0 is not DICOM")
    np.testing.assert_array_equal(load(tmp_path).inputs.values[:, 0], [stored])


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_each_frame_is_shown_through_its_own_window_and_function(tmp_path, function):
    stored = RNG.integers(90, 130, (2, 8, 8), np.uint16)
    views = [{"WindowCenter": centre, "WindowWidth": 12, "VOILUTFunction": function} for centre in (100, 120)]
    own = [group(FrameVOILUT=view) for view in views]
    both = save(tmp_path / "both", stored, Modality="XA", PerFrameFunctionalGroupsSequence=own)
    for plane, view, shown in zip(stored, views, dicom.frames(both, None, plainly=False), strict=True):
        alone = save(tmp_path / "alone", plane, Modality="CR", **view)
        expected = pixels.apply_windowing(plane, pydicom.dcmread(alone)) / 257
        np.testing.assert_allclose(shown, expected, atol=0.51)
        np.testing.assert_array_equal(dicom.frames(alone, None, plainly=False)[0], shown)


@pytest.mark.parametrize(("fill", "said"), [(3000, ("SS", 3000)), (-2000, ("US", 63536)), (50, ("SS", 50))])
def test_padding_is_air_or_black_and_does_not_set_the_range(tmp_path, fill, said):
    stored = np.full((4, 4), fill, np.int16)
    stored[1] = 0, 20, 60, 100
    for modality in "CT", "CR":
        file = pydicom.dcmread(save(tmp_path / modality, stored, Modality=modality))
        file.add_new("PixelPaddingValue", *said)
        file.save_as(file.filename)
    is_padding = (stored == fill) & (fill != 50)
    np.testing.assert_array_equal(dicom.values(tmp_path / "CT")[0][0], np.where(is_padding, -1024, stored))
    shown = dicom.frames(tmp_path / "CR", None, plainly=False)[0]
    np.testing.assert_allclose(shown, np.where(is_padding, 0, stored * 2.55), atol=0.51)


def test_ct_of_8_bits_is_a_picture_unless_it_has_a_scale(tmp_path):
    stored = RNG.integers(0, 256, (8, 8), np.uint8)
    picture = save(tmp_path / "picture", stored, RescaleSlope=1, RescaleIntercept=0)
    scaled = save(tmp_path / "scaled", stored, RescaleSlope=8, RescaleIntercept=-1024)
    assert (dicom.is_ct(picture), dicom.is_ct(scaled)) == (False, True)
    np.testing.assert_array_equal(dicom.frames(picture, None, plainly=False)[0], stored)
    np.testing.assert_array_equal(dicom.values(scaled)[0][0], 8.0 * stored - 1024)


@pytest.mark.parametrize("order", ["<", ">"])
def test_a_palette_has_its_colours_in_either_byte_order(tmp_path, order):
    stored, file = RNG.integers(0, 256, (8, 8), np.uint8), Dataset()
    file.SOPClassUID = uid.UltrasoundImageStorage
    file.set_pixel_data(stored, "PALETTE COLOR", 8)
    for colour, step in {"Red": 256, "Green": 128, "Blue": 0}.items():
        file.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        entries = (np.arange(256) * step).astype(f"{order}u2")
        file.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian if order == ">" else uid.ExplicitVRLittleEndian
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    shown = dicom.frames(tmp_path / "a.dcm", None, plainly=False)[0]
    np.testing.assert_allclose(shown, stored[..., None] * [1, 0.5, 0], atol=1.5)


@pytest.mark.parametrize("plane", [(0, 1), (0, 2), (1, 2)])
def test_a_lone_slice_is_turned_as_its_series_is(tmp_path, plane):
    stored = RNG.integers(0, 700, (4, 6), np.int16)
    for number, (axes, *signs) in enumerate(itertools.product((plane, plane[::-1]), (1, -1), (1, -1))):
        directions = (np.eye(3)[list(axes)] * np.c_[signs]).ravel().tolist()
        series(folder := tmp_path / str(number), np.stack([stored] * 2), directions)
        upright = images.turned(stored, dicom.orientation(folder / "IM0"))
        np.testing.assert_array_equal(upright, volumes.read_values(str(folder))[0][0])


def test_jpeg_of_12_bits_is_read_or_its_decoder_is_named():
    path = Path(pydicom.__file__).parent / "data/test_files/JPGExtended.dcm"
    if importlib.util.find_spec("libjpeg"):
        np.testing.assert_array_equal(dicom.values(path)[0][0], pydicom.dcmread(path).pixel_array)
    else:
        with pytest.raises(feal.InputError, match="needs pylibjpeg-libjpeg"):
            dicom.values(path)


@pytest.mark.parametrize(
    ("issuers", "expected"),
    [(["A", "B", "A"], [0, 1, 0]), (["A", "", "A"], [0, 0, 0]), (["A", "B", ""], [0, 0, 0])],
)
def test_one_id_from_two_issuers_is_two_patients(tmp_path, issuers, expected):
    paths = [
        str(
            save(
                tmp_path / f"{number}.dcm",
                np.zeros((4, 4), np.int16),
                PatientID="7",
                IssuerOfPatientID=issuer,
            )
        )
        for number, issuer in enumerate(issuers)
    ]
    assert pd.factorize(pd.Series(dicom.patients(paths)))[0].tolist() == expected


def test_what_was_done_to_a_series_is_said_and_what_was_left_out_is_named(tmp_path):
    voxels = RNG.integers(-500, 500, (8, 8, 8), np.int16)
    slices_at(tmp_path / "a/head", voxels, [(0, 0, z) for z in TWO_STEPS])
    slices_at(tmp_path / "b/chest", voxels, [(0, 0, z) for z in range(8)])
    save(tmp_path / "b/chest/scout.dcm", voxels[0], **BESIDE["localiser"])
    save(tmp_path / "b/report/dose.dcm", voxels[0], **BESIDE["dose_report"])
    found = load(tmp_path)
    assert len(found) == 11 + 8
    assert {f"1 {file_warnings.UNEVEN}", f"1 {file_warnings.LEFT_OUT}"} <= set(found.warnings)
    assert "unused: chest/scout.dcm, b/report/dose.dcm" in found.reading.replace("'", "")


def test_a_mask_that_is_resampled_for_a_tilt_is_pointed_out(tmp_path):
    scan, mask = tilted_ball(tmp_path)
    pd.DataFrame([{"path": scan, "mask": mask}]).to_csv(tmp_path / "list.csv", index=False)
    assert f"1 {file_warnings.TILTED}" in load(tmp_path / "list.csv").warnings
    assert f"1 {file_warnings.OVERLAID}" in load(tmp_path / "list.csv", intensity_rule="bytes").warnings


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize(("rule", "is_turned"), [("auto", True), ("bytes", False)])
def test_lone_slices_are_upright_however_the_patient_lay(tmp_path, modality, rule, is_turned):
    upright = RNG.integers(-500, 500, (12, 12), np.int16)
    lying = {(1, 0, 0, 0, 1, 0): upright, (-1, 0, 0, 0, -1, 0): np.rot90(upright, 2)}
    lying[0, -1, 0, 1, 0, 0] = upright[::-1].T
    for number, (directions, stored) in enumerate(lying.items()):
        header = {"ImageOrientationPatient": list(directions), "Modality": modality}
        save(tmp_path / f"{number}.dcm", stored.copy(), **header)
    first, *others = load(tmp_path, intensity_rule=rule).inputs.values
    assert [np.array_equal(first, other) for other in others] == [is_turned] * 2


def test_a_mask_stays_on_a_lone_slice_of_a_prone_patient(tmp_path, whole):
    drawn = np.zeros((12, 12), np.uint8)
    drawn[1:4, 2:7] = 1
    save(tmp_path / "a.dcm", drawn * np.int16(900) - 500, ImageOrientationPatient=[-1, 0, 0, 0, -1, 0])
    Image.fromarray(drawn).save(tmp_path / "a.png")
    pd.DataFrame([{"path": "a.dcm", "mask": "a.png"}]).to_csv(tmp_path / "list.csv", index=False)
    found = whole(tmp_path / "list.csv", intensity=[-500, 400])
    np.testing.assert_array_equal(found.inputs[:, 0] > 0.5, found.targets == 1)


def test_the_same_voxels_give_one_prediction_in_every_form_and_orientation(tmp_path):
    for number in range(8):
        voxels = RNG.integers(-300, 100, (6, 8, 10), np.int16) + np.int16(200 * (number % 2))
        affine = series(tmp_path / "scans" / "ab"[number % 2] / str(number), voxels)
    run = made_up.run(tmp_path / "scans", tmp_path / "run", {"data.unit": "volume", "data.sites": 1})
    new = tmp_path / "new"
    for name, directions, stored in (
        ("supine", (1, 0, 0, 0, 1, 0), voxels),
        ("prone", (-1, 0, 0, 0, -1, 0), voxels[:, ::-1, ::-1]),
        ("feet_first", (-1, 0, 0, 0, 1, 0), voxels[::-1, :, ::-1]),
    ):
        series(new / name, stored.copy(), directions)
        enhanced(new / f"{name}.dcm", stored, directions)
    twin = nibabel.Nifti1Image(voxels.T, affine)
    nibabel.save(twin, new / "axial.nii")
    nibabel.save(twin.as_reoriented([[2, -1], [0, 1], [1, -1]]), new / "permuted.nii")
    series(new / "other", voxels[::-1] - np.int16(200))
    found = feal.load(run.path).predict(new).set_index("id").probability_b
    other = found.pop("other")
    assert len(found) == 8
    np.testing.assert_allclose(found, found.iloc[0], atol=1e-6)
    assert abs(other - found.iloc[0]) > 1e-5
