"""How the page shows a scan, judged by what is on the screen."""

import nibabel
import numpy as np
import phantoms
import pytest
from PIL import Image
from playwright.sync_api import expect

from web.driving import DESKTOP, IN_CHROMIUM, TABLET, press
from web.viewing import (
    BY_MOUSE_AND_TOUCH,
    ONE_SITE,
    Hand,
    assert_thumbnails,
    box,
    bright_place,
    colour_at,
    ct_volume,
    drawn,
    listed,
    place,
)

pytestmark = IN_CHROMIUM


def ct_slices(folder):
    """Axial slices that are stored sideways and upside down."""
    planes = ([0, 1, 0], [-1, 0, 0]), ([-1, 0, 0], [0, -1, 0])
    return listed(
        folder, [phantoms.slices(folder / f"s{i}", *one)[0] for i, one in enumerate(planes)]
    ), ONE_SITE


def deep_image(folder):
    """Its halves differ by less than a 256th of its range."""
    pixels = np.repeat([[30_000, 30_040]], 8, axis=1).repeat(16, axis=0).astype(np.uint16)
    pixels[0], pixels[-1] = 0, 65_535
    Image.fromarray(pixels).save(folder / "deep.png")
    return listed(folder, ["deep.png"]), ONE_SITE


def two_sequences(folder):
    voxels = np.broadcast_to(np.arange(8, dtype=np.float32).reshape(4, 2) + 0.25, (8, 8, 4, 2))
    nibabel.save(nibabel.Nifti1Image(voxels, None), folder / "mri.nii")
    return listed(folder, ["mri.nii"]), ONE_SITE | {"data.unit": "volume"}


def window(page):
    return [float(page.get_by_label(name).input_value()) for name in ("Level", "Width")]


def type_window(page, level, width):
    for name, value in {"Level": level, "Width": width}.items():
        page.get_by_label(name).clear()
        page.keyboard.type(str(value))
        press(page, "Enter")


def assert_shade(page, at, value, level, width):
    assert colour_at(page, at) == pytest.approx(
        [255 * np.clip(0.5 + (value - level) / width, 0, 1)] * 3, abs=1
    )


def assert_sides(page):
    """The mark is nearer to the letters of its own sides, and these are where radiologists have them."""
    mark, sides = np.array(bright_place(page)), {}
    for letter in "RLAP":
        left, top, width, height = box(page, f".side:text-is('{letter}')")
        sides[letter] = np.array([left + width / 2, top + height / 2])
    assert sides["R"][0] < (sides["R"][0] + sides["L"][0]) / 2 < mark[0]
    assert mark[1] < (sides["A"][1] + sides["P"][1]) / 2 < sides["P"][1]


@BY_MOUSE_AND_TOUCH
def test_ct_is_windowed_on_its_true_values_by_preset_by_typing_and_by_dragging(
    prepared, serve, visit, device
):
    page = visit(serve(prepared(ct_slices).path), device)
    hand, mark, (left, top, width, height) = Hand(page, device), bright_place(page), box(page)
    water = left + width / 2, top + 0.6 * height
    assert_shade(page, water, phantoms.WATER, 40, 400)
    page.get_by_label("Window").select_option("Lung")
    assert_shade(page, water, phantoms.WATER, -600, 1500)
    assert window(press(page, "w")) == [400, 1800]
    assert_shade(page, mark, phantoms.MARK, 400, 1800)
    type_window(page, 699, 10)
    assert_shade(page, mark, phantoms.MARK, 699, 10)
    type_window(page, "", -5)
    assert window(page) == [699, 10]

    type_window(page, 0, 1000)
    hand.is_finger and hand.use("window")
    hand.down(water, "right")
    hand.move(mark)
    expect(page.locator(".readout")).to_have_text("700 HU")
    hand.up("right")
    level, breadth = window(page)
    assert level < 0 < 1000 < breadth
    assert_shade(page, water, phantoms.WATER, level, breadth)
    expect(page.locator("#count")).to_contain_text("0 of 2")
    assert window(press(page, "1")) == [level, breadth]


def test_a_16_bit_image_keeps_differences_that_8_bits_would_lose(prepared, serve, visit):
    page = visit(serve(prepared(deep_image).path))
    type_window(page, 30_020, 80)
    for column, value in (3, 30_000), (12, 30_040):
        assert_shade(page, place(page, column, 8), value, 30_020, 80)
    assert page.locator(".side").count() == 0
    assert "Lung" not in page.get_by_label("Window").text_content()


def test_slices_that_are_stored_turned_stand_upright_in_true_proportions(prepared, serve, visit):
    page, proportions = visit(serve(prepared(ct_slices).path)), []
    for _ in range(2):
        assert_sides(page)
        proportions.append(box(page)[2] / box(page)[3])
        press(page, "1")
    assert sorted(proportions) == pytest.approx([10 / 12, 12 / 10], abs=0.01)


def test_a_volume_has_its_sides_and_true_proportions(prepared, serve, visit):
    page = press(visit(serve(prepared(ct_volume).path)), *["ArrowDown"] * 3)
    expect(page.locator(".slice-number")).to_have_text("Slice 10 of 12")
    assert_sides(page)
    assert box(page)[2] / box(page)[3] == pytest.approx(20 / 32, abs=0.01)
    assert_thumbnails(press(page, "Enter"))


def test_each_channel_is_shown_and_a_file_without_geometry_has_no_sides(prepared, serve, visit):
    page = visit(serve(prepared(two_sequences).path))
    page.mouse.move(*place(page, 3, 3))
    for key, value in ("f", 4.25), ("c", 5.25), ("ArrowDown", 7.25), ("c", 6.25):
        expect(press(page, key).locator(".readout")).to_have_text(str(value))
    assert page.locator(".side").count() == 0


@pytest.mark.parametrize("means", ["mouse", "keys", "touch"])
def test_a_scan_is_zoomed_and_moved(prepared, serve, visit, means):
    device = TABLET if means == "touch" else DESKTOP
    page = visit(serve(prepared(ct_slices).path), device)
    hand, fitted, (x, y) = Hand(page, device), box(page), bright_place(page)
    if means == "mouse":
        page.mouse.move(x, y)
        for _ in range(4):
            page.mouse.wheel(0, -100)
            drawn(page)
    elif means == "touch":
        hand.pinch([(x - 30, y), (x + 30, y)], [(x - 75, y), (x + 75, y)])
    else:
        press(page, "+", "+")
        x, y = fitted[:2] + fitted[2:] / 2
    zoomed = box(page)
    assert (
        zoomed[2] / fitted[2] == pytest.approx(zoomed[3] / fitted[3], abs=0.01) == pytest.approx(2.4, abs=0.2)
    )
    np.testing.assert_allclose(*(((x, y) - one[:2]) / one[2:] for one in (fitted, zoomed)), atol=0.005)
    press(page, "Shift+ArrowLeft", "Shift+ArrowDown") if means == "keys" else hand.drag(
        (x, y), (x + 60, y - 60)
    )
    np.testing.assert_allclose(box(page) - zoomed, [60, -60, 0, 0], atol=1)
    press(page, "f") if means == "keys" else hand.use("fit")
    np.testing.assert_allclose(box(page), fitted, atol=0.1)
