"""AUROC and average precision say how well a class's probability ranks its samples above the others.

A site's own scores are exact. The federation's come from summed histograms. Within a bin, the class's
members and the others are ranked by their mean positions, since one tie can move a rare class's precision.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics.metric import POOLED_ONLY, SetMetric

CELLS, FEWEST_BINS, MOST_BINS = 1 << 17, 512, 1 << 14
"""The classes share the cells, so with more than eight each has fewer bins."""
STEPS = 256
"""A sample's position within its bin is one of so many steps."""
REACH = 4.5
"""Of asinh(logit p). Bins are narrowest in log odds near p = 1/2, and widen in proportion beyond."""
HISTOGRAMS, EXACT = f"{POOLED_ONLY}/ranking", "ranking"


def position(p: Array) -> Array:
    """Place probabilities on the bins' axis, which runs from 0 to 1."""
    return np.asarray(np.clip(np.arcsinh(logit(p)), -REACH, REACH) / (2 * REACH) + 0.5)


def probability_at(place: float) -> float:
    """Undo `position`."""
    return float(expit(np.sinh(REACH * (2 * place - 1)))) if place > 0 else 0.0


class Ranking(SetMetric):
    """A class's histograms are (counts, summed steps) × (others, members) × bins, from low to high."""

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        histograms, exact = self._ranked(*self.columns(outputs, targets))
        return {HISTOGRAMS: histograms, EXACT: sum(exact, np.zeros(3))}

    def columns(self, alpha: Array, targets: Array) -> tuple[Array, Array]:
        """Give the probabilities, and the truth as 1, 0 or `IGNORED`. Both are samples × classes."""
        return dirichlet.mean(alpha), targets[:, None] == np.arange(alpha.shape[1])

    def _ranked(self, p: Array, truth: Array) -> tuple[Array, Array]:
        """Give each class's histograms and exact areas."""
        classes = p.shape[1]
        bins = min(max(CELLS // classes, FEWEST_BINS), MOST_BINS)
        levels, steps = np.divmod(np.minimum(position(p) * bins * STEPS, bins * STEPS - 1).astype(int), STEPS)
        histograms, known = np.zeros((classes, 2, 2, bins), np.int32), truth <= 1
        counts = (4 * np.arange(classes) + truth.astype(np.intp)) * bins + levels
        np.add.at(histograms.reshape(-1), counts[known], np.int32(1))
        np.add.at(histograms.reshape(-1), counts[known] + 2 * bins, steps[known].astype(np.int32))
        each = (counts_by_value(p[known[:, c], c], truth[known[:, c], c]) for c in range(classes))
        return histograms, np.array([areas(ranked) for ranked in each])

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        auroc, precision, classes = sum(self._by_class(total), np.zeros(3)).tolist()
        return {"auroc": auroc / classes, "average_precision": precision / classes} if classes else {}

    def _by_class(self, total: Arrays) -> Array:
        if HISTOGRAMS in total:
            return np.array([areas(_ordered(histograms)) for histograms in total[HISTOGRAMS]])
        return total[EXACT].reshape(-1, 3)


class RankingOfLabels(Ranking):
    """This metric ranks multi-label data, where each label's AUROC is a score too."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels

    def tally(self, outputs: Array, targets: Array) -> Arrays:
        histograms, exact = self._ranked(*self.columns(outputs, targets))
        return {HISTOGRAMS: histograms, EXACT: exact}

    def columns(self, alpha: Array, targets: Array) -> tuple[Array, Array]:
        return dirichlet.mean(alpha)[:, 1], targets

    def value(self, total: Arrays, pooled: Arrays) -> dict[str, float]:
        each = zip(self._labels, self._by_class(total).tolist(), strict=True)
        return super().value(total, pooled) | {
            f"auroc_{name}": auroc for name, (auroc, _, known) in each if known
        }


def roc_curve(histograms: Array, rates: Array) -> Array | None:
    """Give a class's true-positive rate at these false-positive rates."""
    false, true = at_or_above(_ordered(histograms))
    return np.interp(rates, false / false[-1], true / true[-1]) if false[-1] and true[-1] else None


def set_threshold(histograms: Array, room: float, coverage: float) -> float | None:
    """Give the probability from which a class is in a prediction set for the sites' mix (Lu et al.).

    Of N true classes' probabilities it is the ⌈(N + `room`)·coverage⌉-th largest, rounded down to a bin, or
    None where there are not so many. `room` is for the samples of one more patient at each site.
    """
    from_the_top = histograms[:, 0, 1].sum(axis=0)[::-1].cumsum()
    rank, bins = math.ceil((from_the_top[-1] + room) * coverage - 1e-9), len(from_the_top)
    if rank > from_the_top[-1]:
        return None
    level = bins - 1 - int(np.searchsorted(from_the_top, rank))
    return probability_at(level / bins)


def _ordered(histograms: Array) -> Array:
    """Cut each bin's counts into a lower and an upper level. Equal means stay tied.

    Where a level holds the class's members alone, each gets a level, as unequal probabilities would.
    """
    counts, steps = histograms[..., np.flatnonzero((histograms[0, 0] | histograms[0, 1]) != 0)]
    means = steps / np.maximum(counts, 1)
    upper = counts * (means > means[::-1])
    levels = np.stack([counts - upper, upper], axis=2).reshape(2, -1)
    spread = np.where(levels[0] > 0, 1, levels[1])
    return np.repeat(levels // np.maximum(spread, 1), spread, axis=1)


def counts_by_value(values: Array, is_member: Array) -> Array:
    """Count the others and the members at each distinct value, from low to high."""
    distinct, levels = np.unique(values, return_inverse=True)
    cells = is_member.astype(np.intp) * len(distinct) + levels
    return np.bincount(cells, minlength=2 * len(distinct)).reshape(2, len(distinct))


def at_or_above(counts: Array) -> Array:
    """Count the samples at or above each threshold, from one that none reaches down to the lowest."""
    falling = counts[:, np.flatnonzero(counts[0] | counts[1])[::-1]]
    return np.concatenate([np.zeros((2, 1)), falling.cumsum(axis=1)], axis=1)


def areas(counts: Array) -> Array:
    """Give AUROC, average precision and 1; or zeros for a class that is absent, or the only one."""
    false, true = at_or_above(counts)
    if not (false[-1] and true[-1]):
        return np.zeros(3)
    auroc = np.diff(false) @ (true[1:] + true[:-1]) / (2 * false[-1] * true[-1])
    precision = np.diff(true) @ (true[1:] / (true[1:] + false[1:])) / true[-1]
    return np.array([auroc, precision, 1])
