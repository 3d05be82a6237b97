"""The 95% intervals count patients, and come from sums that add up across sites.

A score is a mean of shares: UAR of each class's recall, accuracy and Dice of a single one. A share is the
patients' summed hits over their summed counts.
"""

import numpy as np
from scipy import sparse, special

from feal.maths.arrays import Array, Arrays

TAIL = 0.025
MOST_PAIRED = 256
"""With more shares than this, the products of each pair of them would make a reply too large."""


def tally(shares: Array, patients: Array) -> Arrays:
    """`shares` is samples × (hits, counts) × shares, and `patients` is equal for the samples of a patient."""
    samples, _, width = shares.shape
    owners = np.unique(patients, return_inverse=True)[1]
    summing = sparse.csc_array((np.ones(samples), owners, np.arange(samples + 1)))
    both = summing @ shares.reshape(samples, -1)
    h, n = both[:, :width], both[:, width:]
    mixed = n * np.count_nonzero(n, axis=1, keepdims=True)
    sums = np.stack([terms.sum(axis=0) for terms in (h, n, h * h, h * n, n * n, mixed)])
    return {"sums": sums} | ({"pairs": both.T @ both} if 1 < width <= MOST_PAIRED else {})


def unseen_size(patients: Array) -> float:
    """Give the mean number of samples that a random sample's patient has."""
    sizes = np.unique(patients, return_counts=True)[1]
    return float(sizes @ sizes / max(sizes.sum(), 1))


def of_mean(total: Arrays, used: Array) -> tuple[float, float]:
    """Give the interval for the mean of the shares that `used` marks.

    The shares' distances to their ends are added as correlated deviations are (Zou and Donner's MOVER).
    """
    sums = total["sums"][:, used]
    shares, ends = sums[0] / sums[1], []
    for unseen in 0, 1:
        end, centre, residual = _end(sums, unseen)
        if "pairs" in total:
            both = np.tile(used, 2)
            correlation = _correlation(total["pairs"][np.ix_(both, both)], centre, residual)
            spread = (end - shares) @ correlation @ (end - shares)
        else:  # At worst, all the shares of a patient err together.
            spread = (end - shares) ** 2 @ (sums[5] / sums[1])
        ends.append(shares.mean() + (2 * unseen - 1) * np.sqrt(max(spread, 0)) / len(shares))
    low, high = np.clip(ends, 0, 1).tolist()
    return low, high


def _end(sums: Array, unseen: int) -> tuple[Array, Array, Array]:
    """Give each share's end, with its centre and the residual of the patient who is added.

    A few patients say little of how much patients differ, so one is added who is all wrong (0) for the lower
    end, or all right (1) for the upper. The end is a quantile of the Beta distribution with the ratio
    estimator's mean and variance. With one sample a patient, that is exactly Clopper and Pearson's.
    """
    h, n, hh, hn, nn, _ = sums
    size = nn / n
    centre = (h + unseen * size) / (n + size)
    residual = (unseen - centre) * size
    variance = (hh - 2 * centre * hn + centre**2 * nn + residual**2) / ((n + size) ** 2 + nn + size**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        effective = centre * (1 - centre) / variance - 1
        end = special.betaincinv(centre * effective, (1 - centre) * effective, abs(unseen - TAIL))
    return np.where(np.isnan(end), centre, end), centre, residual


def _correlation(pairs: Array, centre: Array, residual: Array) -> Array:
    """Correlate the shares' errors. The added patient has two shares together as often as others do."""
    (hh, hn), (nh, nn) = (np.hsplit(half, 2) for half in np.vsplit(pairs, 2))
    seen = hh - hn * centre - centre[:, None] * nh + np.outer(centre, centre) * nn
    return _normalised(seen + np.outer(residual, residual) * _normalised(nn))


def _normalised(products: Array) -> Array:
    scale = np.sqrt(np.maximum(products.diagonal(), 1e-9))
    return np.asarray(products / np.outer(scale, scale))
