import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feal import data
from feal.data.layouts import archives
from feal.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 10, 10, 3), np.uint8)
LABELS = np.arange(12) % 3


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez_compressed(tmp_path / "set.npz", **arrays)
        return tmp_path / "set.npz"

    return write


def unstandardised(found, inputs=None):
    return (found.inputs if inputs is None else np.asarray(inputs)) * found.schema.std[0] + found.schema.mean[
        0
    ]


def test_medmnist_keeps_its_test_set_and_pools_the_rest(npz, simulate):
    parts = {"train": slice(6), "val": slice(6, 8), "test": slice(8, 12)}
    arrays = {
        f"{p}_{k}": v[at]
        for p, at in parts.items()
        for k, v in (("images", PIXELS), ("labels", LABELS[:, None]))
    }
    found = simulate(npz(**arrays), sites=1)
    site = found.sites["site-1"]
    assert (len(site.pool), site.test.ids) == (8, ["test/0", "test/1", "test/2", "test/3"])
    np.testing.assert_array_equal(site.test.thumbnails(np.arange(4)), PIXELS[8:])
    np.testing.assert_array_equal(site.test_truth.targets(np.arange(4), found.schema), LABELS[8:])


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(int),
        PIXELS / 127.5 - 1,
        PIXELS.transpose(0, 3, 1, 2),
        np.asfortranarray(PIXELS),
    ],
)
def test_images_in_any_order_and_range(npz, whole, images, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 1000)
    found = whole(npz(X=images, y=np.eye(3)[LABELS]))
    np.testing.assert_array_equal(np.rint(found.inputs * 255), PIXELS.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(found.targets, LABELS)


@pytest.mark.parametrize(
    ("key", "shape", "settings", "modality", "expected"),
    [
        ("x", (30,), {}, "table", (30,)),
        ("x", (30,), {"modality": "signal"}, "signal", (1, 30)),
        ("signals", (30,), {}, "signal", (1, 30)),
        ("x", (2, 30), {}, "signal", (2, 30)),
        ("x", (30, 2), {}, "signal", (2, 30)),
        ("x", (8, 8), {}, "image", (1, 8, 8)),
    ],
)
def test_what_an_array_is_taken_for(npz, whole, key, shape, settings, modality, expected):
    values = np.random.default_rng(0).random((12, *shape))
    found = whole(npz(**{key: values}, y=LABELS), **settings)
    assert (found.schema.modality, found.inputs.shape[1:]) == (modality, expected)


def test_an_archive_may_name_sites_groups_and_masks(npz, simulate):
    masks = PIXELS[..., 0] > 200
    found = simulate(
        npz(x=PIXELS, masks=masks, site=np.repeat(["b", "a"], 6), group=np.arange(12) // 2), test=0.0
    )
    site = found.sites["a"]
    assert site.pool.groups.tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_array_equal(site.pool_truth.targets(np.arange(6), found.schema), masks[6:])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS, "y": LABELS.astype(object)}, "unpickles nothing"),
        ({"x": PIXELS, "y": LABELS[:5]}, "12 inputs but 5"),
        ({"x": PIXELS, "y": np.full((12, 14), 0.5)}, "14 values of 'label'"),
        ({"x": np.zeros((12, 5, 9, 9)), "y": LABELS}, "not 2-D images.*data.unit"),
        ({"x": np.full((12, 2), np.inf), "y": LABELS}, "infinite"),
        ({"x": PIXELS[:0], "y": LABELS[:0]}, "no samples"),
        ({"x": PIXELS}, "no labels"),
        ({"pictures": PIXELS}, "holds pictures, but no inputs"),
    ],
)
def test_an_unusable_archive_is_refused(npz, whole, arrays, message):
    with pytest.raises(InputError, match=message):
        whole(npz(**arrays))


@given(st.integers(0, 599), st.integers(1, 255), st.booleans())
def test_a_damaged_archive_is_read_rightly_or_refused(tmp_path_factory, whole, place, flip, cut):
    path, values = tmp_path_factory.mktemp("damaged") / "set.npz", PIXELS[:, 0, :, 0]
    np.savez_compressed(path, x=values, y=LABELS)
    content = bytearray(path.read_bytes())
    content[place % len(content)] ^= flip
    path.write_bytes(content[:place] if cut else content)
    try:
        found = whole(path)
    except InputError:
        return
    np.testing.assert_allclose(found.inputs, (values - values.mean(0)) / values.std(0), atol=1e-5)


@pytest.mark.parametrize(("suffix", "separator"), [(".tsv", "\t"), (".txt", "   "), ("", ",")])
def test_ucr_files_keep_their_split_unless_told_not_to(save, simulate, tmp_path, suffix, separator):
    series = np.random.default_rng(0).normal(size=(20, 6))
    rows = [separator.join(f"{v:.7e}" for v in (1 - 2 * (i % 2), *row)) for i, row in enumerate(series)]
    save(f"Beats_TRAIN{suffix}", "\n".join(rows[:4]))
    save(f"Beats_TEST{suffix}", "\n".join(rows[4:]))
    found = simulate(tmp_path, sites=1)
    assert (found.dataset.title, found.schema.classes) == ("Beats", ["-1", "1"])
    np.testing.assert_allclose(found.inputs[:, 0], (series - series[:4].mean()) / series[:4].std(), atol=1e-5)
    assert len(found.sites["site-1"].test) == 16
    assert len(simulate(tmp_path, sites=1, split="none").sites["site-1"].test) == 5


def test_gaps_are_bridged_and_short_series_stretched(save, whole):
    rows = ["1 0 1 2 3 4", "2 0 NaN ? 3 4", "1 0 2 4 NaN NaN", "2 0 4", "1 NaN 1 2 3 4", "2 7"]
    found = whole(save("Ragged_TRAIN.tsv", "\n".join(rows).replace(" ", "\t")))
    expected = [[0, 1, 2, 3, 4]] * 4 + [[1, 1, 2, 3, 4], [7] * 5]
    np.testing.assert_allclose(unstandardised(found)[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"), [("2\t1\tx", "row 2: 'x' is not a number"), ("2\tNaN", "row 2 holds")]
)
def test_a_bad_series_is_named(save, whole, row, message):
    with pytest.raises(InputError, match=message):
        whole(save("Bad_TRAIN.tsv", f"1\t0\t1.5\n{row}\n"))


def test_new_signals_are_resampled_to_the_models_length(save, whole, tmp_path):
    trained = whole(save("A_TRAIN.tsv", "1\t5\t1\t2\n2\t3\t1\t0\n"))
    np.save(tmp_path / "new.npy", np.array([[0, 2, 4, 6, 8.0]]))
    forms = {
        "B_TEST.tsv": "9\t0\t2\t4\t6\t8\n",
        "bare.csv": "0,8\n",
        "headed.csv": "t1,t2,t3\n0,4,8\n",
        "labelled.csv": "2,0,4,8\n",
    }
    for path in (tmp_path / "new.npy", *(save(name, text) for name, text in forms.items())):
        inputs = data.load_like(path, trained.schema, trained.config).everything().batch([0], trained.schema)
        np.testing.assert_allclose(unstandardised(trained, inputs), [[[0, 4, 8]]], atol=1e-5)


def test_new_features_must_be_as_many_as_the_models(npz, whole):
    trained = whole(npz(x=PIXELS[:, 0, :, 0], y=LABELS))
    with pytest.raises(InputError, match=r"3 .*10"):
        data.load_like(npz(x=PIXELS[:, 0, 0]), trained.schema, trained.config)
