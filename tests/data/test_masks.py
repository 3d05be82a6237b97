import nibabel
import numpy as np
import pytest
from PIL import Image

from feal import data
from feal.data.media.native import read_mask
from feal.errors import InputError
from feal.schema import IGNORED, agree

RADIUS = np.hypot(*(np.mgrid[:48, :48] - 23.5))
DISC = (RADIUS < 18).astype(np.uint8)
RINGS = DISC + (RADIUS < 9)
COLOURS = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)], np.uint8)


def painted(classes, *values):
    return np.array(values, np.uint8)[classes]


@pytest.fixture
def pairs(save, tmp_path):
    def write(*masks, suffix="png", **options):
        for i, mask in enumerate(masks):
            save(f"images/{i}.png", np.full((48, 48), i, np.uint8))
            save(f"masks/{i}.{suffix}", mask, **options)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (DISC, DISC),
        (DISC * 255, DISC),
        (DISC.astype(bool), DISC),
        (255 - DISC * 255, DISC),
        (RINGS, RINGS),
        (RINGS.astype(np.uint16) * 1000, RINGS),
        (painted(RINGS, 0, 128, 255), RINGS),
        (painted(RINGS, 255, 128, 0), RINGS),
        (COLOURS[RINGS], RINGS),
        (Image.fromarray(COLOURS[RINGS]).quantize(3), RINGS),
        (np.dstack([np.full((48, 48, 3), 255, np.uint8), DISC * 255]), DISC),
        (np.rint(255 * (18.5 - RADIUS).clip(0, 1)).astype(np.uint8), DISC),
        (
            painted(np.arange(48 * 48).reshape(48, 48) // 288, *range(7), 255),
            np.arange(48 * 48).reshape(48, 48) // 288,
        ),
    ],
)
def test_mask_values_become_classes(pairs, whole, mask, expected):
    found = whole(pairs(mask, mask))
    assert (found.schema.task, len(found.schema.classes)) == ("segmentation", expected.max() + 1)
    assert found.labels == ["mask", "mask"]
    assert found.targets.dtype == np.uint8
    np.testing.assert_array_equal(found.targets[0], expected)


@pytest.mark.parametrize(
    ("mask", "expected", "values"),
    [
        (DISC * 255, DISC, None),
        (DISC * 255, DISC, [0, [1, 255]]),
        (painted(RINGS, 255, 128, 0), RINGS, None),
        (painted(RINGS, 0, 85, 170), RINGS, [0, 85, 170]),
        (COLOURS[RINGS], RINGS, None),
    ],
)
def test_the_noise_of_jpeg_masks_is_no_class(pairs, whole, mask, expected, values):
    found = whole(pairs(mask, suffix="jpg", quality=75), mask_values=values)
    assert len(found.schema.classes) == expected.max() + 1
    assert (found.targets[0] == expected).mean() > (0.97 if mask.ndim == 3 else 0.999)


def test_empty_masks_and_both_kinds_of_binary_mask_go_together(pairs, whole):
    found = whole(pairs(DISC * 0, DISC, DISC * 255))
    np.testing.assert_array_equal(found.targets, [DISC * 0, DISC, DISC])
    assert found.described["sites"]["site-1"]["classes"] == {"background": 3, "foreground": 2}


@pytest.mark.parametrize(
    ("mask", "suffix", "settings", "message"),
    [
        (painted(RINGS, 0, 85, 170), "jpg", {}, "JPEG mask .* holds 0, 1, 2.*data.mask_values"),
        (DISC, "jpg", {}, "JPEG mask"),
        (painted(RINGS, 0, 1, 255), "png", {}, "both 1 and 255"),
        ((RADIUS * 7).astype(np.uint8), "png", {}, r"holds \d+ values \(4, 11"),
        (RINGS, "png", {"mask_values": [0, 1]}, "holds 0, 1, 2, not all in data.mask_values"),
        (RINGS, "png", {"mask_values": [0, "red"]}, "data.mask_values should list"),
        (RINGS, "png", {"classes": ["a", "b"]}, "names 2 classes, but the masks hold 0, 1, 2"),
        (DISC[:24], "png", {}, "is 24×48, but its image is 48×48"),
        (DISC * 0, "png", {}, "only the class 'background'"),
    ],
)
def test_unclear_masks_are_refused_with_their_values(pairs, whole, mask, suffix, settings, message):
    with pytest.raises(InputError, match=message):
        whole(pairs(mask, suffix=suffix), **settings)


