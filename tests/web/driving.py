"""What the page's tests share besides fixtures. They wait on conditions, and never for a time."""

from contextlib import suppress

import made_up
import pandas as pd
import pytest
from playwright.sync_api import expect

import feal
from feal.storage.folders import RunFolder

IN_CHROMIUM = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
"""A module's `pytestmark`. One worker takes all such tests, so that they share its browser and studies."""
HUMAN = {"query.oracle": "human", "query.budget": 3}
MARKUP = "<img src=x onerror=alert(1)>"
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True}
PATIENCE = 90
"""Seconds to wait for anything on a loaded machine."""

expect.set_options(timeout=1000 * PATIENCE)


def begin(source, out, settings):
    """Runs a study until it waits for labels, or ends."""
    with suppress(feal.WaitingForLabels):
        made_up.run(source, out, HUMAN | settings)
    return RunFolder(out)


def unlabelled(manifest):
    """Writes a manifest of the same files with nothing known of them."""
    pd.read_csv(manifest)[["path"]].to_csv(source := manifest.with_name("open.csv"), index=False)
    return source


def settled(page):
    """Waits until the page shows a sample or a screen, and takes input again."""
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)
    return page


def click(page, selector):
    page.locator(selector).click()
    return settled(page)


def shown(page):
    return page.locator("#sample").inner_text()
