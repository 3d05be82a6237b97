"""Data that is handed over in memory."""

import datasets
import made_up
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

import feal
from feal import data
from feal.api.session import session
from feal.progress import silent

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)).astype(np.float32), np.arange(40) % 2
PIXELS = RNG.integers(0, 256, (40, 10, 12, 3), dtype=np.uint8)


def read(given, settings=None):
    with session(feal.Experiment.load(None, settings), given) as (experiment, _):
        return data.load(experiment.data)


def cells(dataset, role):
    return dataset.column(role).tolist()


def test_a_dataframe_gives_the_run_of_its_csv_file_and_resumes_only_unchanged(tmp_path):
    file = made_up.table(tmp_path)
    frame, experiment = pd.read_csv(file).set_index("id"), feal.Experiment.load(None, made_up.QUICK)
    untouched, seen = frame.copy(), []

    def stop_once(rows):
        seen.append(rows)
        if len(seen) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        feal.run(experiment, tmp_path / "memory", data=frame, on_cycle=stop_once)
    result = feal.run(experiment, tmp_path / "memory", data=frame.copy(), on_cycle=stop_once)

    made_up.run(file, tmp_path / "file", progress=silent)
    for name in ("metrics.csv", "sites/s1/labels.csv"):
        assert (result.out / name).read_text() == (tmp_path / "file" / name).read_text()
    assert [set(rows.cycle) for rows in seen] == [{1}, {2}]
    pd.testing.assert_frame_equal(pd.concat(seen, ignore_index=True), result.metrics)
    pd.testing.assert_frame_equal(frame, untouched)
    frame.iloc[3, 0] += 0.001
    with pytest.raises(feal.InputError, match=r"different data.*site 's0'"):
        feal.run(experiment, tmp_path / "memory", data=frame)


def test_a_dataframes_values_arrive_exactly():
    frame = pd.DataFrame(
        {
            "dose": np.array([0.1, np.nan, 1e-30, 1234.567], np.float32),
            "ward": pd.Categorical([3, 10, 3, None]),
            "visits": pd.array([1, None, 3, 4], "Int64"),
            "label": ["NA", "None", "a,b", "NA"],
        },
        index=["007", "7", "x y", "=1"],
    )
    dataset = read(frame)
    found = dict(zip(dataset.inputs.names, dataset.inputs.values.T, strict=True))
    np.testing.assert_array_equal(found["dose"], frame.dose)
    np.testing.assert_array_equal(found["visits"], [1, np.nan, 3, 4])
    np.testing.assert_array_equal(found["ward"], [0, 1, 0, np.nan])
    assert dataset.inputs.categories == {"ward": ["3", "10"]}
    assert (cells(dataset, "id"), cells(dataset, "label")) == (list(frame.index), list(frame.label))


