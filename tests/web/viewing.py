"""What the tests of views share: studies of phantoms, a mouse or fingers, and a look at the screen."""

import io

import numpy as np
import pandas as pd
import phantoms
import pytest
from PIL import Image
from playwright.sync_api import expect

from web.driving import DESKTOP, TABLET, click, press

ONE_SITE = {"data.sites": 1, "data.test": 0, "data.classes": ["rest", "mark"], "query.cycles": 1}
MASKS = ONE_SITE | {"data.task": "segmentation", "query.budget": 1, "train.rounds": 1}
BY_MOUSE_AND_TOUCH = pytest.mark.parametrize("device", [DESKTOP, TABLET], ids=["mouse", "touch"])


def listed(folder, files):
    pd.DataFrame({"path": files}).to_csv(folder / "files.csv", index=False)
    return folder / "files.csv"


def ct_volume(folder):
    """Twelve slices of 16 rows and 20 columns, whose pixels are twice as tall as wide."""
    scan = phantoms.nifti(folder / "scan.nii", "PIL", spacing=(1, 2, 2))
    return listed(folder, [scan]), MASKS | {"data.unit": "volume"}


class Hand:
    """The mouse at a desktop, and a finger on a tablet. Places are (x, y) on the page."""

    def __init__(self, page, device):
        self.page, self.is_finger = page, device is TABLET
        self._session = page.context.new_cdp_session(page)

    def touch(self, kind, *places):
        fingers = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(places)]
        self._session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})

    def down(self, place, button="left"):
        if self.is_finger:
            self.touch("Start", place)
        else:
            self.page.mouse.move(*place)
            self.page.mouse.down(button=button)

    def move(self, place):
        self.touch("Move", place) if self.is_finger else self.page.mouse.move(*place)

    def up(self, button="left"):
        self.touch("End") if self.is_finger else self.page.mouse.up(button=button)
        drawn(self.page)

    def drag(self, first, *others, button="left"):
        self.down(first, button)
        for place in others:
            self.move(place)
        self.up(button)

    def pinch(self, before, after):
        """One finger lands a moment before the other, as real ones do."""
        self.touch("Start", before[0])
        self.touch("Start", *before)
        self.touch("Move", *after)
        self.up()

    def use(self, command):
        button = self.page.locator(f"[data-command='{command}']")
        # A tap's click follows the finger's lifting by a moment.
        button.evaluate("(button) => button.addEventListener('click', () => { button.value = 'used'; })")
        button.tap() if self.is_finger else button.click()
        expect(button).to_have_attribute("value", "used")
        button.evaluate("(button) => { button.value = ''; }")


def drawn(page):
    """Waits until the browser has handed the page all input so far, and has drawn the result."""
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def box(page, selector=".grid"):
    return np.array([*map(page.locator(selector).bounding_box().get, ("x", "y", "width", "height"))], float)


def place(page, column, row):
    """The middle of a pixel, in a picture that is not turned."""
    left, top, width, height = box(page)
    columns, rows = page.locator(".grid").evaluate("(grid) => [grid.offsetWidth, grid.offsetHeight]")
    return left + width * (column + 0.5) / columns, top + height * (row + 0.5) / rows


def screen(page):
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)


def colour_at(page, at):
    clip = {"x": int(at[0]), "y": int(at[1]), "width": 1, "height": 1}
    return Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB").getpixel((0, 0))


def bright_place(page):
    """Where the screen shows a phantom's mark, which alone is white."""
    left, top, width, height = box(page).astype(int)
    rows, columns = np.nonzero(
        screen(page)[top + 9 : top + height - 9, left + 9 : left + width - 9].min(2) == 255
    )
    return left + 9 + np.median(columns), top + 9 + np.median(rows)


def saved(page, *shape):
    """Saves the mask, and gives it as the server took it."""
    with page.expect_response("**/answer?*") as reply:
        press(page, "Enter")
    assert reply.value.ok
    return np.repeat(*np.transpose(reply.value.request.post_data_json["mask"])).reshape(shape)


def assert_thumbnails(page):
    """The first answer in the list has a picture, which is not blank."""
    thumbnail = click(page, "#to-list").locator("#cards img").first
    expect(thumbnail).not_to_have_js_property("naturalWidth", 0)
    shades = np.asarray(Image.open(io.BytesIO(thumbnail.screenshot())).convert("L"))
    assert np.ptp(shades[8:-8, 8:-8]) > 50
