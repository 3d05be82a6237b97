"""Drawing masks with a mouse and with fingers, and where their pixels end up."""

import made_up
import nibabel
import numpy as np
import phantoms
import pydicom
import pytest
from PIL import Image
from playwright.sync_api import expect

from feal.annotation.previews import PreviewStore
from feal.storage.folders import SiteFolder
from web.driving import DESKTOP, IN_CHROMIUM, TABLET, begin, press, settled, unlabelled
from web.viewing import (
    BY_MOUSE_AND_TOUCH,
    MASKS,
    Hand,
    assert_thumbnails,
    box,
    bright_place,
    colour_at,
    ct_volume,
    drawn,
    listed,
    place,
    saved,
    screen,
)

pytestmark = IN_CHROMIUM
RIM_AND_CUP = MASKS | {"data.classes": ["skin", "rim", "cup"], "query.cycles": 2, "query.suggest": True}


def photos(folder):
    return unlabelled(made_up.pictures(folder, count=3, size=40)), RIM_AND_CUP


def panorama(folder):
    Image.fromarray(np.random.default_rng(0).integers(0, 99, (301, 2501, 3), np.uint8)).save(
        folder / "wide.jpg"
    )
    return listed(folder, ["wide.jpg"]), MASKS | {"data.image_size": 32}


def sideways_slice(folder):
    return listed(folder, phantoms.slices(folder / "ct", [0, 1, 0], [-1, 0, 0])), MASKS


def kept(run, settings):
    """Runs the cycle, and gives the one mask's file."""
    begin(run.run().experiment.data.source, run.path, settings)
    (file,) = run.site("site-1").glob("masks/*")
    return file


def at_slice(page, number):
    expect(page.locator(".slice-number")).to_have_text(f"Slice {number} of 12")


@BY_MOUSE_AND_TOUCH
def test_an_outline_of_one_pixel_is_filled_undone_and_redone(prepared, serve, visit, device):
    page = visit(serve(prepared(photos).path), device)
    hand, expected = Hand(page, device), np.zeros((40, 40), int)
    hand.drag(*(place(page, *corner) for corner in [(10, 5), (30, 5), (30, 25), (10, 5)]))
    rows, columns = np.indices((40, 40))
    expected[(rows >= 5) & (columns <= 30) & (columns - rows >= 5)] = 1
    expected[(rows > 5) & (columns < 30) & (columns - rows > 5)] = 2
    press(page, "2"), hand.use("fill")
    hand.drag(place(page, 25, 10))
    hand.drag(place(page, 2, 2))
    hand.use("clear"), hand.use("undo"), hand.use("undo"), hand.use("undo"), hand.use("redo")
    press(page, "b", "]", "0")
    hand.drag(place(page, 30, 5))
    expected[4:7, 29:32] = 0
    np.testing.assert_array_equal(saved(press(page, "Control+z", "Shift+Z"), 40, 40), expected)


@BY_MOUSE_AND_TOUCH
def test_the_brush_is_seen_at_its_size_and_the_mask_can_be_hidden(prepared, serve, visit, device):
    page = visit(serve(prepared(photos).path), device)
    hand, spot, pixel = Hand(page, device), place(page, 20, 20), box(page)[2] / 40
    bare, before = colour_at(page, spot), screen(page)
    for size, keys in (1, ""), (5, "]]"):
        press(page, *keys)
        hand.down(spot)
        expect(page.locator(".size output")).to_have_text(f"{size} px")
        expect(page.locator(".brush")).to_be_visible()
        side = size * pixel
        np.testing.assert_allclose(
            box(page, ".brush"), [spot[0] - side / 2, spot[1] - side / 2, side, side], atol=1
        )
        edge = np.s_[int(spot[1]), int(spot[0] + side / 2) - 1 : int(spot[0] + side / 2) + 3]
        assert screen(page)[edge].min(axis=1).max() > 180 > before[edge].min(axis=1).max()
        hand.up()
    assert colour_at(page, spot) != bare
    hand.use("hide") if hand.is_finger else press(page, "h")
    assert colour_at(page, spot) == bare
    hand.drag(place(page, 5, 5))
    assert colour_at(page, spot) != bare


def test_right_and_middle_clicks_never_paint(prepared, serve, visit):
    page = visit(serve(prepared(photos).path))
    hand = Hand(page, DESKTOP)
    for tool in "gb":
        press(page, tool)
        for button in "right", "middle":
            hand.drag(place(page, 5, 5), button=button)
            hand.drag(place(page, 5, 5), place(page, 9, 9), button=button)
    hand.down(place(page, 5, 5), "right")
    hand.drag(place(page, 6, 6), place(page, 9, 9))
    hand.up("right")
    hand.down(place(page, 20, 21))
    page.mouse.down(button="right")
    hand.up()
    hand.move(place(page, 30, 30))
    hand.up("right")
    assert np.argwhere(saved(page, 40, 40)).tolist() == [[21, 20]]


def test_a_second_finger_never_paints(prepared, serve, visit):
    page = visit(serve(prepared(photos).path), TABLET)
    hand, width = Hand(page, TABLET), box(page)[2]
    for tool in "gb":
        press(page, tool)
        hand.pinch([place(page, 15, 20), place(page, 25, 20)], [place(page, 10, 20), place(page, 30, 20)])
        assert box(page)[2] == pytest.approx(2 * width, rel=0.01)
        press(page, "f")
    expect(page.locator("[data-command=undo]")).to_be_disabled()
    hand.down(place(page, 5, 7))
    hand.move(end := place(page, 12, 7))
    hand.touch("Start", end, place(page, 30, 30))
    hand.touch("Move", end, place(page, 30, 35))
    hand.touch("End", place(page, 30, 35))
    hand.move(place(page, 12, 12))
    hand.up()
    assert np.argwhere(saved(page, 40, 40)).tolist() == [[7, column] for column in range(5, 13)]


