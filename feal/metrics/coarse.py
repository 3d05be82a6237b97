"""Coarse histograms have bins that each hold many patients, wherever a model's values happen to lie.

Values are first put on a fixed grid of levels. Each site sketches where its own lie, in groups of patients
and without labels. From the summed sketches the server draws edges, and the sites count between those.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feal.maths.arrays import Array
from feal.metrics import novelty, ranking

GROUP = 5
"""A sketch speaks of no fewer patients than this at a time."""
PER_BIN = 20
"""By the sketches, a bin holds at least so many patients."""
FEWEST_BINS, MOST_BINS = 3, 32


def sketch(levels: Array, patients: Array, size: int, growth: float = 1) -> Array:
    """Count patients on a grid of `size` levels, with each group of neighbours at one level in its span.

    A patient's samples share a weight of 1, so that nobody makes up a group alone. The groups grow from both
    ends, each to `growth` times the patients beyond it.
    """
    result, order = np.zeros(size, np.int32), np.argsort(levels, kind="stable")
    _, owners, samples = np.unique(patients[order], return_inverse=True, return_counts=True)
    if len(samples) < GROUP:
        return result
    weights, ordered = 1 / samples[owners], levels[order]
    marks = _marks(len(samples), growth)
    cuts = np.searchsorted(weights.cumsum() - weights / 2, marks)
    np.add.at(result, _roundest(ordered[cuts[:-1]], ordered[cuts[1:] - 1]), np.diff(marks).astype(np.int32))
    return result


def _marks(patients: int, growth: float) -> Array:
    """Give the numbers of patients at which groups begin and end."""
    lower, largest = [0], max(2 * PER_BIN, patients // MOST_BINS)
    while 2 * (step := min(max(GROUP, int(growth * lower[-1])), largest)) + GROUP <= patients - 2 * lower[-1]:
        lower.append(lower[-1] + step)
    middle = [patients // 2] if patients - 2 * lower[-1] >= 2 * step else []
    return np.array([*lower, *middle, *(patients - mark for mark in reversed(lower))])


def _roundest(low: Array, high: Array) -> Array:
    """Give the level of each span that ends in the most binary zeros. It says little of the span's ends."""
    shared = np.frexp(np.maximum(low - 1, 0) ^ high)[1]
    dropped = np.maximum(shared - 1, 0)
    return np.asarray(high >> dropped << dropped)


def shares_for(patients: int, histograms: int, positives: float) -> Array:
    """Give the shares of the patients that are to lie below each edge of one of several histograms.

    Every count is an equation in who was tested, and enough of them can be solved. So the histograms divide
    one bin for each `PER_BIN` patients between them. Half of their bins go to the top, where a share of
    `positives` is likely to lie.
    """
    count = min(max(patients // (PER_BIN * histograms), FEWEST_BINS), MOST_BINS)
    top = min(2 * positives, 1)
    return np.asarray(np.interp(np.arange(1, count) / count, [0, (1 - top) / 2, 1], [0, 1 - top, 1]))


def edges(summed: Array, shares: Array, per_bin: int = PER_BIN) -> list[int]:
    """Give the levels at which the bins after the first begin, near these rising shares of a sketch."""
    levels, total = np.flatnonzero(summed), int(summed.sum())
    below, found, start = summed[levels].cumsum(), [], 0
    for wanted in shares * total:
        allowed = np.flatnonzero(np.minimum(below - start, total - below) >= per_bin)
        if len(allowed) and start < wanted:
            nearest = allowed[np.abs(below[allowed] - wanted).argmin()]
            found.append(int(levels[nearest] + levels[nearest + 1] + 1) // 2)
            start = below[nearest]
    return found


def bins(levels: Array, starts: Sequence[int]) -> Array:
    return np.searchsorted(starts, levels, side="right")


def quantiles(summed: Array, shares: Array) -> Array:
    """Give the levels below which these shares of a sketch's patients lie."""
    levels = np.flatnonzero(summed)
    middles = summed[levels].cumsum() - summed[levels] / 2
    return np.asarray(np.interp(shares * summed.sum(), middles, levels + 1))


def tally(values: Array, places: Array, is_positive: Array) -> tuple[Array, Array]:
    """Count (negatives, positives) × bins, and the order within the bins. `places` are the values' bins.

    The order is two numbers for all bins together. Of the pairs of a positive and a negative that share a
    bin, they are twice the number in which the positive is the higher, and twice the number of all.
    """
    counts = np.bincount(is_positive * MOST_BINS + places, minlength=2 * MOST_BINS).reshape(2, -1)
    pairs = int(counts[0] @ counts[1])
    exact = _twice_ordered(ranking.counts_by_value(values, is_positive))
    return counts, np.array([exact - _twice_ordered(counts) + pairs, 2 * pairs])


def _twice_ordered(counts: Array) -> int:
    return int((2 * counts[0].cumsum() - counts[0]) @ counts[1])


class Estimate(NamedTuple):
    """AUROC, AUPR and FPR95, and the ends between which the exact ones lie for certain."""

    values: Array
    lowest: Array
    highest: Array

    @property
    def error(self) -> Array:
        return np.asarray(np.maximum(self.values - self.lowest, self.highest - self.values))


def estimate(counts: Array, order: Array) -> Estimate | None:
    """Score summed tallies, if both kinds of sample occur. The ends take each bin's worst and best order."""
    if not counts.any(axis=1).all():
        return None
    true = np.arange(1, counts[1].sum() + 1)
    tied = np.repeat(counts[1, ::-1].cumsum(), counts[1, ::-1])  # A tie raises the average precision.
    orders = (_concordance(order), true), (0, true), (1, tied)
    found = [_scores(_false_positives(counts, share), hits, counts[0].sum()) for share, hits in orders]
    return Estimate(found[0], np.minimum(*found[1:]), np.maximum(*found[1:]))


def roc_curve(counts: Array, order: Array, rates: Array) -> Array | None:
    """Estimate the true-positive rate at these false-positive rates."""
    if not counts.any(axis=1).all():
        return None
    false = _false_positives(counts, _concordance(order))
    return np.asarray(np.searchsorted(false.round(), rates * counts[0].sum() + 1e-9) / len(false))


def _concordance(order: Array) -> float:
    """Give the share of the pairs within a bin that are in the right order. With no pair seen, it is half."""
    return float((order[0] + 1) / (order[1] + 2))


def _false_positives(counts: Array, concordance: float) -> Array:
    """Count the negatives above each positive, from the highest down.

    Within a bin, the share u of its positives has passed the share u^(c/(1 − c)) of its negatives, which is
    the curve whose area is the concordance c.
    """
    negatives, positives = counts[:, ::-1]
    place = np.repeat(np.arange(len(positives)), positives)
    above = (negatives.cumsum() - negatives)[place]
    if concordance == 1:
        return np.asarray(above, float)
    rank = np.arange(len(place)) - (positives.cumsum() - positives)[place]
    power = 1 / (1 - concordance)
    passed = (((rank + 1) / positives[place]) ** power - (rank / positives[place]) ** power) / power
    return np.asarray(above + negatives[place] * positives[place] * passed)


def _scores(false: Array, true: Array, negatives: int) -> Array:
    reached = math.ceil(novelty.RECALL * len(false) - 1e-9) - 1
    return np.array(
        [1 - false.mean() / negatives, (true / (true + false)).mean(), false[reached] / negatives]
    )