def test_declared_values_order_merge_and_name_the_classes(pairs, whole):
    found = whole(
        pairs(COLOURS[RINGS]), mask_values=["#FF0000", ["#000000", "#00ff00"]], classes=["in", "out"]
    )
    assert found.schema.classes == ["in", "out"]
    np.testing.assert_array_equal(found.targets[0], RINGS < 2)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{site}/images/{i}.jpg", "{site}/masks/{i}.png"),
        ("images/{site}/{i}.jpg", "masks/{site}/{i}_mask.png"),
        ("{site}/Original/{i}.tif", "{site}/Ground Truth/{i}.tif"),
        ("{site}/{i}.png", "{site}/{i}_segmentation.png"),
    ],
)
def test_images_find_their_masks_at_each_site(save, simulate, tmp_path, image, mask):
    for i, site in enumerate(["north"] * 2 + ["south"] * 2):
        save(image.format(site=site, i=i % 2), np.full((48, 48), 50 * i, np.uint8))
        save(mask.format(site=site, i=i % 2), np.roll(DISC, i, 0))
    found = simulate(tmp_path, test=0.0)
    masks = found.sites["south"].pool_truth.targets(np.arange(2), found.schema)
    np.testing.assert_array_equal(masks, [np.roll(DISC, 2, 0), np.roll(DISC, 3, 0)])


def test_an_image_may_lack_a_mask_but_not_a_mask_its_image(pairs, save, whole):
    folder = pairs(DISC)
    save("images/new.png", 0)
    assert whole(folder).labels == ["mask", None]
    save("masks/stray.png", DISC)
    with pytest.raises(InputError, match=r"stray.png have no image"):
        whole(folder)


def test_an_annotators_mask_equals_the_data_sets_own(pairs, save, whole):
    found = whole(pairs(painted(RINGS, 255, 128, 0)), image_size=20)
    answer = save("answer.png", painted(RINGS, 255, 128, 0))
    np.testing.assert_array_equal(
        data.read_mask(answer, found.schema), found.site.pool_truth.drawn(0, found.schema)
    )
    with pytest.raises(InputError, match=r"holds 0, 1, 2. Use 255 for background, 128 for"):
        data.read_mask(save("wrong.png", RINGS), found.schema)


def test_a_pool_with_no_masks_yet_takes_any_binary_mask(save, whole, tmp_path):
    save("pool/1.png", DISC)
    schema = whole(tmp_path / "pool", task="segmentation", classes=["skin", "lesion"]).schema
    for name, mask in {"a.png": DISC, "b.png": DISC * 255, "c.jpg": DISC * 255}.items():
        np.testing.assert_array_equal(data.read_mask(save(name, mask), schema), DISC)


def save_volume(path, voxels, spacing=(1, 1, 3)):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*spacing, 1.0])), path)


@pytest.fixture
def scans(tmp_path):
    """Volumes that are bright just where their masks are set, and blank in the first slice."""
    for i in range(4):
        mask = np.zeros((12, 16, 5), np.uint8)
        mask[1 : 4 + i, 2:7, 1:] = 1
        save_volume(tmp_path / f"images/{i}.nii.gz", mask.astype(np.int16) * 900)
        # One mask is stored with an axis reversed, as its header says.
        save_volume(
            tmp_path / f"masks/{i}.nii.gz", mask[::-1] if i == 2 else mask, (-1 if i == 2 else 1, 1, 3)
        )
    return tmp_path


def test_slices_line_up_with_their_masks(scans, whole):
    found = whole(scans)
    assert found.inputs.shape == (20, 1, 16, 12)
    np.testing.assert_array_equal(found.inputs[:, 0] > 0.5, found.targets)
    np.testing.assert_array_equal(
        data.read_mask(scans / "masks/2.nii.gz", found.schema, 3), found.targets[13]
    )
    assert len(whole(scans, empty_slices=False).ids) == 16


def test_a_volume_stays_whole_and_in_order(scans, simulate):
    found = simulate(scans)
    parts = [part for site in found.sites.values() for part in (site.pool, site.test) if len(part)]
    assert (len(found.sites), len(parts)) == (3, 4)
    for part in parts:
        assert part.ids == [f"{part.ids[0][:-4]}#00{i}" for i in range(5)]
        assert len(set(part.scans)) == len(set(part.groups)) == 1