@BY_MOUSE_AND_TOUCH
def test_a_stroke_stays_on_the_slice_that_is_shown(prepared, serve, visit, device):
    page = visit(serve(prepared(ct_volume).path), device)
    hand, late = Hand(page, device), []
    hand.down(place(page, 2, 3))
    page.mouse.move(*place(page, 2, 3))
    page.mouse.wheel(0, 100)
    press(page, "ArrowDown")
    hand.move(place(page, 4, 3))
    hand.up()
    at_slice(page, 7)

    page.route("**/slices/7?*", lambda route: route.abort(), times=1)
    hand.use("step1")
    expect(page.locator("#problem")).to_contain_text("Slice 8 could not be loaded")
    expect(page.get_by_label("Slice", exact=True)).to_have_value("6")
    hand.drag(place(page, 5, 5))

    page.route("**/slices/5?*", lambda route: late.append(route), times=1)
    with page.expect_request("**/slices/5?*"):
        hand.use("step-1")
    hand.down(place(page, 2, 8))
    with page.expect_event("requestfinished", lambda request: "/slices/5?" in request.url):
        late.pop().continue_()
    drawn(page)
    hand.move(place(page, 3, 8))
    hand.up()
    at_slice(page, 7)
    expected = [[6, 3, 2], [6, 3, 3], [6, 3, 4], [6, 5, 5], [6, 8, 2], [6, 8, 3]]
    assert np.argwhere(saved(page, 12, 16, 20)).tolist() == expected


def test_a_volumes_mask_outlasts_a_reload_and_lands_on_its_own_grid(prepared, serve, visit):
    run = prepared(ct_volume)
    page = visit(serve(run.path))
    hand = Hand(page, DESKTOP)
    with page.expect_response("**/draft?*"):
        hand.drag(place(page, 3, 2))
    page.reload()
    settled(page).mouse.move(*place(page, 3, 2))
    for number in 6, 5:
        page.mouse.wheel(0, -100)
        at_slice(page, number)
        hand.drag(place(page, 3, 2))
    at_slice(press(page, "ArrowDown"), 6)
    at_slice(press(page, "z"), 5)
    saved(page, -1)
    mask = nibabel.load(kept(run, MASKS | {"data.unit": "volume"}))
    scan = nibabel.load(run.run().experiment.data.source.replace("files.csv", "scan.nii"))
    np.testing.assert_array_equal(mask.affine, scan.affine)
    # The page shows the patient's right on the left, and the front at the top.
    assert np.argwhere(nibabel.as_closest_canonical(mask).get_fdata()).tolist() == [[16, 13, 5], [16, 13, 6]]
    assert run.cycles()[0].fitted_counts()[1] == 2


@BY_MOUSE_AND_TOUCH
def test_a_mask_for_a_large_image_has_its_size_and_the_very_pixels_drawn(prepared, serve, visit, device):
    run = prepared(panorama)
    page = press(visit(serve(run.path), device), *"[" * 11, *"+" * 8)
    Hand(page, device).drag(place(page, 1249, 151), place(page, 1253, 151))
    saved(page, -1)
    mask = np.asarray(Image.open(kept(run, MASKS | {"data.image_size": 32})))
    assert mask.shape == (301, 2501)
    assert np.argwhere(mask).tolist() == [[151, column] for column in range(1249, 1254)]


def test_a_mask_on_a_turned_slice_lands_on_the_stored_pixels(prepared, serve, visit):
    run = prepared(sideways_slice)
    page = visit(serve(run.path))
    Hand(page, DESKTOP).drag(bright_place(page))
    saved(page, -1)
    file = pydicom.dcmread(run.run().experiment.data.source.replace("files.csv", "ct/0.dcm"))
    units = pydicom.pixels.apply_modality_lut(file.pixel_array, file)
    assert units[np.asarray(Image.open(kept(run, MASKS))) > 0].tolist() == [phantoms.MARK]


def test_a_saved_mask_is_corrected_and_the_next_starts_from_the_models(prepared, serve, visit):
    run = prepared(photos)
    page = visit(serve(run.path))
    hand, expected = Hand(page, DESKTOP), np.zeros((40, 40), int)
    hand.drag(place(page, 0, 20), place(page, 39, 20))
    saved(page, -1)
    press(page, "ArrowLeft", "2", "g")
    hand.drag(place(page, 3, 3))
    saved(page, -1)
    expected[20], expected[:20] = 1, 2
    np.testing.assert_array_equal(Image.open(kept(run, RIM_AND_CUP)), expected)
    assert run.cycles()[0].fitted_counts() == np.bincount(expected.ravel()).tolist()

    previews = PreviewStore(SiteFolder(run.site("site-1")))
    (card,) = previews.of_cycle(2).cards
    previews.suggest(card, expected.T, run.run().agreed)  # So little training may well guess nothing.
    page.reload()
    np.testing.assert_array_equal(saved(settled(page), 40, 40), expected.T)
    assert_thumbnails(page)
