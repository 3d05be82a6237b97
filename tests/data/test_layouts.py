"""Folders as people publish them. Each gives its right reading, or a refusal that says what to set."""

import json
import zlib
from collections import Counter

import nibabel
import numpy as np
import pytest

from feal import data
from feal.data import inspection
from feal.errors import InputError

SPOT = np.pad(np.full((4, 4), 255, np.uint8), 2)


@pytest.fixture
def lay(save, tmp_path):
    """Writes six files for each pattern: noise, or a mask where the pattern starts with `*`."""

    def write(*patterns):
        for pattern, i in ((pattern, i) for pattern in patterns for i in range(6)):
            name = pattern.lstrip("*").format(i=i, c="ab"[i % 2], h=i // 3)
            noise = np.random.default_rng(zlib.crc32(name.lower().encode())).integers(
                0, 256, (8, 8), np.uint8
            )
            pixels = SPOT if pattern[0] == "*" else noise
            if ".nii" in name:
                nibabel.save(nibabel.Nifti1Image(np.dstack([pixels] * 2), np.eye(4)), save(name, b""))
            else:
                save(name, b"\0" * 132 if name.endswith((".dcm", ".nrrd")) else pixels)
        return tmp_path

    return write


def rows(header, row):
    return (
        header + "\n" + "".join(row.format(i=i, c="ab"[i % 2], x=i % 2, y=1 - i % 2) + "\n" for i in range(6))
    )


@pytest.mark.parametrize(
    ("patterns", "count", "masked", "channels"),
    [
        (["JPEGImages/{i}.jpg", "*SegmentationClass/{i}.png", "*SegmentationObject/{i}.png"], 6, 6, 1),
        (["imagesTr/c_{i}_0000.nii.gz", "*labelsTr/c_{i}.nii.gz", "imagesTs/t_{i}_0000.nii.gz"], 12, 12, 1),
        (["imagesTr/c_{i}_0000.png", "imagesTr/c_{i}_0001.png", "*labelsTr/c_{i}.png"], 6, 6, 2),
        (["s{i}.nii", "n{i}.nii", "*labels/final/s{i}.nii", "*labels/original/n{i}.nii"], 24, 12, 1),
        (["case_{i}/imaging.nii", "*case_{i}/segmentation.nii", "*case_{i}/instances/k.nii"], 12, 12, 1),
        (
            [*(f"B{{i}}/B{{i}}_{m}.nii" for m in ("t1", "t1ce", "t2", "flair")), "*B{i}/B{i}_seg.nii"],
            12,
            12,
            4,
        ),
        (["volume-{i}.nii", "*segmentation-{i}.nii"], 12, 12, 1),
        (["CXR_png/m{i}.png", "*ManualMask/leftMask/m{i}.png", "*ManualMask/rightMask/m{i}.png"], 6, 6, 1),
        (["Task1_Training_Input/I{i}.jpg", "*Task1_Training_GroundTruth/I{i}_segmentation.png"], 6, 6, 1),
        (["x{i}/images/x{i}.png", "*x{i}/masks/p.png", "*x{i}/masks/q.png"], 6, 6, 1),
        (["train_images/{i}.png", "*train_masks/{i}.png", "test_images/{i}.png"], 6, 6, 1),
        (["benign/s ({i}).png", "*benign/s ({i})_mask.png", "normal/{i}.png"], 12, 6, 1),
        (["D/image/{i}.png", "*D/mask/{i}.png", "D/ROIs/image/{i}.png", "*D/ROIs/mask/{i}.png"], 6, 6, 1),
    ],
)
def test_masks_find_their_images(lay, simulate, patterns, count, masked, channels):
    dataset = simulate(lay(*patterns)).dataset
    assert (dataset.task, len(dataset), dataset.shape[0]) == ("segmentation", count, channels)
    assert (dataset.column("label") == "mask").sum() == masked
    assert "sites: none given" in dataset.reading


@pytest.mark.parametrize(
    ("patterns", "task"),
    [
        (["{c}/images/{i}.png", "*{c}/masks/{i}.png"], "classification"),
        (["{c}/{c} ({i}).png", "*{c}/{c} ({i})_mask.png"], "classification"),
        (["train/{c}/{i}.png", "test/{i}.png"], "auto"),
        (["train/{c}/{i}.png", "copy/train/{c}/{i}.png"], "auto"),
        (["{c}/patient_{i}/1.png"], "auto"),
    ],
)
def test_class_folders_among_other_files(lay, simulate, patterns, task):
    dataset = simulate(lay(*patterns), task=task).dataset
    assert Counter(dataset.column("label")) == {"a": 3, "b": 3}
    assert ("unused: nothing" in dataset.reading) == (len(patterns) == 1)


def test_classes_may_number_their_files_alike_and_be_named_for_masks(lay, simulate):
    assert simulate(lay("with_mask/{i}.png", "bare/{i}.png")).schema.classes == ["bare", "with_mask"]


@pytest.mark.parametrize(
    ("patterns", "tables"),
    [
        (
            ["train_images/f{i}.png", "test_images/g{i}.png"],
            {"train.csv": rows("id_code,diagnosis", "f{i},{c}"), "test.csv": rows("id_code", "g{i}")},
        ),
        (
            ["train/00{i}.png", "test/00{i}.png"],
            {"train.csv": rows("id,target", "{i},{c}"), "sample_submission.csv": rows("id,target", "{i},0")},
        ),
        (["input/I{i}.jpg"], {"GroundTruth.csv": rows("image,a,b,c", "I{i},{y}.0,{x}.0,0.0")}),
        (["H_part_{h}/I{i}.jpg"], {"H_metadata": rows("lesion_id,image_id,dx", "L{i},I{i},{c}")}),
        (["H_part_{h}/I{i}.jpg"], {"H_metadata.tab": rows("image_id\tdx", "I{i}\t{c}")}),
        (["H_part_1/I{i}.jpg", "h_part_1/I{i}.jpg"], {"H_metadata.csv": rows("image_id,dx", "I{i},{c}")}),
        (["upload/1/{i}.png"], {"export.csv": rows("id,image,label", "{i},/data/upload/1/{i}.png,{c}")}),
        (["pictures/{i}.png"], {"meta/list.csv": rows("filename,class", "{i}.png,{c}")}),
        (["case{i}/scan.png"], {"labels.csv": rows("case id,label", "case{i},{c}")}),
        (["{c}/images/F{i}.png"], {"a.metadata.csv": "FILE NAME,SIZE\nF0,8\nF2,8\nF4,8\n"}),
    ],
)
def test_tables_beside_files(lay, save, simulate, patterns, tables):
    for name, text in tables.items():
        save(name, text)
    dataset = simulate(lay(*patterns)).dataset
    assert (dataset.modality, Counter(dataset.column("label"))) == ("image", {"a": 3, "b": 3})
    assert not any("test/" in path or "test_images" in path for path in dataset.column("path"))


@pytest.mark.parametrize(
    ("patterns", "table", "message"),
    [
        (["train_images/{i}.png", "test_images/{i}.png"], None, "in no class's folder"),
        (["H_part_1/{i}.png", "H_part_2/x{i}.png"], None, "parts of one download"),
        (["case{i}/t1.png", "case{i}/t2.png"], None, "one case"),
        (["raw/{i}.png", "*outline/{i}.png"], None, "data.mask='outline'"),
        (["train/images/{i}.png", "valid/images/{i}.png"], None, "in no class's folder"),
        (["p/f{i}.png", "q/g{i}.png"], rows("code,level", "f{i},{c}"), "data.label"),
        (["p/f{i}.png", "q/g{i}.png", "r/h{i}.png"], rows("n,label", "z{i},{c}"), "data.path"),
        (["i/{i}.png"], rows("image,p,q", "{i}.png,1,{x}"), "data.task=multilabel"),
        (["scans/s{i}.nrrd"], rows("path,label", "s{i}.nrrd,{c}"), "is NRRD"),
        (["scans/s{i}.nrrd", "*{c}/{i}.png"], None, "is NRRD"),
        (["{c}/s{i}.nrrd"], None, "is NRRD"),
        (["{c}/s{i}.dcm"], None, "Cannot read the DICOM file"),
        (
            ["imagesTr/c{i}_0000.png", "imagesTr/c0_0001.png", "*labelsTr/c{i}.png"],
            None,
            "channels 0000, 0001",
        ),
    ],
)
def test_what_is_no_class_is_refused(lay, save, simulate, patterns, table, message):
    if table:
        save("labels.csv", table)
    with pytest.raises(InputError, match=message):
        simulate(lay(*patterns))


def test_the_advice_of_a_refusal_works(lay, simulate):
    assert simulate(lay("raw/{i}.png", "*outline/{i}.png"), mask="outline").schema.task == "segmentation"


def test_the_reading_says_what_was_taken_and_left(lay, save, simulate):
    save("train.csv", rows("code,age,label", "f{i},7,{c}"))
    assert simulate(lay("train_images/f{i}.png", "test_images/g{i}.png")).dataset.reading == (
        "Samples: 6 images named by column 'code' of train.csv; labels: column 'label'; sites: none given; "
        "split: drawn; unused: column 'age', 6 files in test_images/."
    )


@pytest.mark.parametrize("listed", [False, True])
def test_several_masks_of_an_image_are_merged(lay, save, whole, listed):
    corner = np.pad(np.full((1, 1), 255, np.uint8), (0, 7))
    save("s0_mask_1.png", corner)
    if listed:
        save("manifest.csv", rows("path,mask", "s{i}.png,s{i}_mask.png") + "s0.png,s0_mask_1.png\n")
    found = whole(lay("s{i}.png", "*s{i}_mask.png"))
    np.testing.assert_array_equal(found.targets, np.array([SPOT | corner] + [SPOT] * 5) // 255)
    assert "1 images have several masks" in found.warnings


@pytest.mark.parametrize("labels", [{"0": "background", "255": "spleen"}, {"background": 0, "spleen": 255}])
def test_a_decathlon_task_names_its_classes_and_stacks_its_channels(lay, save, whole, tmp_path, labels):
    save("dataset.json", json.dumps({"labels": labels}))
    voxels = np.stack([np.dstack([SPOT] * 2), np.dstack([255 - SPOT] * 2)], axis=-1)
    for i in range(6):
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), save(f"imagesTr/{i}.nii", b""))
    found = whole(lay("*labelsTr/{i}.nii"))
    assert found.schema.classes == ["background", "spleen"]
    np.testing.assert_array_equal(found.inputs > 0.5, np.stack([found.targets, 1 - found.targets], axis=1))
    assert data.load_like(tmp_path / "imagesTr", found.schema, found.config).shape == (2, 8, 8)
    with pytest.raises(InputError, match="1 channels where 2"):
        data.load_like(tmp_path / "labelsTr/0.nii", found.schema, found.config)


