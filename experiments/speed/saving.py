"""How the time that the labelling page takes for one answer grows with its queue."""

import time
from contextlib import suppress

import numpy as np
import pandas as pd
from bench import Bench, show
from fastapi.testclient import TestClient

from feal import WaitingForLabels, engines
from feal.annotation.status import site_folders
from feal.maths.arrays import Array
from feal.progress import silent
from feal.web import server
from feal.web.runner import Runner

READER = {"reader": "reader"}


def answer(bench: Bench) -> None:
    """Saving an answer on the page, in a half-answered queue of 10,000, against one of 100."""
    sizes, turns = bench.size(((100, 10_000), 40), ((8, 16), 2))
    pages = [Page(bench, size) for size in sizes]
    # The queues take turns, so that a busy moment of the machine falls on both.
    seconds = np.array([[page.turn() for page in pages] for _ in range(turns)])  # (turn, queue, step, clock)
    for name, spent in (
        ("the save request", seconds[:, :, 0]),
        ("with the next sample's", seconds.sum(axis=2)),
    ):
        for clock, (short, long) in zip(("elapsed", "CPU"), 1000 * np.median(spent, axis=0).T, strict=True):
            show(f"{name}, {clock}", f"{short:.1f} ms, {long:.1f} ms: {long / short:.2f} times")


class Page:
    """A study that waits for `size` labels, and the page's requests to its server."""

    def __init__(self, bench: Bench, size: int) -> None:
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(size, 4)), columns=[*"abcd"])
        table.assign(label="", site="only").to_csv(source := bench.scratch / f"{size}.csv", index=False)
        settings = {"data.source": str(source), "data.classes": ["no", "yes"], "query.oracle": "human"}
        run = bench.scratch / str(size)
        with suppress(WaitingForLabels):
            engines.execute(
                bench.experiment(settings | {"query.cycles": 1, "query.budget": size}), run, silent
            )
        sites = site_folders(run)
        queue = pd.read_csv(file := sites["only"] / "queue/cycle-1.csv", dtype=str)
        queue.loc[: size // 2 - 1, ["label", "annotator"]] = "yes", READER["reader"]
        queue.to_csv(file, index=False)
        app = server.application(run, sites, Runner(run), "", "token", 8000)
        self._client, self._ticket = TestClient(app, base_url="http://127.0.0.1:8000/token/sites/0"), ""
        self._advance()

    def turn(self) -> Array:
        """Answer a sample and go to the next. Give the elapsed and the CPU seconds of each step."""
        clocks = [(time.perf_counter(), time.process_time())]
        for step in self._save, self._advance:
            step()
            clocks.append((time.perf_counter(), time.process_time()))
        return np.diff(clocks, axis=0)

    def _save(self) -> None:
        address = f"samples/{self._ticket}/answer"
        self._client.post(address, params=READER, json={"label": "no"}).raise_for_status()

    def _advance(self) -> None:
        query = READER | {"mode": "label", "after": self._ticket, "count": "2"}
        self._ticket = self._client.post("next", params=query).raise_for_status().json()[0]["ticket"]
        for address in "queue", f"samples/{self._ticket}/sheet", f"samples/{self._ticket}":
            self._client.get(address, params=READER).raise_for_status()
