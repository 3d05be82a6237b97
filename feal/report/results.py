"""A run's or a benchmark's folder is read here, and arranged for the report."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feal.data import Roster
from feal.errors import FealError, InputError, did_you_mean
from feal.maths.arrays import Array
from feal.metrics import ScoreKind
from feal.report import words
from feal.storage import migrate
from feal.storage.folders import BenchmarkFolder, RunFolder
from feal.storage.records import CEILING, BenchmarkRecord, CycleRecord, LabelCounts, RunRecord
from feal.targets import Target, score_kind, target_for

POOLED = ""
DEFAULT_CONTROL = "random"
MOST_CAVEATS = 3
PRECISION = "query_precision"


class Curve(NamedTuple):
    """A curve holds the labels spent and the score reached in each cycle."""

    labels: Array
    scores: Array


@dataclass(frozen=True)
class Run:
    """A run holds the stored record and the finished cycles of one run's folder."""

    folder: RunFolder
    record: RunRecord
    cycles: list[CycleRecord]
    chosen: ScoreKind | None = None

    @classmethod
    def read(cls, path: Path, chosen: ScoreKind | None = None) -> "Run":
        folder = RunFolder(path)
        record, cycles = folder.run(), folder.cycles()
        if cycles and any(change.kind == "class" for change in record.changes):
            classes = len(cycles[-1].training_counts())
            record.agreed = record.agreed.model_copy(update={"classes": record.agreed.classes[:classes]})
            cycles = [cycle.widened(classes) for cycle in cycles]
        return cls(folder, record, cycles, chosen)

    @property
    def target(self) -> Target:
        return target_for(self.record.agreed)

    @cached_property
    def metric(self) -> ScoreKind:
        """What curves and verdicts are about."""
        return self.chosen or score_kind(self.target.headline)

    @property
    def scored(self) -> list[str]:
        """The names of all metrics that have a value."""
        return list(dict.fromkeys(name for scores in self._scores.values() for name in scores))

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
        """Give the last cycle's scores, or those of `cycle`, calibrated if possible, unless `plain`."""
        return self._scores.get((cycle or len(self.cycles), site, self.calibrated and not plain), {})

    def score(self, site: str = POOLED, cycle: int | None = None, plain: bool = False) -> float | None:
        """Give the headline among those `scores`."""
        return self.scores(site, cycle, plain).get(self.metric.name)

    def pooled(self, metric: str) -> float | None:
        return self.scores().get(metric)

    def about(self, metric: str) -> "Run":
        """Give the same run with another headline."""
        return replace(self, chosen=score_kind(metric))

    @property
    def final(self) -> float | None:
        return self.score()

    @property
    def held_out(self) -> str | None:
        return next(filter(self.record.experiment.data.holds_out, self.record.sites), None)

    @property
    def secure(self) -> bool:
        """Whether the server saw only the federation's sums, and so no site's class counts."""
        return any(cycle.class_counts for cycle in self.cycles)

    @property
    def withheld(self) -> list[str]:
        """The sites that took part in the last evaluation, and whose own scores the server did not get."""
        last = self.cycles[-1]
        missed = {site for site, steps in last.absent.items() if any("evaluation" in step for step in steps)}
        answered = [site for site in last.present if site not in missed]
        # The server works out a site's query precision from the sizes of its labels.
        return [
            site for site in answered if self.tested(site) != 0 and self.scores(site).keys() <= {PRECISION}
        ]

    @property
    def pool(self) -> int:
        """The samples that the sites could have labelled, all together."""
        return sum(site.pool for name, site in self.record.sites.items() if name != self.held_out)

    def tested(self, site: str) -> int | None:
        """Count a site's test and audit samples in the last cycle, unless it keeps that to itself."""
        held, test = self.cycles[-1].holdings.get(site), self.record.sites[site].test
        return None if test is None else test + (held.audit if held else 0)

    @property
    def pooled_tested(self) -> int:
        return self.cycles[-1].tested or sum(self.tested(site) or 0 for site in self.site_finals())

    @property
    def disputed(self) -> int:
        """How many audit samples were waiting for review when the last cycle was scored."""
        return sum(held.disputed for held in self.cycles[-1].holdings.values()) if self.cycles else 0

    @property
    def caveats(self) -> list[str]:
        """What must be said beside every score."""
        left_out = (
            f"The score leaves out {words.count(self.disputed, 'audit sample')} waiting for review, on which "
            "readers disagree."
        )
        return [*self.record.caveats, *[left_out] * bool(self.disputed)]

    def intervals(self, cycle: int | None = None) -> dict[str, tuple[float, float]]:
        """Give each metric's interval. Those that counted samples are withheld once patients repeat."""
        record = self.cycles[(cycle or len(self.cycles)) - 1]
        return {} if migrate.interval_caveat(record.patients) and self._patients_repeat else record.intervals

    @property
    def interval_caveats(self) -> list[str]:
        caveat = self.cycles and self.intervals() and migrate.interval_caveat(self.cycles[-1].patients)
        return [caveat] if caveat else []

    @property
    def error_bounds(self) -> dict[str, float]:
        """By metric, the most by which coarse bins can have moved the last pooled score."""
        found = (d.error_bounds for d in self.cycles[-1].diagnostics if d.calibrated == self.calibrated)
        return next(found, {})

    def binning(self, metrics: Iterable[str]) -> list[str]:
        return coarse_caveat({name: self.error_bounds.get(name, 0) for name in metrics})

    @cached_property
    def _patients_repeat(self) -> bool:
        if (patients := self.cycles[-1].patients) is None:
            return self.record.experiment.data.group not in ("auto", "none")
        return patients < self.pooled_tested

    def site_finals(self) -> dict[str, float]:
        """Give the last cycle's headline at each site that was tested, and is not held out."""
        sites = [site for site in self.record.sites if site != self.held_out]
        return {site: score for site in sites if (score := self.score(site)) is not None}

    def curve(self, site: str = POOLED, plain: bool = False, by_site_labels: bool = False) -> Curve:
        """Give the headline against the federation's labels, or against the site's."""
        points = [
            (_unaudited(cycle.holdings[site]) if by_site_labels else cycle.labels, score)
            for cycle in self.cycles
            if (score := self.score(site, cycle.cycle, plain)) is not None
        ]
        return Curve(*np.array(points, dtype=float).reshape(-1, 2).T)

    def score_with(self, labels: float) -> float | None:
        """Read the score off the straight lines between the cycles. Beyond them there is none."""
        spent, scores = self.curve()
        within = len(spent) and spent[0] <= labels <= spent[-1]
        return float(np.interp(labels, spent, scores)) if within else None

    def acquired(self) -> Array:
        """Count the labels, or the masks' pixels, that each cycle added, as sites × cycles × classes.

        A secure run has one row, for the whole federation.
        """
        sites = list(self.record.sites)
        if self.secure:
            totals = [np.add(cycle.training_counts(), cycle.validation_counts()) for cycle in self.cycles]
            return _gains(np.array(totals)[None, :, : len(self.record.agreed.classes)])
        held = np.zeros((len(sites), len(self.cycles) + 1, len(self.record.agreed.classes)), dtype=np.int64)
        for c, cycle in enumerate(self.cycles, 1):
            for s, site in enumerate(sites):
                h = cycle.holdings.get(site)
                counts = np.add(h.training_counts, h.validation_counts) if h else held[s, c - 1]
                held[s, c] = counts[: held.shape[2]]
        return _gains(held[:, 1:])

    def paid(self, site: str) -> int:
        """Count all labels that a site has paid for, whether or not they are trained on."""
        held = self.cycles[-1].holdings.get(site)
        return _unaudited(held) + held.audit if held else 0

    def cost(self, field: str, only: str = "", without: str = "") -> float:
        """Add up one cost over all cycles: of every phase, of `only` one, or `without` one."""
        costs = (item for cycle in self.cycles for item in cycle.costs.items())
        return float(sum(getattr(c, field) for phase, c in costs if phase != without and only in ("", phase)))


def _gains(held: Array) -> Array:
    """What each cycle adds to (sites, cycles, classes). A label that is later replaced was never gained."""
    lasting = np.minimum.accumulate(held[:, ::-1], axis=1)[:, ::-1]
    return np.diff(lasting, axis=1, prepend=0)


def _unaudited(held: LabelCounts) -> int:
    return held.labels + held.unknown + held.held_back


def coarse_caveat(bounds: Mapping[str, float]) -> list[str]:
    """Say how far coarse bins can have moved these metrics, if at all."""
    moved = [
        f"{score_kind(name).title} by at most {words.bound(most)}" for name, most in bounds.items() if most
    ]
    return [f"Coarse bins can have moved {words.listed(moved, len(moved))}."] if moved else []


def caveats_of(runs: Collection[Run]) -> list[str]:
    """Each seed may word the same caveat with other counts, so only the first few are given."""
    found = list(dict.fromkeys(caveat for run in runs for caveat in run.caveats))
    more = [f"Other trials have {words.count(len(found) - MOST_CAVEATS, 'further caveat')}."]
    names = dict.fromkeys(run.metric.name for run in runs)
    every = [d.error_bounds for run in runs for cycle in run.cycles for d in cycle.diagnostics]
    bounds = {name: max((each.get(name, 0) for each in every), default=0) for name in names}
    return found[:MOST_CAVEATS] + more * (len(found) > MOST_CAVEATS) + coarse_caveat(bounds)


