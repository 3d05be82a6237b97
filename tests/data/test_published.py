"""Built-in and published data sets: generated files of each layout, then real ones where at hand."""

import hashlib
import io
import struct
import tarfile
from collections import Counter

import numpy as np
import pytest
import scipy.io
from sklearn.datasets import load_digits

from feal import data
from feal.data.layouts import downloads
from feal.errors import InputError

SPOT = np.pad(np.full((4, 4), 255, np.uint8), 2)


def sizes(found):
    return {name: (len(site.pool), len(site.test)) for name, site in found.sites.items()}


def test_digits_are_imbalanced_and_turned_at_each_site(simulate):
    found = simulate("digits")
    pool = Counter(label for site in found.sites.values() for label in site.pool_truth.labels)
    assert "simulated" in found.dataset.title
    assert (found.schema.shape, len(found.sites)) == ((1, 8, 8), 4)
    assert max(pool.values()) / min(pool.values()) == pytest.approx(10, rel=0.25)
    y, x = np.mgrid[:8, :8] - 3.5
    slants = [
        float((s.test.batch(np.arange(100), found.schema).numpy() * x * y).mean())
        for s in found.sites.values()
    ]
    assert slants == sorted(slants)


def test_digits_at_one_site_are_scikit_learns(whole):
    found, digits = whole("digits", imbalance=1.0), load_digits()
    np.testing.assert_allclose(found.inputs[:, 0], digits.images / 16, atol=0.002)
    np.testing.assert_array_equal(found.targets, digits.target)


def test_two_clusters_are_separable_at_four_to_one(whole):
    found = whole("two-clusters")
    assert np.bincount(found.targets).tolist() == [800, 200]
    assert found.inputs[found.targets == 0, 0].max() < found.inputs[found.targets == 1, 0].min()


def test_a_misspelt_source_gets_a_suggestion(simulate, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'digits'"):
        simulate(tmp_path / "digts")
    with pytest.raises(InputError, match="Found no data"):
        simulate(tmp_path)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("mnist", ["0", "1"]),
        ("fashion-mnist", ["T-shirt/top", "Trouser", "Pullover"]),
        ("cifar10", ["airplane", "automobile"]),
        ("cifar100", ["apple", "aquarium_fish"]),
        ("svhn", ["0", "1"]),
    ],
)
def test_downloaded_sets_are_read_from_their_published_files(
    name, classes, save, simulate, tmp_path, monkeypatch
):
    from torchvision.datasets import SVHN

    monkeypatch.setenv("FEAL_CACHE", str(tmp_path))
    shape = (1, 28, 28) if "mnist" in name else (3, 32, 32)
    pixels = np.random.default_rng(0).integers(0, 256, (6, *shape), np.uint8)
    labels, members = np.array([0, 1, 0, 1, 1, 0], np.uint8), {}
    for part, at in {"train": slice(4), "test": slice(4, 6)}.items():
        count, rows = len(labels[at]), pixels[at].reshape(len(labels[at]), -1)
        if "mnist" in name:
            prefix = (
                f"downloads/{name}/{'Fashion' * (name != 'mnist')}MNIST/raw/{part.replace('test', 't10k')}"
            )
            save(f"{prefix}-images-idx3-ubyte", struct.pack(">4i", 2051, count, 28, 28) + rows.tobytes())
            save(f"{prefix}-labels-idx1-ubyte", struct.pack(">2i", 2049, count) + labels[at].tobytes())
        elif name == "svhn":
            mat = save(f"downloads/svhn/{part}_32x32.mat", b"")
            digits = np.where(labels[at], 1, 10)[:, None]
            scipy.io.savemat(mat, {"X": pixels[at].transpose(2, 3, 1, 0), "y": digits})
            md5 = hashlib.md5(mat.read_bytes()).hexdigest()
            monkeypatch.setitem(SVHN.split_list, part, [mat.as_uri(), mat.name, md5])
        elif name == "cifar10":
            batch = "data_batch_1" if part == "train" else "test_batch"
            members[f"cifar-10-batches-bin/{batch}.bin"] = np.column_stack([labels[at], rows]).tobytes()
        else:
            records = np.column_stack([2 - labels[at], labels[at], rows])
            members[f"cifar-100-binary/{part}.bin"] = records.tobytes()
            members["cifar-100-binary/fine_label_names.txt"] = b"apple\naquarium_fish\nbaby\n"
            members["cifar-100-binary/coarse_label_names.txt"] = b"aquatic_mammals\nfish\nflowers\n"
    if members:
        archive = save(f"published/{downloads.CIFAR_ARCHIVES[name][0]}", b"")
        with tarfile.open(archive, "w:gz") as cifar:
            for member, content in members.items():
                (info := tarfile.TarInfo(member)).size = len(content)
                cifar.addfile(info, io.BytesIO(content))
        save(f"downloads/{name}/{archive.name}", content := archive.read_bytes())
        monkeypatch.setattr(downloads, "CIFAR_HOME", archive.parent.as_uri())
        monkeypatch.setitem(downloads.CIFAR_ARCHIVES, name, (archive.name, hashlib.md5(content).hexdigest()))
    found = simulate(name, sites=1)
    np.testing.assert_array_equal(np.rint(found.inputs * 255), pixels)
    assert found.schema.classes[:3] == classes
    assert found.sites["site-1"].test_truth.targets(np.arange(2), found.schema).tolist() == [1, 0]
    assert len(data.load_like(name, found.schema, found.config)) == 2


