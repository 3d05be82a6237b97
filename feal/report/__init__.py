"""A run's or a benchmark's results, as a page and as a closing table."""

import html
import io
from pathlib import Path

import numpy as np

from feal import store
from feal.errors import InputError
from feal.records import BenchmarkRecord, RunFolder


def _curve(folder: Path, site: str = "") -> list[tuple[int, float]]:
    return [
        (cycle.labels, max(scores, key=lambda s: s.calibrated).value)
        for cycle in RunFolder(folder).cycles()
        if (scores := [s for s in cycle.scores if s.site == site and s.metric in ("uar", "dice")])
    ]


def _curves(out: Path) -> dict[str, list[list[tuple[int, float]]]]:
    if RunFolder(out).run_file.is_file():
        return {site or "pooled": [_curve(out, site)] for site in [*RunFolder(out).run().sites, ""]}
    if not BenchmarkRecord.file(out).is_file():
        raise InputError(f"{out} has neither run.json nor benchmark.json. Give the --out folder of one.")
    curves: dict[str, list[list[tuple[int, float]]]] = {}
    for trial in BenchmarkRecord.read(out).trials:
        if trial.done:
            name = " ".join([trial.strategy, *trial.varied.values()])
            curves.setdefault(name, []).append(_curve(out / trial.folder))
    return curves


def summary(out: Path) -> str:
    finals = {name: [c[-1][1] for c in curves if c] for name, curves in _curves(out).items()}
    return "\n".join(f"{name:<24}{np.mean(values):.3f}" for name, values in finals.items() if values)


def write(out: Path) -> Path:
    from matplotlib.figure import Figure

    figure, svg = Figure(), io.StringIO()
    axes = figure.subplots()
    for curves in _curves(out).values():
        axes.plot(*np.transpose(curves[0]))
    figure.savefig(svg, format="svg")
    page = f"<!doctype html><meta charset=utf-8><pre>{html.escape(summary(out))}</pre>{svg.getvalue()}"
    store.write_bytes(out / "report.html", page.encode())
    return out / "report.html"
