"""Patients are found wherever users put them, and become the groups."""

import numpy as np
import pandas as pd
import pytest

from feal import InputError, data
from feal.config import DataConfig, objects
from feal.data import memory

PATIENTS = np.repeat(np.arange(1, 9), 3)
LABELS = np.array(["ill", "well"])[PATIENTS % 2]


def load(source, **settings):
    return data.load(DataConfig(source=str(source), **settings))


def same_groups(found, expected):
    return pd.factorize(np.asarray(found))[0].tolist() == pd.factorize(np.asarray(expected))[0].tolist()


@pytest.fixture
def table(save):
    def write(**columns):
        count = len(next(iter(columns.values())))
        frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=count)} | columns)
        return save("t.csv", frame.to_csv(index=False))

    return write


@pytest.mark.parametrize(
    "header", ["id", "record_id", "StudyID", "participant_id", "Patient No.", "MRN", "USUBJID", "pid", "eid"]
)
def test_an_id_that_repeats_down_a_table_names_patients(table, header):
    found = load(path := table(**{header: PATIENTS}, label=LABELS))
    assert same_groups(found.column("group"), PATIENTS)
    assert found.inputs.names == ["x"]
    assert f"column '{header}'" in found.reading.partition("groups:")[2].partition(";")[0]
    for site in data.federate(found, DataConfig(source=str(path), sites=1), 0).values():
        assert len(site.test)
        assert not set(PATIENTS[site.pool.rows]) & set(PATIENTS[site.test.rows])


def test_a_patients_rows_are_numbered_but_a_copied_row_is_refused(table):
    assert list(load(table(id=PATIENTS, label=LABELS)).column("id")[:4]) == ["1", "1#2", "1#3", "2"]
    with pytest.raises(InputError, match=r"listed twice.*a\|b"):
        load(table(id=PATIENTS, x=PATIENTS / 7, label=LABELS))


def test_ids_of_other_things_are_no_patients(table):
    columns = {"doctor_id": PATIENTS, "thyroid": PATIENTS, "arm_id": PATIENTS % 3, "record_id": range(24)}
    found = load(table(**columns, label=LABELS))
    assert "group" not in found.table
    assert "thyroid" in found.inputs.names


@pytest.mark.parametrize("other", [{"group": PATIENTS % 2}, {"lesion_id": np.arange(24) % 6}])
def test_patients_outrank_trial_arms_and_lesions(table, other):
    assert same_groups(load(table(**other, patient_nr=PATIENTS, label=LABELS)).column("group"), PATIENTS)