def test_a_volume_is_cut_across_its_thick_axis(tmp_path, whole):
    save_volume(tmp_path / "a.nii", np.random.default_rng(0).random((12, 3, 10)), (1, 5, 1))
    assert whole(tmp_path, task="segmentation", classes=["a", "b"]).inputs.shape == (3, 1, 10, 12)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "Cannot read the volume"),
        (lambda path: save_volume(path, np.zeros((12, 16, 4), np.uint8)), "is 4×16×12, but its image is 5×"),
        (lambda path: save_volume(path, np.zeros((12, 16, 5, 2), np.uint8)), "Save one 3-D volume"),
    ],
)
def test_a_bad_volume_is_named(scans, whole, damage, message):
    damage(scans / "masks/1.nii.gz")
    with pytest.raises(InputError, match=message) as caught:
        whole(scans)
    assert "masks/1.nii.gz" in str(caught.value)


VOC = np.zeros((256, 3), np.uint8)
VOC[[1, 2, 3, 255]] = (128, 0, 0), (0, 128, 0), (128, 128, 0), (224, 224, 192)
VOIDED = np.where(abs(RADIUS - 18) < 2, 255, RINGS).astype(np.uint8)


def paletted(indices, colours=VOC):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize("settings", [{}, {"mask_values": [0, 1, 2]}])
@pytest.mark.parametrize(
    "others", [[], [RINGS], [paletted(DISC)], [paletted(RINGS, np.roll(VOC, 1, axis=1) // 2)]]
)
@pytest.mark.parametrize("colours", [VOC, [(0, 0, 0), (255, 255, 255), (100, 100, 100), (9, 9, 9)]])
def test_palette_masks_go_by_index(pairs, whole, colours, others, settings):
    found = whole(pairs(paletted(RINGS, colours), *others), **settings)
    assert len(found.schema.classes) == 3
    np.testing.assert_array_equal(found.targets[0], RINGS)
    assert all(np.array_equal(mask, RINGS) or np.array_equal(mask, DISC) for mask in found.targets)


def test_a_palette_mask_goes_with_the_same_mask_in_colour(pairs, whole):
    np.testing.assert_array_equal(whole(pairs(paletted(RINGS), VOC[RINGS])).targets, [RINGS, RINGS])


def test_a_palette_with_one_colour_for_all_goes_by_index(pairs, whole):
    np.testing.assert_array_equal(whole(pairs(paletted(RINGS, VOC * 0))).targets[0], RINGS)


def test_palettes_that_an_optimiser_renumbered_go_by_colour(pairs, whole):
    found = whole(pairs(paletted(DISC, COLOURS[[0, 1]]), paletted(DISC, COLOURS[[0, 2]])))
    np.testing.assert_array_equal(found.targets, [DISC, DISC * 2])


def test_sites_that_hold_different_palette_classes_agree_by_index(save, whole, tmp_path):
    summaries = {}
    for site, mask in {"a": DISC * 2, "b": RINGS}.items():
        save(f"{site}/images/0.png", DISC), save(f"{site}/masks/0.png", paletted(mask))
        summaries[site] = whole(tmp_path / site).site.summary()
    schema = agree(summaries)
    assert schema.classes == ["background", "value 1", "value 2"]
    assert schema.mask_values == [["0"], ["#800000", "1"], ["#008000", "2"]]


@pytest.mark.parametrize("mask", [VOIDED, paletted(VOIDED)])
@pytest.mark.parametrize("values", [None, [0, 1, 2]])
def test_the_ignored_value_is_no_class(pairs, whole, mask, values):
    source = pairs(mask, mask)
    found = whole(source, ignore_value=255, mask_values=values)
    assert (len(found.schema.classes), found.warnings) == (3, "")
    np.testing.assert_array_equal(found.targets[0], np.where(VOIDED == 255, IGNORED, RINGS))
    np.testing.assert_array_equal(read_mask(source / "masks/0.png", found.schema), found.targets[0])


@pytest.mark.parametrize("mask", [VOIDED, paletted(VOIDED)])
def test_a_likely_void_value_is_pointed_out(pairs, whole, mask):
    assert "data.ignore_value" in whole(pairs(mask)).warnings
    with pytest.raises(InputError, match=r"data\.ignore_value"):
        whole(pairs(mask), mask_values=[0, 1, 2])
