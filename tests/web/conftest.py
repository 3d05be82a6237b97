"""One browser and a few prepared studies serve all of the page's tests."""

import re
import shutil
import threading
from queue import SimpleQueue

import pytest
import uvicorn
from playwright.sync_api import sync_playwright

from feal.cli import studies
from feal.cli.commands import app
from feal.storage.folders import RunFolder
from web.driving import DESKTOP, PATIENCE, begin, settled


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def templates():
    return {}


@pytest.fixture
def prepared(templates, tmp_path_factory, tmp_path):
    """Gives a test its own copy of a waiting study, which is begun only once.

    `describe(folder)` writes the data there, and returns its source and the settings. The copy is a
    `RunFolder`, and its `run().experiment.data.source` leads to the data, which no test may change.
    """

    def copy(describe):
        if describe not in templates:
            source, settings = describe(folder := tmp_path_factory.mktemp(describe.__name__))
            templates[describe] = begin(source, folder / "run", settings).path
        return RunFolder(shutil.copytree(templates[describe], tmp_path / describe.__name__))

    return copy


class Servers:
    """Runs `feal annotate` in threads, which saves importing torch anew."""

    def __init__(self):
        self.said, self.running = SimpleQueue(), []

    def __call__(self, folder, *words):
        """Starts one, and returns the page's address."""
        command = ["annotate", str(folder), *words]
        threading.Thread(target=app, args=[command], kwargs={"standalone_mode": False}, daemon=True).start()
        lines = iter(lambda: self.said.get(timeout=PATIENCE), "Listening.")
        return re.search(r"http://\S+", " ".join(lines))[0]

    def stop(self):
        while self.running:
            server, thread = self.running.pop()
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve(monkeypatch, tmp_path):
    servers = Servers()

    class Stoppable(uvicorn.Server):
        async def startup(self, sockets):
            await super().startup(sockets)
            servers.running.append((self, threading.current_thread()))
            servers.said.put("Listening.")

    monkeypatch.setattr(uvicorn, "Server", Stoppable)
    monkeypatch.setattr(studies, "print", lambda text, flush: servers.said.put(text), raising=False)
    yield servers
    servers.stop()


@pytest.fixture
def visit(browser, serve):
    """Opens an address as a new person at a `DESKTOP` or a `TABLET`. Any error in a script fails the test.

    A server's later visitors are asked for a `name`.
    """
    contexts, faults = [], []

    def is_ours(request):
        return request.url.startswith(("http://127.0.0.1:", "blob:"))

    def open_(address, device=DESKTOP, name=None):
        contexts.append(context := browser.new_context(**device))
        context.set_default_timeout(1000 * PATIENCE)
        context.on("weberror", lambda error: faults.append(error.error.message))
        context.on("request", lambda request: is_ours(request) or faults.append(request.url))
        page = context.new_page()
        page.goto(address)
        if name:
            page.locator("#newcomer").fill(name)
            page.keyboard.press("Enter")
        return settled(page)

    yield open_
    for context in contexts:
        context.close()
    assert not faults