@pytest.mark.parametrize(
    ("pattern", "has_manifest"),
    [
        ("train/patient{p:05d}/study{n}/view.png", True),
        ("files/p1{odd}/p1{odd}00{p}/s{n}.png", True),
        ("images/{p}0{p}/{n}.png", True),
        ("{label}/sub-{p:02d}_ses-{n}.png", False),
        ("{label}/person{p}_virus_{n}.png", False),
        ("{label}/{p}_slice{n}.png", False),
        ("{label}/OCT-100{p}-{n}.png", False),
        ("{label}/patient{p}/study{n}/view.png", False),
        ("patient{p}/{label}/{n}.png", False),
        ("site{odd}/patient{p}/{label}/{n}.png", False),
    ],
)
def test_paths_name_patients(save, tmp_path, pattern, has_manifest):
    rows = enumerate(zip(PATIENTS, LABELS, strict=True))
    paths = [pattern.format(p=p, n=n, odd=p // 5, label=label) for n, (p, label) in rows]
    for seed, path in enumerate(paths):
        save(path, seed)
    if has_manifest:
        save("manifest.csv", pd.DataFrame({"path": paths, "label": LABELS}).to_csv(index=False))
    found = load(tmp_path).table.set_index("id").loc[paths]
    assert same_groups(found["group"], PATIENTS)
    assert list(found["label"]) == list(LABELS)
    assert ("site" in found) == pattern.startswith("site")
    assert "group" not in load(tmp_path, group="none").table


@pytest.mark.parametrize("pattern", ["subset{p}_{n}.png", "patch{p}_{n}.png", "images_{p}/{n}.png"])
def test_other_numbers_in_paths_do_not(save, tmp_path, pattern):
    paths = [pattern.format(p=p, n=n) for n, p in enumerate(PATIENTS)]
    for seed, path in enumerate(paths):
        save(path, seed)
    save("manifest.csv", pd.DataFrame({"path": paths, "label": LABELS}).to_csv(index=False))
    assert "group" not in load(tmp_path).table


def test_volumes_with_one_id_are_one_patient(save, tmp_path):
    import nibabel

    for n in range(4):
        voxels = np.random.default_rng(n).random((8, 8, 2 + n), np.float32)
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / f"{n}.nii")
    save("manifest.csv", "id,path,label\na,0.nii,x\na,1.nii,x\nb,2.nii,y\nc,3.nii,y\n")
    found = load(tmp_path)
    assert list(found.column("group")) == [*"aaaaabbbbccccc"]
    assert list(found.column("id")[1:5]) == ["a#001", "a#2#000", "a#2#001", "a#2#002"]


def two_sites(table, ids, labels):
    return table(patient=ids, site=np.repeat(["north", "south"], len(ids) // 2), label=labels)


def test_ids_count_within_sites_that_number_their_own(table):
    ids = np.tile(np.arange(20), 2)
    path = two_sites(table, ids, np.r_[ids[:20] % 2, ids[:20] // 2 % 2])
    assert load(path).table["group"].nunique() == 40
    assert list(load(path).column("patient")) == list(map(str, ids))
    assert load(path, group_scope="all").table["group"].nunique() == 20


def test_patients_who_are_at_two_sites_stay_one(table):
    everyone, few = np.tile(np.arange(20), 2), np.r_[0:20, 16:36]
    assert same_groups(load(two_sites(table, few, np.arange(40) // 20)).column("group"), few)
    found = load(path := two_sites(table, everyone, everyone % 2))
    assert same_groups(found.column("group"), everyone)
    assert "data.group_scope=site" in " ".join(found.warnings)
    assert load(path, group_scope="site").table["group"].nunique() == 40


@pytest.mark.parametrize("shared", ["Anonymous", "a81f"])
def test_an_id_that_a_whole_site_shares_is_no_patient(table, shared):
    found = load(two_sites(table, [shared] * 24 + list(PATIENTS), np.tile(LABELS, 2)))
    assert list(found.column("group")) == [""] * 24 + list(map(str, PATIENTS))
    assert "24 samples have a patient id such as" in " ".join(found.warnings)


def test_a_small_sites_only_patient_is_one(table):
    found = load(table(patient=PATIENTS, site=np.where(PATIENTS == 1, "a", "b"), label=LABELS))
    assert same_groups(found.column("group"), PATIENTS)


def test_arrays_and_items_name_patients(tmp_path):
    x = np.random.default_rng(0).normal(size=(24, 3))
    np.savez(tmp_path / "a.npz", x=x, y=LABELS, patient_ids=PATIENTS)
    assert same_groups(load(tmp_path / "a.npz").column("group"), PATIENTS)
    items = [{"x": x[i], "label": LABELS[i], "participant_id": PATIENTS[i]} for i in range(24)]
    frame = pd.DataFrame({"x": x[:, 0], "label": LABELS}, pd.Index(PATIENTS, name="record_id"))
    for given in (items, frame):
        source = objects.refer(memory.hold(given, DataConfig()), "data")
        assert same_groups(load(source).column("group"), PATIENTS)


def test_without_inference_only_the_usual_columns_name_patients(table):
    assert "group" not in load(table(record_id=PATIENTS, label=LABELS), infer=False).table


def test_a_row_of_totals_is_no_patient(save):
    with pytest.raises(InputError, match="row 4 is a row of 'Total'"):
        load(save("t.csv", "participant,x,label\na,1,0\nb,2,1\nTotal,3,1\n"))