def test_heart_disease(save, simulate, tmp_path):
    for name, cholesterol in {"cleveland": "200.0", "switzerland": "0"}.items():
        rows = (f"{40 + i},1,{1 + i % 2},120,{cholesterol},?,0,150,0,.7,1,?,?,{i % 5}\n" for i in range(10))
        save(f"processed.{name}.data", "".join(rows))
    found = simulate(tmp_path, test=0.0)
    columns = {column.name: column for column in found.schema.columns}
    assert found.described["sites"]["switzerland"]["classes"] == {"disease": 8, "healthy": 2}
    assert (columns["chol"].mean, columns["cp"].categories) == (200, ["1", "2"])
    assert data.load_like(tmp_path, found.schema, found.config).everything().ids[-1] == "switzerland/10"


def test_fed_isic(save, simulate, tmp_path):
    rows = [(f"ISIC_000000{i}", i % 2 * 7, i // 3 * 5, "test" if i % 3 == 2 else "train") for i in range(6)]
    for i, row in enumerate(rows):
        save(f"ISIC_2019_Training_Input/{row[0]}.jpg", i)
    with pytest.raises(InputError, match="train_test_split"):
        simulate(tmp_path)
    lines = (
        f"{name},{'0.0,' * 9}{target},{centre},{fold},{fold}_{centre}\n"
        for name, target, centre, fold in rows
    )
    save(
        "train_test_split",
        "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK,target,center,fold,fold2\n" + "".join(lines),
    )
    lesions = (f"{row[0]},55,torso,{'BCN_1' if i in (0, 2) else ''},male\n" for i, row in enumerate(rows))
    save(
        "ISIC_2019_Training_Metadata.csv",
        "image,age_approx,anatom_site_general,lesion_id,sex\n" + "".join(lesions),
    )
    found = simulate(tmp_path)
    assert (sizes(found), found.schema.classes) == (
        {"BCN": (2, 1), "HAM_vienna_dias": (2, 1)},
        ["MEL", "SCC"],
    )
    assert "1 of 2 test samples share a group" in found.warnings


def test_fed_camelyon(save, simulate, tmp_path):
    lines = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for i in range(16):
        patient = f"{i // 2:03}"
        save(f"patches/patient_{patient}_node_4/patch_patient_{patient}_node_4_x_{i}_y_96.png", i)
        lines.append(f"{i},{patient},4,{i},96,{i % 2},{i // 2},{i // 8 * 4},0")
    save("metadata.csv", "\n".join(lines))
    found = simulate(tmp_path)
    assert sizes(found) == {"hospital-1": (6, 2), "hospital-5": (6, 2)}
    assert found.sites["hospital-1"].test_truth.labels == ["normal", "tumour"]


def test_fed_polyp(save, simulate, tmp_path):
    tests = ["CVC-300", "CVC-ClinicDB", "CVC-ColonDB", "ETIS-LaribPolypDB", "Kvasir"]
    names = [
        "TrainDataset/{}/1.png",
        "TrainDataset/{}/cju2y5.png",
        *(f"TestDataset/{t}/{{}}/7.png" for t in tests),
    ]
    for i, name in enumerate(names):
        save(name.format("image" if i < 2 else "images"), i)
        save(name.format("masks"), SPOT)
    expected = {"CVC-ClinicDB": (2, 0), "CVC-ColonDB": (1, 0), "ETIS-LaribPolypDB": (1, 0), "Kvasir": (2, 0)}
    assert sizes(found := simulate(tmp_path, test=0.0)) == expected
    assert all("frames of videos" in site.caveats[0] for site in found.sites.values())


def test_fed_prostate(simulate, tmp_path):
    import nibabel

    for i, (site, ending) in enumerate([("BMC", "Segmentation"), ("UCL", "segmentation")] * 2):
        (tmp_path / site).mkdir(exist_ok=True)
        zones = np.dstack([SPOT // 255, SPOT // 255 * (2 if site == "BMC" else 1)])
        for suffix, voxels in {"": np.random.default_rng(i).random((8, 8, 2)), f"_{ending}": zones}.items():
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / site / f"Case0{i}{suffix}.nii.gz")
    found = simulate(tmp_path)
    assert sizes(found) == {"BMC": (2, 2), "UCL": (2, 2)}
    np.testing.assert_array_equal(
        found.sites["BMC"].pool_truth.targets(np.arange(2), found.schema), [SPOT // 255] * 2
    )


def test_fed_fundus(save, simulate, tmp_path):
    mask = np.where(SPOT, 128, 255).astype(np.uint8)
    mask[3:5, 3:5] = 0
    for i in range(6):
        folder = f"Domain{1 + i // 3}/{'test' if i % 3 == 2 else 'train'}/ROIs"
        save(f"{folder}/image/{i}.png", i)
        save(f"{folder}/mask/{i}.png", np.dstack([mask] * 3))
    found = simulate(tmp_path, classes=["background", "rim", "cup"])
    assert sizes(found) == {"Domain1": (2, 1), "Domain2": (2, 1)}
    assert found.sites["Domain1"].test_truth.targets([0], found.schema)[0, 3, 1:4].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "samples", "classes", "sites", "shape"),
    [
        ("heart_disease", 920, 2, 4, (22,)),
        ("ucr/ECG5000", 5000, 5, 4, (1, 140)),
        ("breastmnist.npz", 780, 2, 4, (1, 28, 28)),
        ("fundus_sample", 8, 3, 4, (3, 128, 128)),
        ("prostate_nifti", 40, 2, 1, (1, 160, 160)),
        pytest.param("icbhi", 1232, 4, 4, (1, 64, 249), marks=pytest.mark.slow),
        pytest.param("wbc_4sources", 2240, 5, 4, (3, 64, 64), marks=pytest.mark.slow),
        pytest.param("fed_polyp", 2026, 2, 4, (3, 128, 128), marks=pytest.mark.slow),
    ],
)
def test_real_data_loads_with_no_settings(shared, simulate, name, samples, classes, sites, shape):
    found = simulate(shared / "data" / name)
    assert (found.inputs.shape, len(found.schema.classes), len(found.sites)) == (
        (samples, *shape),
        classes,
        sites,
    )
    assert np.isfinite(found.inputs).all()


@pytest.mark.slow
def test_the_leak_in_fed_isics_own_split_is_found(shared, simulate):
    assert (
        "757 of 2002 test samples share a group"
        in simulate(shared / "data/fed_isic_ham", image_size=16).warnings
    )
