"""How CPU time and memory grow with the size of the data, in whole runs on made-up rows."""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bench import Bench, show

from feal import Experiment, engines
from feal.progress import silent
from feal.storage.folders import RunFolder

ANALYTIC = {"model.head": "analytic", "query.strategy": "margin"}


class Usage(NamedTuple):
    seconds: float
    peak: float
    growth: float
    """Megabytes: the process's most, and how far that is above its most after a tiny run."""


def pool(bench: Bench) -> None:
    """Ten times the pool, at 4 sites with the same budget."""
    rows = bench.size(30_000, 200)
    _compare(_measure(bench, rows, sites=4), _measure(bench, 10 * rows, sites=4))


def sites(bench: Bench) -> None:
    """Ten times the sites, each with the same pool and budget."""
    count, rows = bench.size((100, 200), (1, 50))
    _compare(_measure(bench, count * rows, count), _measure(bench, 10 * count * rows, 10 * count))


def wide(bench: Bench) -> None:
    """The analytic head's memory, with 40 sites and 3,000 columns."""
    count, width = bench.size((40, 3000), (3, 20))
    _measure(bench, 50 * count, count, width=width, settings=ANALYTIC, test_rows=10)


def classes(bench: Bench) -> None:
    """The analytic head with 1,000 classes, without ω and with it."""
    rows, count = bench.size((8000, 1000), (200, 20))
    settings = ANALYTIC | {"query.cycles": 1}
    plain, calibrated = (
        _measure(
            bench, rows, 4, rows // 8, classes=count, settings=settings | {"calibration.enabled": enabled}
        )
        for enabled in (False, True)
    )
    show("times the time", f"{calibrated.seconds / plain.seconds:.1f}")


def million(bench: Bench) -> None:
    """One site that chooses 500 from a pool of a million."""
    _measure(bench, bench.size(1_000_000, 1000), sites=1, budget=bench.size(500, 20))


def _compare(small: Usage, large: Usage) -> None:
    show("times the time", f"{large.seconds / small.seconds:.1f}")
    show("times the peak memory", f"{large.peak / small.peak:.1f}")
    show("times the memory above a tiny run's", f"{large.growth / max(small.growth, 1):.1f}")


def _measure(
    bench: Bench,
    rows: int,
    sites: int,
    budget: int = 20,
    *,
    width: int = 128,
    classes: int = 10,
    test_rows: int = 100,
    settings: Mapping[str, object] | None = None,
) -> Usage:
    """`test_rows` is for each site."""
    query = {"query.cycles": 2, "query.budget": budget}
    if (settings or {}).get("model.head") != "analytic":
        query["train.rounds"] = bench.size(5, 1)
    out = Path(tempfile.mkdtemp(dir=bench.scratch))

    def experiment(name: str, sites: int, *form: int) -> Experiment:
        source = _write(out / f"{name}.npz", test_rows * sites, *form)
        return bench.experiment({"data.source": source, "data.sites": sites, **query, **(settings or {})})

    tiny, measured = experiment("tiny", 1, 100, 16, 4), experiment("measured", sites, rows, width, classes)
    # A forked process starts its peak afresh, whereas a spawned one inherits ours.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["feal.engines.checks"])
    with ProcessPoolExecutor(1, context) as process:
        usage = process.submit(_run, tiny, measured, out).result()
    done = RunFolder(out / "measured")
    pools = [site.pool for site in done.run().sites.values()]
    show(
        f"{sum(pools):,} rows, {len(pools)} sites, {done.cycles()[-1].labels} labels",
        f"{usage.seconds:.1f} s, peak {usage.peak:.0f} MB, {usage.growth:.0f} MB above a tiny run's",
    )
    return usage


def _write(file: Path, test_rows: int, rows: int, width: int, classes: int) -> Path:
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=rows + test_rows)
    features = rng.standard_normal((len(labels), width), np.float32)
    features += (rng.standard_normal((classes, width), np.float32) * 4 / width**0.5)[labels]
    np.savez(file, x=features, y=labels, split=np.where(np.arange(len(labels)) < rows, "train", "test"))
    return file


def _run(tiny: Experiment, experiment: Experiment, out: Path) -> Usage:
    engines.execute(tiny, out / "tiny", silent)
    before, start = _peak(), time.process_time()
    engines.execute(experiment, out / "measured", silent)
    return Usage(time.process_time() - start, _peak(), _peak() - before)


def _peak() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )
