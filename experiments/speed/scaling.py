"""How time and memory grow with the pool and the sites, in whole runs on made-up 128-wide rows."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bench import Bench, show, timed

from feal import Experiment, engines
from feal.progress import silent
from feal.storage.records import RunFolder

WIDTH, CLASSES, TEST_ROWS_PER_SITE = 128, 10, 100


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
    count, rows = bench.size((10, 2000), (1, 50))
    _compare(_measure(bench, count * rows, count), _measure(bench, 10 * count * rows, 10 * count))


def million(bench: Bench) -> None:
    """One site that chooses 500 from a pool of a million."""
    _measure(bench, bench.size(1_000_000, 1000), sites=1, budget=bench.size(500, 20))


def _compare(small: Usage, large: Usage) -> None:
    show("times the time", f"{large.seconds / small.seconds:.1f}")
    show("times the peak memory", f"{large.peak / small.peak:.1f}")
    show("times the memory above a tiny run's", f"{large.growth / max(small.growth, 1):.1f}")


def _measure(bench: Bench, rows: int, sites: int, budget: int = 20) -> Usage:
    def experiment(rows: int, sites: int) -> Experiment:
        source = _write(bench.scratch / f"{rows}-{sites}.npz", rows, TEST_ROWS_PER_SITE * sites)
        query = {"query.cycles": 2, "query.budget": budget, "train.rounds": bench.size(5, 1)}
        return bench.experiment({"data.source": source, "data.sites": sites} | query)

    # A forked process starts its peak afresh, whereas a spawned one inherits ours.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["feal.engines.checks", "torch._dynamo"])
    out = bench.scratch / f"{rows}-{sites}"
    with ProcessPoolExecutor(1, context) as process:
        usage = process.submit(_run, experiment(100, 1), experiment(rows, sites), out).result()
    done = RunFolder(out / "measured")
    pools = [site.pool for site in done.run().sites.values()]
    show(
        f"{sum(pools):,} rows, {len(pools)} sites, {done.cycles()[-1].labels} labels",
        f"{usage.seconds:.1f} s, peak {usage.peak:.0f} MB, {usage.growth:.0f} MB above a tiny run's",
    )
    return usage


def _write(file: Path, rows: int, test_rows: int) -> Path:
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=rows + test_rows)
    features = rng.standard_normal((len(labels), WIDTH), np.float32)
    features[np.arange(len(labels)), labels] += 4
    np.savez(file, x=features, y=labels, split=np.where(np.arange(len(labels)) < rows, "train", "test"))
    return file


def _run(tiny: Experiment, experiment: Experiment, out: Path) -> Usage:
    engines.execute(tiny, out / "tiny", silent)
    before = _peak()
    seconds, _ = timed(lambda: engines.execute(experiment, out / "measured", silent))
    return Usage(seconds, _peak(), _peak() - before)


def _peak() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )
