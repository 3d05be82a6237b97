import shutil

import pytest

from feal import report

pytestmark = pytest.mark.xdist_group("browser")

HOSTILE = "<script>window.hacked=1</script>"


@pytest.fixture(scope="module")
def opened(make_benchmark, tmp_path_factory):
    """A benchmark's page, which has every kind of block, opened away from its folder."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    finals = {"b10": [0.9, 0.8], "b9": [0.3, 0.45], HOSTILE: [0.5, 0.61], "random": [0.6, 0.72]}
    names = {"sites": (HOSTILE, "x" * 90), "classes": (HOSTILE, "b", "c"), "title": "</title>" + HOSTILE}
    failed = [{"strategy": "bald", "seed": 0, "error": HOSTILE + "y" * 200}]
    folder = make_benchmark(finals | {"all-labels": [0.99]}, unfinished=failed, views=True, **names)
    file = tmp_path_factory.mktemp("alone") / "report.html"
    shutil.copy(report.write(folder), file)
    with playwright.sync_playwright() as driver:
        page, events = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        yield page, events


def test_the_page_is_whole_with_no_request_and_no_error(opened):
    page, events = opened
    assert [event for event in events if not event.startswith("data:")] == [page.url]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 15
    assert min(widths) > 0


@pytest.mark.parametrize("width", [1280, 768, 360])
def test_the_verdict_comes_first_and_nothing_overflows(opened, width):
    page, _ = opened
    page.set_viewport_size({"width": width, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("document.querySelector('.headline').offsetTop") < 300


def test_a_script_in_a_name_stays_text(opened):
    page, _ = opened
    assert page.evaluate("window.hacked") is None
    assert page.title().startswith("</title>" + HOSTILE)
    assert page.locator("#trial-classes tbody th").first.text_content() == HOSTILE


def test_columns_sort_by_value_with_blanks_last_and_the_foot_in_place(opened):
    page, _ = opened

    def after_click(title):
        page.locator("#strategies").get_by_role("button", name=title).click()
        return page.locator("#strategies th[scope=row]").all_text_contents()

    assert after_click("Final vs random") == ["b10", HOSTILE, "b9", "random", "all-labels"]
    assert after_click("Final vs random") == ["b9", HOSTILE, "b10", "random", "all-labels"]
    assert after_click("Strategy") == [HOSTILE, "b9", "b10", "random", "all-labels"]
