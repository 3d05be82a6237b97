"""The detection of unfamiliar inputs and of wrong predictions is scored from histograms of uncertainty.

Sites cannot agree on a range beforehand, so each kind of uncertainty has a fixed, order-preserving map onto
the same fine grid. A bin is under 1% wide, relative to the distance from the uncertainty's bound.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit

from feal.maths.arrays import Array
from feal.metrics import ranking

BINS = 8192
REACH = 32.0
RECALL = 0.95
KINDS = "auroc", "aupr", "fpr95"


class Scale(NamedTuple):
    """A scale maps one kind of uncertainty onto the histograms' grid, and back."""

    name: str
    to_grid: Callable[[Array], Array]
    from_grid: Callable[[Array], Array]

    def levels(self, values: Array) -> Array:
        """Give each value's bin."""
        with np.errstate(divide="ignore"):
            position = (np.clip(self.to_grid(values), -REACH, REACH) + REACH) / (2 * REACH)
        return np.asarray(np.minimum(position * BINS, BINS - 1).astype(int))

    def at(self, levels: Array) -> Array:
        """Give the values at which these bins begin."""
        return self.from_grid(levels / BINS * 2 * REACH - REACH)

    def histogram(self, values: Array) -> Array:
        return np.bincount(self.levels(values), minlength=BINS).astype(np.int32)

    def quantiles(self, histogram: Array, shares: Array) -> Array:
        """Give the upper edge of the bin that holds each quantile."""
        bins = np.searchsorted(histogram.cumsum(), np.maximum(shares * histogram.sum(), 0.5))
        return self.at(bins + 1)


def differential_entropy(classes: int) -> Scale:
    top = -gammaln(classes)
    return Scale(
        "differential entropy", lambda h: -np.log(np.maximum(top - h, 0)), lambda x: top - np.exp(-x)
    )


def bounded(name: str, top: float) -> Scale:
    """Make the scale of an uncertainty that lies between 0 and `top`."""
    return Scale(name, lambda u: logit(np.clip(u / top, 0, 1)), lambda x: top * expit(x))


def entropy(classes: int) -> Scale:
    return bounded("entropy", np.log(classes))


def auroc(familiar: Array, novel: Array) -> tuple[float, float]:
    """Give the chance that a novel sample is the more uncertain, and a bound on the error that binning adds.

    A pair that shares a bin counts half, so the error is at most half the share of such pairs.
    """
    familiar, novel = familiar / familiar.sum(), novel / novel.sum()
    tied = float(familiar @ novel)
    return float(familiar.cumsum() @ novel - tied / 2), tied / 2


def detection(counts: Array) -> Array:
    """Give the `KINDS` of score from (negatives, positives) × levels, from low to high. Both must occur.

    AUPR is the average precision, and FPR95 is read at the first threshold that reaches the recall.
    """
    false, true = ranking.at_or_above(counts)
    reached = np.searchsorted(true, RECALL * true[-1] - 1e-9)
    return np.append(ranking.areas(counts)[:2], false[reached] / false[-1])
