import numpy as np
import pytest
import tifffile

from feal import data
from feal.errors import InputError
from feal.schema import agree

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
UNIT = RAMP / 255
HOUNSFIELD = UNIT * 2000 - 1000


@pytest.fixture(params=["files", "arrays"])
def stored(request, tmp_path):
    def write(images, name="data", dtype=np.float32):
        images = np.array(images, dtype)
        if request.param == "arrays":
            np.savez(tmp_path / f"{name}.npz", images=images, labels=np.arange(len(images)) % 2)
            return tmp_path / f"{name}.npz"
        for i, image in enumerate(images):
            (folder := tmp_path / name / "ab"[2 * i >= len(images)]).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(folder / f"{i}.tif", image)
        return tmp_path / name

    return write


def as_bytes(inputs):
    return np.rint(255 * np.asarray(inputs)[:, 0])


def in_order(found):
    return as_bytes(found.inputs)[np.argsort(found.ids)]


def new_bytes(source, found):
    new = data.load_like(source, found.schema, found.config)
    return as_bytes(new.everything().batch(np.arange(len(new.table)), found.schema)), " ".join(new.warnings)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_pixel_just_over_one_changes_nothing(stored, whole, dtype):
    found = whole(stored([UNIT / 5, np.where(RAMP == 255, 1.0001, UNIT)], dtype=dtype))
    np.testing.assert_allclose(in_order(found), [RAMP / 5, RAMP], atol=0.5)
    assert found.schema.intensity == (0, 1)
    assert "images" not in found.warnings


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_images_share_a_scale_that_one_bright_image_does_not_set(stored, whole, dtype):
    images = [HOUNSFIELD / 2, *(np.roll(HOUNSFIELD, i) for i in range(6)), HOUNSFIELD * 30]
    found = whole(stored(images, dtype=dtype))
    assert found.schema.intensity == (-1000, 1000)
    np.testing.assert_allclose(in_order(found)[:2], [RAMP / 2 + 63.75, RAMP], atol=0.7)
    assert "1 images have values beyond" in found.warnings


def test_small_fractions_above_one_are_not_taken_for_bytes(stored, whole):
    np.testing.assert_array_equal(in_order(whole(stored([UNIT * 3.2, UNIT.T * 3.2])))[0], RAMP)


def test_new_images_get_the_training_scale_whatever_is_beside_them(stored, whole):
    found = whole(stored([HOUNSFIELD, HOUNSFIELD.T]))
    for i, other in enumerate([HOUNSFIELD / 4, HOUNSFIELD * 9]):
        pixels, notes = new_bytes(stored([HOUNSFIELD / 2, other], f"new{i}"), found)
        np.testing.assert_allclose(pixels[0], RAMP / 2 + 63.75, atol=0.51)
        assert ("clipped" in notes) == bool(i)


def test_a_model_of_8_bit_images_takes_fractions_and_warns_of_other_numbers(stored, whole):
    found = whole(stored([RAMP, RAMP.T], dtype=np.uint8))
    pixels, notes = new_bytes(stored([UNIT, HOUNSFIELD], "new"), found)
    np.testing.assert_array_equal(pixels, [RAMP, RAMP])
    assert "1 images hold values for which the model has no scale" in notes


def test_a_declared_window_holds_in_training_and_after(stored, whole):
    found = whole(stored([HOUNSFIELD, HOUNSFIELD.T]), intensity=[0, 500])
    expected = (HOUNSFIELD / 500).clip(0, 1) * 255
    np.testing.assert_allclose(in_order(found)[0], expected, atol=0.51)
    np.testing.assert_allclose(new_bytes(stored([HOUNSFIELD] * 2, "new"), found)[0][0], expected, atol=0.51)


def test_sites_that_found_different_scales_must_declare_one(stored, whole):
    def summaries(*scales):
        sources = [stored([image, image.T], f"site{i}") for i, image in enumerate(scales)]
        return {source.stem: whole(source).site.summary() for source in sources}

    assert agree(summaries(UNIT, RAMP)).intensity is None
    with pytest.raises(InputError, match=r"data\.intensity"):
        agree(summaries(HOUNSFIELD, HOUNSFIELD * 2))