def dealt_anew(runs: Collection[Run]) -> bool:
    """Say whether each seed dealt the sites anew, so that a site's name means nothing across seeds."""
    by_seed = list({run.record.experiment.seed: run for run in runs}.values())
    if len(by_seed) < 2:
        return False
    data, sites = by_seed[0].record.experiment.data, by_seed[0].record.sites
    names = [name for name, site in sites.items() if not site.parts]
    if len(names) < 2 or not all(re.fullmatch(r"site-\d+", name) for name in names):
        return False
    if data.source == "digits":  # Its sites are named so, but are the same in every seed.
        return data.site == "none"
    # A user's sites may be named so too, but then they keep their samples.
    first, second = (Roster.read(run.folder.site(names[0])) for run in by_seed[:2])
    return not (first and second and set(first.ids) == set(second.ids))


def stacked(curves: Sequence[Curve]) -> Curve:
    """Stack curves as curves × cycles. One that ended early stays at its last point."""
    length = max(len(curve.labels) for curve in curves)
    padded = [np.pad(np.array(c), ((0, 0), (0, length - len(c.labels))), mode="edge") for c in curves]
    return Curve(*np.stack(padded, axis=1))


def mean_curve(curves: Sequence[Curve]) -> Curve:
    return Curve(*np.mean(stacked(curves), axis=1))


@dataclass(frozen=True)
class Benchmark:
    """A benchmark holds the finished trials of a folder, and says which have failed or are pending."""

    path: Path
    record: BenchmarkRecord
    finished: dict[str, dict[str, dict[int, Run]]]
    """By `setting`, strategy and seed."""
    failures: list[str]
    pending: list[str]
    control: str

    @classmethod
    def read(cls, path: Path, metric: str | None = None, control: str | None = None) -> "Benchmark":
        record = BenchmarkFolder(path).benchmark()
        result = cls(path, record, {}, [], [], control or record.control or DEFAULT_CONTROL)
        if control is not None:
            require_control(control, result.planned)
        chosen = score_kind(word) if (word := metric or record.metric) else None
        for trial in result.record.trials:
            name = ", ".join(filter(None, (trial.strategy, f"seed {trial.seed}", setting(trial.varied))))
            try:
                if trial.done and (run := Run.read(path / trial.folder, chosen)).cycles:
                    by_strategy = result.finished.setdefault(setting(trial.varied), {})
                    by_strategy.setdefault(trial.strategy, {})[trial.seed] = run
                elif trial.error:
                    result.failures.append(f"{name} failed: {trial.error}")
                else:
                    result.pending.append(name)
            except FealError as error:
                result.failures.append(f"{name} cannot be read: {error}")
        if chosen:
            chosen.require_among(dict.fromkeys(name for run in result.runs() for name in run.scored))
        return result

    @property
    def planned(self) -> list[str]:
        """The strategies and methods, whether or not they have finished."""
        return list(dict.fromkeys(t.strategy for t in self.record.trials if t.strategy != CEILING))

    @property
    def noun(self) -> str:
        return "method" if any(trial.method is not None for trial in self.record.trials) else "strategy"

    def runs(self) -> list[Run]:
        return [run for group in self.finished.values() for seeds in group.values() for run in seeds.values()]


def require_control(name: str, names: Sequence[str]) -> None:
    if name not in names:
        raise InputError(f"The control '{name}' is not in this benchmark. {did_you_mean(name, names)}")


def setting(varied: Mapping[str, str]) -> str:
    """Word the values that `--vary` gave a trial, if any."""
    return ", ".join(f"{key} = {value}" for key, value in sorted(varied.items()))


def read(out: Path, metric: str | None = None, control: str | None = None) -> Run | Benchmark:
    if BenchmarkFolder(out).benchmark_file.is_file():
        return Benchmark.read(out, metric, control)
    if RunFolder(out).run_file.is_file():
        if control is not None:
            raise InputError(f"--control is for a benchmark, and {out} holds one run.")
        run = Run.read(out, score_kind(metric) if metric else None)
        if metric:
            run.metric.require_among(run.scored)
        return run
    raise InputError(
        f"{out} has neither run.json nor benchmark.json. Give the --out folder of a run or a benchmark."
    )
