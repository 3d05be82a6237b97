"""Several rows for a file, and second tables and annotation files beside the images."""

import gzip
import json

import numpy as np
import pytest

from feal import InputError, data
from feal.config import DataConfig


@pytest.fixture
def load(save, tmp_path):
    """Reads a folder of the images a to d, with these other files."""

    def run(others, folders=("images",), **settings):
        for seed, name in enumerate("abcd" if folders else ""):
            save(f"{folders[seed % len(folders)]}/img_{name}.png", seed)
        for name, text in others.items():
            save(name, gzip.compress(text.encode()) if name.endswith(".gz") else text)
        return data.load(DataConfig(source=str(tmp_path), **settings))

    return run


ROWS = "img_a,mass,1\nimg_a,edema,2\nimg_a,mass,3\nimg_b,No finding,\nimg_b,No finding,\nimg_c,edema,4\n"


def test_a_files_findings_are_joined_where_they_are_plainly_findings(load):
    expected = ["edema|mass", "none", "edema"]
    assert list(load({"t.csv": "image_id,class,x_min\n" + ROWS}).column("label")) == expected
    assert (
        list(load({"t.csv": "image_id,class,reader\n" + ROWS}, task="multilabel").column("label")) == expected
    )
    with pytest.raises(InputError, match=r"'mass' and 'edema'.*a\|b.*data.task=multilabel"):
        load({})
    with pytest.raises(InputError, match="'No finding' and 'mass'"):
        load({"t.csv": "image_id,class,x_min\n" + ROWS + "img_b,mass,1\n"})


@pytest.mark.parametrize(
    "table",
    [
        "front,side,label\nimg_a.png,img_b.png,x\nimg_c.png,img_d.png,y\n",
        "path,label\nimg_a.png img_b.png,x\nimg_c.png img_d.png,y\n",
    ],
)
def test_several_images_in_a_row_are_refused_with_the_manifest_to_write(load, table):
    with pytest.raises(InputError, match="a row for each, and a column 'patient'"):
        load({"manifest.csv": table})


@pytest.mark.parametrize("first", ["files.csv.gz", "manifest.csv"])
def test_other_tables_give_labels_and_patients_by_a_shared_id(load, first):
    found = load(
        {
            first: "image_id,study_id\nimg_a,7\nimg_b,7\nimg_c,8\nimg_d,9\n",
            "studies.csv.gz": "study_id,subject_id,diagnosis\n9,2,well\n8,1,well\n7,1,ill\n",
        }
    )
    assert list(found.column("label")) == ["ill", "ill", "well", "well"]
    assert list(found.column("group")) == ["1", "1", "1", "2"]
    assert f"{first} joined with studies.csv.gz" in found.reading


def test_tables_that_share_no_id_are_both_named(load):
    with pytest.raises(InputError, match=r"files.csv has no column of labels.*dx.csv has the labels, join"):
        load({"files.csv": "path,visit\nimg_a.png,7\nimg_b.png,8\n", "dx.csv": "key,dx\n7,ill\n8,well\n"})


def test_a_table_gives_the_patients_of_class_folders(load):
    table = "image_id,patient_id\nimg_a,1\nimg_b,1\nimg_c,2\nimg_d,3\n"
    found = load({"info.csv": table}, ("ill", "well")).table.sort_values("id")
    assert found[["label", "group"]].to_numpy().tolist() == [
        ["ill", "1"],
        ["ill", "2"],
        ["well", "1"],
        ["well", "3"],
    ]


def test_a_damaged_gzip_file_is_refused(save):
    with pytest.raises(InputError, match="cut short"):
        data.load(DataConfig(source=str(save("t.csv.gz", gzip.compress(b"x,label\n1,a\n" * 9)[:-9]))))


@pytest.mark.parametrize("folders", [("images",), ("train",), ("monday", "tuesday")])
def test_annotation_files_are_named_and_not_passed_over(load, folders):
    images = [{"id": i, "file_name": f"img_{name}.png"} for i, name in enumerate("abcd")]
    coco = json.dumps({"images": images, "annotations": [], "categories": [{"id": 1, "name": "mass"}]})
    with pytest.raises(InputError, match=r"such as coco\.json.*manifest\.csv"):
        load({"coco.json": coco}, folders)


def test_an_annotation_file_that_repeats_the_folders_is_no_obstacle(load):
    listed = json.dumps([{"file": "img_a.png", "label": "ill"}, {"file": "img_b.png", "label": "well"}])
    assert set(load({"index.json": listed}, ("ill", "well")).column("label")) == {"ill", "well"}


@pytest.mark.parametrize(
    ("name", "text", "by_index"),
    [
        (
            "labelmap.txt",
            "# label:color_rgb\nbackground:0,0,0::\npolyp:250,50,83::\ntool 2:51,221,255::\n",
            False,
        ),
        ("labelmap.txt", "background:0,0,0::\npolyp:250,50,83::\ntool 2:51,221,255::\n", True),
        ("class_dict.csv", "name,r,g,b\npolyp,250,50,83\ntool 2,51,221,255\nbackground,0,0,0\n", False),
        ("label_colors.txt", "0 0 0 background\n250 50 83 polyp\n51 221 255 tool 2\n", False),
    ],
)
def test_a_map_of_colours_names_the_masks_classes(load, save, name, text, by_index):
    classes = np.zeros((8, 8), np.uint8)
    classes[1:4, 1:4], classes[5:7, 5:7] = 1, 2
    colours = np.array([(0, 0, 0), (250, 50, 83), (51, 221, 255)], np.uint8)
    for image in "abcd":
        save(f"masks/img_{image}.png", classes if by_index else colours[classes])
    expected = np.array(["background", "polyp", "tool 2"])[classes]
    for listed in (None, ["background", "tool 2", "polyp"]):
        found = load({name: text}, classes=listed)
        np.testing.assert_array_equal(np.array(found.classes)[found.masks.at(0)], expected)


def test_an_upload_field_without_its_files_is_left_out(load):
    found = load({"t.csv": "age,photo,outcome\n30,a.jpg,0\n40,,1\n50,c.jpg,1\n"}, ())
    assert found.inputs.names == ["age"]
    assert "'photo' names files that are not there" in found.warnings[0]
    with pytest.raises(InputError, match=r"column 'photo'.*data.path=none"):
        load({"t.csv": "age,photo,outcome\n30,a.jpg,0\n40,b.jpg,1\n"}, ())


def test_a_table_that_indexes_unread_records_says_so(save):
    save("records/1_lr.hea", "")
    table = save("t.csv", "age,record,label\n30.5,records/1_lr,a\n40.5,records/2_lr,b\n")
    assert "column 'record' names files in WFDB" in data.load(DataConfig(source=str(table))).warnings[0]


def test_a_map_of_colours_serves_a_manifest_too(load, save):
    save("m.png", np.array([(0, 0, 0), (9, 9, 200), (200, 9, 9)], np.uint8)[np.eye(8, dtype=int) * 2])
    colours = "background:0,0,0::\nvein:9,9,200::\nartery:200,9,9::\n"
    found = load({"manifest.csv": "path,mask\nimg_a.png,m.png\n", "labelmap.txt": colours})
    assert found.classes[found.masks.at(0)[0, 0]] == "artery"


def test_rows_of_flags_are_joined_across_empty_columns(load):
    rows = "img_a.png,1,,NA,\nimg_a.png,,,1,\nimg_b.png,0,,0,\nimg_c.png,0,,,\n"
    found = load({"manifest.csv": "path,a,b,c,remarks\n" + rows}, task="multilabel")
    assert list(found.column("label")) == ["a|b?|c", "b?", "b?|c?"]