def test_an_index_that_repeats_or_has_roles():
    frame = pd.DataFrame(X).assign(label=Y)
    twice = read(pd.concat([frame, frame]))
    assert cells(twice, "id") == list(map(str, range(80)))
    assert "index of data repeats" in twice.warnings[0]
    levels = read(
        frame.assign(hospital=["a", "b"] * 20, scan=np.arange(40) // 2).set_index(["hospital", "scan"])
    )
    assert (cells(levels, "site")[:2], cells(levels, "id")[:2]) == (["a", "b"], ["a/0", "b/0"])
    assert levels.inputs.names == ["0", "1", "2"]


class Items(Dataset):
    def __init__(self, item, count=40):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


FORMS = {
    "arrays": lambda: (X, Y),
    "list": lambda: [X, Y[:, None]],
    "lists": lambda: (X.tolist(), Y.tolist()),
    "one-hot": lambda: (X, np.eye(2)[Y]),
    "tensors": lambda: (torch.tensor(X, requires_grad=True), torch.tensor(Y)),
    "pandas": lambda: (pd.DataFrame(X), pd.Series(Y, dtype="category")),
    "frame": lambda: pd.DataFrame(X).assign(label=Y),
    "torch": lambda: TensorDataset(torch.tensor(X), torch.tensor(Y)),
    "dicts": lambda: Items(lambda i: {"x": torch.tensor(X[i]), "y": torch.tensor(Y[i])}),
    "hf vectors": lambda: datasets.Dataset.from_dict({"x": X, "label": Y}),
    "hf torch": lambda: datasets.Dataset.from_dict({"x": X, "label": Y}).with_format("torch"),
    "hf table": lambda: datasets.Dataset.from_dict({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "label": Y}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_samples_alone_or_by_site(form):
    alone, sites = read(form()), read({"north": form(), 2: form()})
    np.testing.assert_array_equal(alone.inputs.values, X)
    np.testing.assert_array_equal(sites.inputs.values, np.r_[X, X])
    assert cells(sites, "label") == 2 * cells(alone, "label") == 2 * list(map(str, Y))
    assert cells(sites, "site") == ["north"] * 40 + ["2"] * 40
    assert cells(sites, "id") == 2 * list(map(str, range(40)))
    assert len(data.federate(alone, feal.Experiment().data, 0)) == 4


def test_text_labels_with_gaps_and_features_with_gaps():
    x = X.copy()
    x[2, 1] = np.nan
    dataset = read((x, ["cat", "dog", None, np.nan] * 10))
    np.testing.assert_array_equal(dataset.inputs.values, x)
    assert cells(dataset, "label")[:4] == ["cat", "dog", "", ""]


def test_a_hugging_face_dict_of_images_keeps_its_splits_class_names_and_pixels():
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["well", "ill"]))
    whole = datasets.Dataset.from_dict({"image": list(map(Image.fromarray, PIXELS)), "label": Y}, features)
    dataset = read(datasets.DatasetDict(train=whole.select(range(30)), test=whole.select(range(30, 40))))
    np.testing.assert_array_equal(dataset.inputs.values, PIXELS.transpose(0, 3, 1, 2))
    assert cells(dataset, "label") == ["well", "ill"] * 20
    assert cells(dataset, "split") == ["train"] * 30 + ["test"] * 10


def test_pil_images_of_many_sizes_are_read_as_their_files_are(tmp_path, monkeypatch):
    sizes = [(100, 80), (20, 30), (64, 64), (12, 10)]
    pictures = [Image.fromarray(p).resize(size) for p, size in zip(PIXELS, sizes, strict=False)]
    pictures[1] = pictures[1].convert("L")
    for i, picture in enumerate(pictures):
        picture.save(tmp_path / f"{i}.png")
    monkeypatch.chdir(tmp_path)
    manifest = read(pd.DataFrame({"path": [f"{i}.png" for i in range(4)], "label": Y[:4]}))
    held = read({"a": Items(lambda i: (pictures[i], i % 2), 3), "b": ([pictures[3]], [1])})
    assert manifest.shape == (3, 64, 64)
    np.testing.assert_array_equal(held.inputs.values, manifest.inputs.values)


def test_masks_as_y_make_a_segmentation():
    masks = (PIXELS[..., 0] > 128).astype(np.uint8)
    as_tensors = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255, torch.tensor(masks)[:, None]
    as_pil = Items(lambda i: {"image": Image.fromarray(PIXELS[i]), "mask": Image.fromarray(masks[i])})
    for dataset in map(read, [(PIXELS, masks), TensorDataset(*as_tensors), as_pil]):
        np.testing.assert_array_equal(dataset.inputs.values, PIXELS.transpose(0, 3, 1, 2))
        stored = dataset.masks.stored
        np.testing.assert_array_equal(np.array(stored.values, int)[stored.places], masks)


def test_a_random_transform_gives_the_same_samples_again():
    noisy = Items(lambda i: (torch.randn(3), i % 2))
    np.testing.assert_array_equal(np.array(read(noisy).inputs.values), read(noisy).inputs.values)


def test_a_path_and_a_reader_are_data_too(tmp_path):
    file = made_up.table(tmp_path)
    by_setting = read(None, {"data.source": lambda: pd.read_csv(file)})
    np.testing.assert_array_equal(by_setting.inputs.values, read(file).inputs.values)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "empty dict"),
        (X, "data is a ndarray"),
        ({"a": DataLoader(TensorDataset(torch.tensor(X)))}, r"data\['a'\] is a DataLoader"),
        ({"a": (X, Y), "b": (X, Y[:5])}, r"data\['b'\] has 40 samples, but its y has the shape \(5,\)"),
        ({"a": (X, Y), "b": (X[:, :2], Y)}, r"data\['b'\] holds samples of shape \(2,\)"),
        ({"a": (PIXELS, Y), "b": (PIXELS / 255, Y)}, "as uint8, but .* as floats"),
        ({"a": (X, Y), "b": (X[:0], Y[:0])}, r"x of data\['b'\]"),
        (Items(lambda i: (np.zeros(3 + i), 0)), r"\(4,\) in item 1"),
        (Items(lambda i: X[i]), "should all be pairs"),
        ((pd.DataFrame(X).assign(label=Y), Y), "has a column 'label'"),
        (pd.DataFrame(X), "^data has no column of labels"),
        ((X, None), "^data has no labels"),
    ],
    ids=range(12),
)
def test_a_fault_is_named_as_the_caller_wrote_it(given, message):
    with pytest.raises(feal.InputError, match=message):
        read(given)
