import unicodedata

import numpy as np
import pytest
from PIL import Image

from feal import data
from feal.errors import InputError

RAMP = (np.arange(16 * 24).reshape(16, 24) * 255 // 383).astype(np.uint8)


def as_bytes(found, name):
    return np.rint(found.inputs[found.ids.index(name)] * 255)


def test_every_mode_is_read_as_a_viewer_shows_it(save, whole, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    save("a/grey.png", RAMP)
    save("a/palette.png", Image.fromarray(RAMP).convert("P"))
    save("a/deep.png", RAMP.astype(np.uint16) * 257)
    save("a/deep.tif", RAMP.astype(np.uint16) * 257)
    save("a/float.tif", RAMP.astype(np.float32) / 255)
    save("b/opaque.png", Image.fromarray(RAMP).convert("RGBA"))
    save("b/transparent.png", np.dstack([np.zeros_like(RAMP)] * 3 + [255 - RAMP]))
    for suffix in ("png", "tif", "jpg"):
        save(
            f"b/turned.{suffix}", np.rot90(RAMP), exif=turned, **({"quality": 100} if suffix == "jpg" else {})
        )
    found = whole(tmp_path)
    assert found.schema.shape == (3, 16, 24)
    for name in found.ids:
        assert np.abs(as_bytes(found, name) - RAMP).max() <= 2 * name.endswith("jpg"), name


def test_twelve_bit_images_are_noticed_and_can_be_scaled(save, whole, tmp_path):
    for name in "ab":
        save(f"{name}/1.png", np.rint(RAMP * (4095 / 255)).astype(np.uint16))
    assert "2 16-bit images are nearly black" in whole(tmp_path).warnings
    np.testing.assert_array_equal(as_bytes(whole(tmp_path, bit_depth=12), "a/1.png")[0], RAMP)


@pytest.mark.parametrize(
    ("sizes", "setting", "shape"),
    [((28, 28), None, 28), ((28, 32), None, 64), ((100, 100), None, 64), ((28, 28), 128, 128)],
)
def test_the_size_of_images(save, whole, tmp_path, sizes, setting, shape):
    for name, size in zip("ab", sizes, strict=True):
        save(f"{name}/1.png", np.full((size, size), 51, np.uint8))
    found = whole(tmp_path, image_size=setting)
    np.testing.assert_array_equal(found.inputs, np.full((2, 1, shape, shape), np.float32(0.2)))
    assert found.site.pool.thumbnails(np.arange(2)).shape == (2, min(shape, 96), min(shape, 96), 1)


def test_channel_statistics_are_the_pools_alone(save, simulate, tmp_path):
    for i in range(24):
        save(f"{i % 2}/{i}.png", i)
    found = simulate(tmp_path)
    pool = found.inputs[[found.ids.index(i) for site in found.sites.values() for i in site.pool.ids]]
    assert len(pool) == 18
    np.testing.assert_allclose(found.schema.mean, pool.mean((0, 2, 3), np.float64), rtol=1e-6)
    np.testing.assert_allclose(found.schema.std, pool.std((0, 2, 3), np.float64), rtol=1e-6)


def test_manifest_paths_typed_on_another_system_are_found(save, whole, tmp_path):
    real = ["my scans/é.png", "my scans/B.PNG", "deep/er/c.png", "deep/d.png"]
    typed = [unicodedata.normalize("NFD", "my scans\\é.png"), "./My Scans/b.png", "c", tmp_path / real[3]]
    paths = [str(save(name, i)) for i, name in enumerate(real)]
    save("manifest.csv", "File Name,Class\n" + "".join(f"{name},{i % 2}\n" for i, name in enumerate(typed)))
    found = whole(tmp_path)
    assert found.site.pool.paths == paths
    assert found.ids == list(map(str, typed))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "row 3: .*b/1.png does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:120]), "row 3: Cannot read the image .*b/1.png"),
        (lambda path: path.write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n"), "row 3: .*b/1.png: it is in no known"),
    ],
)
def test_a_bad_file_is_named_with_its_row(save, whole, damage, message):
    save("a/1.png", 0)
    damage(save("b/1.png", 1))
    with pytest.raises(InputError, match=message):
        whole(save("list.csv", "path,label\na/1.png,a\nb/1.png,b\n"))


@pytest.mark.parametrize(
    ("pattern", "sites", "tested"),
    [
        ("{label}/{i}.png", ["site-1", "site-2", "site-3", "site-4"], 6),
        ("images/{label}/{i}.png", ["site-1", "site-2", "site-3", "site-4"], 6),
        ("{site}/{label}/{i}.png", ["north", "south"], 6),
        ("{split}/{label}/{i}.png", ["site-1", "site-2", "site-3", "site-4"], 8),
        ("{site}/{split}/{label}/{i}.png", ["north", "south"], 8),
    ],
)
def test_folders_give_site_split_and_class(save, simulate, tmp_path, pattern, sites, tested):
    for i in range(24):
        place = {"site": ["north", "south"][i // 12], "split": ["train", "val", "Test"][i % 3]}
        save(pattern.format(label=["cat", "dog"][i % 2], i=i, **place), i)
    for litter in (".DS_Store", "__MACOSX/cat/._1.png", "cat/._1.png", "cat/Thumbs.db"):
        save(litter, b"litter")
    (tmp_path / "loop").symlink_to(tmp_path)
    found = simulate(tmp_path)
    assert (list(found.sites), found.schema.classes, len(found.ids)) == (sites, ["cat", "dog"], 24)
    assert sum(len(site.test) for site in found.sites.values()) == tested
    for site in found.sites.values():
        assert site.pool_truth.labels == [name.split("/")[-2] for name in site.pool.ids]


def test_a_pools_order_does_not_follow_its_class_folders(save, whole, tmp_path):
    for i in range(12):
        save(f"one/{i % 2}/{i}.png", i)
        save(f"two/{i // 6}/{11 - i}.png", i)
    np.testing.assert_array_equal(whole(tmp_path / "one").inputs, whole(tmp_path / "two").inputs)


def test_unlabelled_images_need_the_classes_named(save, simulate, tmp_path):
    for i in range(8):
        save(f"flat/{i}.png", i)
        save(f"sites/{'north' if i % 2 else 'south'}/{i}.png", i)
        save(f"some/{['cat', 'cat', 'unlabelled', '.'][i % 4]}/{i}.png", i)
    with pytest.raises(InputError, match=r"data.classes"):
        simulate(tmp_path / "flat")
    flat, sites, some = (
        simulate(tmp_path / name, classes=["dog", "cat"]) for name in ("flat", "sites", "some")
    )
    assert flat.schema.classes == ["dog", "cat"]
    assert [label for site in flat.sites.values() for label in site.pool_truth.labels] == [None] * 8
    assert list(sites.sites) == ["north", "south"]
    assert [label for site in some.sites.values() for label in site.test_truth.labels] == ["cat"]
    with pytest.raises(InputError, match="no label"):
        flat.sites["site-1"].pool_truth.targets(np.arange(1), flat.schema)


def test_new_images_take_the_models_size_and_channels(save, whole, tmp_path):
    for name in "ab":
        save(f"train/{name}/1.png", RAMP)
    trained = whole(tmp_path / "train")
    single = save("new/any/depth/at/all/1.png", np.full((50, 75, 3), (255, 0, 0), np.uint8))
    for source in (single, tmp_path / "new", save("list.csv", f"path,label,split\n{single},unknown,?\n")):
        inputs = (
            data.load_like(source, trained.schema, trained.config).everything().batch([0], trained.schema)
        )
        np.testing.assert_allclose(inputs, np.full((1, 1, 16, 24), 0.299), atol=0.002)
    digits = data.load_like("digits", trained.schema, trained.config)
    assert (len(digits), digits.shape) == (1797, (1, 16, 24))
    with pytest.raises(InputError, match="holds rows of features, but the model takes images"):
        data.load_like("two-clusters", trained.schema, trained.config)
