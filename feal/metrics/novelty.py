"""Out-of-distribution detection is scored from histograms of uncertainty.

Sites cannot agree on a range beforehand, so each kind of uncertainty has a fixed, order-preserving map onto
the same fine grid. A bin is under 1% wide, relative to the distance from the uncertainty's bound.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit

from feal.maths.arrays import Array

BINS = 8192
REACH = 32.0


class Scale(NamedTuple):
    """A scale maps one kind of uncertainty onto the histograms' grid, and back."""

    name: str
    to_grid: Callable[[Array], Array]
    from_grid: Callable[[Array], Array]

    def histogram(self, values: Array) -> Array:
        with np.errstate(divide="ignore"):
            position = (np.clip(self.to_grid(values), -REACH, REACH) + REACH) / (2 * REACH)
        return np.bincount(np.minimum(position * BINS, BINS - 1).astype(int), minlength=BINS).astype(np.int32)

    def quantiles(self, histogram: Array, shares: Array) -> Array:
        """Give the upper edge of the bin that holds each quantile."""
        bins = np.searchsorted(histogram.cumsum(), np.maximum(shares * histogram.sum(), 0.5))
        return self.from_grid((bins + 1) / BINS * 2 * REACH - REACH)


def differential_entropy(classes: int) -> Scale:
    top = -gammaln(classes)
    return Scale(
        "differential entropy", lambda h: -np.log(np.maximum(top - h, 0)), lambda x: top - np.exp(-x)
    )


def entropy(classes: int) -> Scale:
    top = np.log(classes)
    return Scale("entropy", lambda h: logit(np.clip(h / top, 0, 1)), lambda x: top * expit(x))


def auroc(familiar: Array, novel: Array) -> tuple[float, float]:
    """Give the chance that a novel sample is the more uncertain, and a bound on the error that binning adds.

    A pair that shares a bin counts half, so the error is at most half the share of such pairs.
    """
    familiar, novel = familiar / familiar.sum(), novel / novel.sum()
    tied = float(familiar @ novel)
    return float(familiar.cumsum() @ novel - tied / 2), tied / 2
