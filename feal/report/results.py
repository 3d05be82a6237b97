"""What a run's or a benchmark's folder holds, arranged for reading."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feal.errors import FealError, InputError
from feal.maths.arrays import Array
from feal.storage.records import BenchmarkRecord, CycleRecord, RunFolder, RunRecord, TrialRecord

POOLED = ""


class Curve(NamedTuple):
    labels: Array
    scores: Array


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    record: RunRecord
    cycles: list[CycleRecord]

    @classmethod
    def read(cls, path: Path) -> "Run":
        folder = RunFolder(path)
        return cls(folder, folder.run(), folder.cycles())

    @property
    def segments(self) -> bool:
        return self.record.agreed.task == "segmentation"

    @property
    def headline(self) -> str:
        return "dice" if self.segments else "uar"

    @cached_property
    def calibrated(self) -> bool:
        return any(score.calibrated for cycle in self.cycles for score in cycle.scores)

    @cached_property
    def _scores(self) -> dict[tuple[int, str, bool], dict[str, float]]:
        found: dict[tuple[int, str, bool], dict[str, float]] = {}
        for cycle in self.cycles:
            for s in cycle.scores:
                if math.isfinite(s.value):
                    found.setdefault((cycle.cycle, s.site, s.calibrated), {})[s.metric] = s.value
        return found

    def scores(self, site: str = POOLED, cycle: int | None = None, plain: bool = False) -> dict[str, float]:
        """Every metric, of the last cycle unless one is given, and calibrated if possible unless `plain`."""
        return self._scores.get((cycle or len(self.cycles), site, self.calibrated and not plain), {})

    @property
    def final(self) -> float | None:
        return self.scores().get(self.headline)

    def site_finals(self) -> dict[str, float]:
        """Of the sites that were tested in the last cycle."""
        return {
            s: scores[self.headline] for s in self.record.sites if self.headline in (scores := self.scores(s))
        }

    def curve(self, site: str = POOLED, plain: bool = False) -> Curve:
        points = [
            (cycle.labels, scores[self.headline])
            for cycle in self.cycles
            if self.headline in (scores := self.scores(site, cycle.cycle, plain))
        ]
        return Curve(*np.array(points, dtype=float).reshape(-1, 2).T)

    def acquired(self) -> Array:
        """Sites × cycles × classes: the labels, or in segmentation the pixels, that each cycle added."""
        sites = list(self.record.sites)
        held = np.zeros((len(sites), len(self.cycles) + 1, len(self.record.agreed.classes)), dtype=np.int64)
        for c, cycle in enumerate(self.cycles, 1):
            for s, site in enumerate(sites):
                h = cycle.holdings.get(site)
                held[s, c] = np.add(h.training_counts, h.validation_counts) if h else held[s, c - 1]
        return np.diff(held, axis=1)

    def cost(self, field: str) -> float:
        return float(sum(getattr(cost, field) for cycle in self.cycles for cost in cycle.costs.values()))


def stacked(curves: Sequence[Curve]) -> Curve:
    """Curves × cycles. One that ended early stays at its last point."""
    length = max(len(curve.labels) for curve in curves)
    padded = [np.pad(np.array(c), ((0, 0), (0, length - len(c.labels))), mode="edge") for c in curves]
    return Curve(*np.stack(padded, axis=1))


@dataclass(frozen=True)
class Benchmark:
    path: Path
    record: BenchmarkRecord
    finished: dict[str, dict[str, dict[int, Run]]]
    """By `setting`, strategy and seed."""
    failures: list[str]
    pending: list[str]

    @classmethod
    def read(cls, path: Path) -> "Benchmark":
        result = cls(path, BenchmarkRecord.read(path), {}, [], [])
        for trial in result.record.trials:
            name = ", ".join(filter(None, (trial.strategy, f"seed {trial.seed}", setting(trial))))
            try:
                if trial.done and (run := Run.read(path / trial.folder)).cycles:
                    by_strategy = result.finished.setdefault(setting(trial), {})
                    by_strategy.setdefault(trial.strategy, {})[trial.seed] = run
                elif trial.error:
                    result.failures.append(f"{name} failed: {trial.error}")
                else:
                    result.pending.append(name)
            except FealError as error:
                result.failures.append(f"{name} cannot be read: {error}")
        return result

    def runs(self) -> list[Run]:
        return [run for group in self.finished.values() for seeds in group.values() for run in seeds.values()]


def setting(trial: TrialRecord) -> str:
    """The values that `--vary` gave a trial; empty without it."""
    return ", ".join(f"{key} = {value}" for key, value in sorted(trial.varied.items()))


def read(out: Path) -> Run | Benchmark:
    if BenchmarkRecord.file(out).is_file():
        return Benchmark.read(out)
    if RunFolder(out).run_file.is_file():
        return Run.read(out)
    raise InputError(
        f"{out} has neither run.json nor benchmark.json. Give the --out folder of a run or a benchmark."
    )
