"""These functions give intervals and paired tests over seeds, and summarise a learning curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.special import nctdtr, stdtr, stdtrit

from feal.maths.arrays import Array

LEVEL = 0.05
POWER = 0.8
MOST_SEEDS = 1000
ROUNDING = 1e-12
"""Scores that differ by less than this are equal."""

Key = TypeVar("Key")
BySeed = Mapping[int, float]


@dataclass(frozen=True)
class Estimate:
    """An estimate is a mean and half the width of its 95% t interval. Equal values give no interval."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Sequence[float] | Array) -> "Estimate":
        n, mean = len(values), float(np.mean(values))
        if np.ptp(values) <= ROUNDING:
            return cls(mean, None)
        return cls(mean, float(stdtrit(n - 1, 1 - LEVEL / 2) * np.std(values, ddof=1) / np.sqrt(n)))

    @classmethod
    def over(cls, values: BySeed) -> "Estimate | None":
        return cls.of(list(values.values())) if values else None

    @property
    def bounds(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)


@dataclass(frozen=True)
class Spread:
    """A spread is a mean and the sample standard deviation, as papers give them. One seed has none."""

    mean: float
    deviation: float | None
    seeds: int

    @classmethod
    def over(cls, values: BySeed, scale: float = 1) -> "Spread | None":
        if not len(scaled := scale * np.array(list(values.values()))):
            return None
        return cls(float(scaled.mean()), float(scaled.std(ddof=1)) if len(scaled) > 1 else None, len(scaled))


@dataclass(frozen=True)
class Difference:
    """A difference is one score less another, over the seeds that both have. One seed gives no `p`."""

    estimate: Estimate
    seeds: int
    wins: int
    losses: int
    p: float | None
    direction: int = 1
    """-1 where the lower score is the better."""
    tests: int = 1
    """How many were corrected for together."""

    @property
    def sign(self) -> int:
        """Which is ahead; 0 where the seeds cannot tell."""
        is_real = self.p is not None and self.p < LEVEL
        return self.direction * int(np.sign(self.estimate.mean)) if is_real else 0

    @property
    def seeds_needed(self) -> float | None:
        """The seeds that would show such a difference, where these cannot. Infinite past `MOST_SEEDS`.

        The level is that of the strictest of Holm's steps.
        """
        mean, margin = self.estimate.mean, self.estimate.margin
        if self.p is None or self.sign or abs(mean) <= ROUNDING:
            return None
        n, level = np.arange(self.seeds + 1, MOST_SEEDS + 1), LEVEL / self.tests
        if margin is None:
            enough = 2.0 ** (1 - n) < level
        else:
            spread = margin * np.sqrt(self.seeds) / stdtrit(self.seeds - 1, 1 - LEVEL / 2)
            enough = power(abs(mean) / spread, n, level) >= POWER
        return float(n[enough][0]) if enough.any() else np.inf

    def __neg__(self) -> "Difference":
        estimate = replace(self.estimate, mean=-self.estimate.mean)
        return replace(self, estimate=estimate, wins=self.losses, losses=self.wins)


def power(effect: float, seeds: Array, level: float) -> Array:
    """Give the chance that a two-sided paired t-test finds a mean of `effect` deviations, on its side."""
    return np.asarray(1 - nctdtr(seeds - 1, effect * np.sqrt(seeds), stdtrit(seeds - 1, 1 - level / 2)))


def paired(first: BySeed, second: BySeed, direction: int = 1) -> Difference | None:
    gaps = np.array([first[seed] - second[seed] for seed in sorted(first.keys() & second.keys())])
    if not len(gaps):
        return None
    gaps[np.abs(gaps) <= ROUNDING] = 0
    wins, losses = int((direction * gaps > 0).sum()), int((direction * gaps < 0).sum())
    return Difference(Estimate.of(gaps), len(gaps), wins, losses, _p(gaps), direction)


def _p(gaps: Array) -> float | None:
    n = len(gaps)
    if n < 2:
        return None
    if np.ptp(gaps) <= ROUNDING:
        # t would be infinite, and a small test set gives equal gaps by chance. The sign test still holds.
        return 2.0 ** (1 - n) if gaps.all() else 1.0
    t = gaps.mean() / (gaps.std(ddof=1) / np.sqrt(n))
    return float(2 * stdtr(n - 1, -abs(t)))


def holm(p: Sequence[float]) -> Array:
    """Adjust p-values by Holm's method, and return them in the order given.

    SciPy has no Holm. statsmodels' runs the garbage collector in each call, which takes seconds over a page
    once torch is loaded.
    """
    order = np.argsort(p)
    stepped = np.maximum.accumulate(np.asarray(p, dtype=float)[order] * np.arange(len(p), 0, -1))
    return np.asarray(np.minimum(stepped, 1)[np.argsort(order)])


def family(pairs: Mapping[Key, tuple[BySeed, BySeed]], direction: int = 1) -> dict[Key, Difference]:
    """Test each pair that shares a seed, with Holm's correction over those that have a test."""
    found = {key: difference for key, pair in pairs.items() if (difference := paired(*pair, direction))}
    raw = {key: difference.p for key, difference in found.items() if difference.p is not None}
    adjusted = zip(raw, holm(list(raw.values())), strict=True)
    return found | {key: replace(found[key], p=float(p), tests=len(raw)) for key, p in adjusted}


def area(labels: Array, scores: Array) -> float:
    """Give the area under a curve over its width, or with no width its last score."""
    width = labels[-1] - labels[0]
    return float(np.diff(labels) @ (scores[1:] + scores[:-1]) / 2 / width if width else scores[-1])


def labels_to_reach(labels: Array, scores: Array, target: float, direction: int = 1) -> float | None:
    """Find where straight lines between the cycles first reach `target`."""
    scores, target = direction * scores, direction * target
    reached = np.flatnonzero(scores >= target - ROUNDING)
    if not len(reached):
        return None
    step = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, scores[step], labels[step]))