def test_voc_keeps_its_split(lay, save, simulate):
    save("ImageSets/Segmentation/train.txt", "0\n1\n2\n")
    save("ImageSets/Segmentation/val.txt", "4\n")
    (site,) = simulate(lay("JPEGImages/{i}.jpg", "*SegmentationClass/{i}.png"), sites=1).sites.values()
    assert (len(site.pool), site.test.ids) == (3, ["JPEGImages/4.jpg"])


def test_the_sheet_outlines_masks(lay, simulate, tmp_path):
    from PIL import Image

    folder = lay("images/{i}.png", "*masks/{i}.png", "plain/{c}/{i}.png")
    for source, outlined in ((folder, True), (folder / "plain", False), ("two-clusters", False)):
        inspection.draw_sheet(simulate(source).dataset, tmp_path / ".sheet.png")
        pixels = np.asarray(Image.open(tmp_path / ".sheet.png").convert("RGB")).astype(int)
        assert ((pixels[..., 0] - pixels[..., 1] > 120).sum() > 100) == outlined


def test_roboflows_tables_give_the_split_and_the_classes(lay, save, simulate):
    for side in ("train", "valid", "test"):
        save(f"{side}/_classes.csv", rows("filename, a, b", "{i}.jpg, {y}, {x}"))
    (site,) = simulate(lay("train/{i}.jpg", "valid/{i}.jpg", "test/{i}.jpg"), sites=1).sites.values()
    assert (len(site.pool), site.test_truth.labels) == (12, ["a", "b"] * 3)


def test_a_table_that_only_repeats_the_class_folders_changes_nothing(lay, save, whole):
    before = whole(folder := lay("{c}/f{i}.png"))
    save("notes.csv", rows("code,label", "f{i},{x}"))
    assert whole(folder).site.fingerprint == before.site.fingerprint


def test_a_table_of_ids_may_be_given_on_its_own(lay, save, whole):
    lay("pictures/f{i}.png")
    assert whole(save("t.csv", rows("code,label", "f{i},{c}"))).dataset.modality == "image"
    assert whole(save("u.csv", rows("code,dose,label", "f{i},1.{i},{c}"))).dataset.modality == "table"
