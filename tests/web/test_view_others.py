"""How the page shows signals, rows and recordings."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

from web.driving import IN_CHROMIUM, MARKUP, press, shown
from web.viewing import BY_MOUSE_AND_TOUCH, ONE_SITE, Hand, assert_thumbnails, box, drawn, screen

pytestmark = IN_CHROMIUM
SPIKES = 3_001 + 9_973 * np.arange(10)
ROW = {
    "zinc": "1.50",
    "id": "007",
    "Seen": "2024-03-01",
    MARKUP: "<b>Left</b>",
    "age": "123456789",
    "gap": "",
}


def long_signal(folder):
    series = np.zeros((1, 2, 100_000), np.float32)
    series[0, 0, SPIKES], series[0, 1] = 50, np.linspace(-0.02, 0.02, 100_000)
    np.savez(folder / "long.npz", signals=series)
    return folder / "long.npz", ONE_SITE


def short_signal(folder):
    np.savez(folder / "short.npz", signals=np.sin(np.arange(32)).reshape(1, 1, 32))
    return folder / "short.npz", ONE_SITE


def one_row(folder):
    pd.DataFrame([ROW | {"label": "", "biopsy": "mark"}]).to_csv(folder / "row.csv", index=False)
    return folder / "row.csv", ONE_SITE | {"data.ignore": ["biopsy"]}


def spans(folder):
    soundfile.write(folder / "hum.wav", 0.3 * np.sin(np.arange(8000 * 30) ** 1.1 / 20), 8000)
    (folder / "spans.csv").write_text("file,start,end\nhum.wav,2.5,22.5\n")
    return folder / "spans.csv", ONE_SITE


def scale(page, selector, axis):
    """Reads an axis off the screen, as the line from a place there to a value."""
    labels = page.locator(selector).all()
    places = [
        (one := label.bounding_box())[axis] + one[{"x": "width", "y": "height"}[axis]] / 2 for label in labels
    ]
    assert len(labels) >= 2
    return np.poly1d(np.polyfit(places, [float(label.text_content()) for label in labels], 1))


def peaks(page):
    """The places and heights of the spikes that are seen in the first channel."""
    left, top, width, height = box(page, ".band:nth-of-type(1) > rect").astype(int)
    pixels = screen(page)[top : top + height * 3 // 4, left : left + width]
    found = ndimage.find_objects(ndimage.label(pixels[..., 2] - pixels[..., 0] > 60)[0])
    x, y = scale(page, "text.x", "x"), scale(page, ".band:nth-of-type(1) text.y", "y")
    return np.array(sorted((x(left + (c.start + c.stop) / 2), y(top + r.start)) for r, c in found)).T


@BY_MOUSE_AND_TOUCH
def test_a_long_signal_shows_all_its_spikes_on_true_axes_and_is_zoomed(prepared, serve, visit, device):
    page = visit(serve(prepared(long_signal).path), device)
    hand, (places, heights) = Hand(page, device), peaks(page)
    np.testing.assert_allclose(places, SPIKES, atol=300)
    np.testing.assert_allclose(heights, 50, atol=1.5)
    assert "0.02" in page.locator(".band:nth-of-type(2) text.y").all_text_contents()

    x, y = (scale(page, "text.x", "x") - SPIKES[4]).roots[0], box(page, ".timeline")[1] + 200
    if hand.is_finger:
        hand.pinch([(x - 15, y), (x + 15, y)], [(x - 240, y), (x + 240, y)])
    else:
        page.mouse.move(x, y)
        for _ in range(13):
            page.mouse.wheel(0, -100)
            drawn(page)
    assert peaks(page)[0] == pytest.approx([SPIKES[4]], abs=30)
    hand.drag((x, y), (x - 100, y))
    assert scale(page, "text.x", "x")(x - 100) == pytest.approx(SPIKES[4], abs=300)
    assert len(peaks(press(page, "f"))[0]) == 10
    hand.use("channel")
    assert (len(peaks(page)[0]), page.locator(".band").count()) == (10, 1)
    assert_thumbnails(press(page, "1"))


def test_a_short_signal_is_drawn_point_for_point(prepared, serve, visit):
    page = visit(serve(prepared(short_signal).path))
    points = np.array(
        [point.split(",") for point in page.locator(".band polyline").get_attribute("points").split()], float
    )
    left, top, _, _ = box(page, ".band > rect")
    np.testing.assert_allclose(scale(page, "text.x", "x")(left + points[:, 0]), np.arange(32), atol=0.1)
    np.testing.assert_allclose(
        scale(page, "text.y", "y")(top + points[:, 1]), np.sin(np.arange(32)), atol=0.02
    )


def test_a_row_has_all_its_columns_as_its_file_has_them(prepared, serve, visit):
    page = visit(serve(prepared(one_row).path))
    cells = zip(*(page.locator(f"#view {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True)
    assert list(cells) == list(ROW.items())
    assert page.locator("#view img, #view b").count() == 0
    assert_thumbnails(press(page, "1"))


@BY_MOUSE_AND_TOUCH
def test_a_manifests_span_is_played_and_the_keys_go_on_working(prepared, serve, visit, device):
    page = visit(serve(prepared(spans).path), device)
    hand, audio = Hand(page, device), page.locator("audio")
    assert shown(page) == "hum.wav#2.5-22.5"
    hand.drag(((scale(page, "text.x", "x") - 10).roots[0], box(page, ".timeline")[1] + 100))
    assert audio.evaluate("(audio) => audio.currentTime") == pytest.approx(7.5, abs=0.1)
    hand.use("play")
    expect(audio).to_have_js_property("duration", 20)
    expect(audio).to_have_js_property("paused", False)
    expect(page.locator("[data-command=play]")).not_to_be_focused()
    expect(press(page, "Space").locator("audio")).to_have_js_property("paused", True)
    assert audio.evaluate("(audio) => audio.currentTime") > 7.4
    expect(press(page, "2").locator("#resting")).to_be_visible()
    assert_thumbnails(page)


def test_a_queue_of_format_2_shows_its_pictures(serve, visit, tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parents[1] / "format_2/page", tmp_path / "study"))
    page = visit(serve(folder / "run"))
    ticket = page.locator(".grid img").get_attribute("src").split("/")[-2]
    (file,) = folder.glob(f"run/sites/*/cards/{ticket}.png")
    left, top, width, height = box(page)
    rows, columns = (
        (start + side * (np.arange(8) + 0.5) / 8).astype(int)
        for start, side in ((top, height), (left, width))
    )
    np.testing.assert_allclose(screen(page)[rows][:, columns], Image.open(file).convert("RGB"), atol=25)
