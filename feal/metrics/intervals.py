"""How far a score could be from that on all such samples, at 95%."""

import numpy as np
from scipy import special

from feal.maths.arrays import Array

TAIL = 0.025


def of_shares(hits: Array, samples: Array) -> tuple[float, float]:
    """For the mean of several shares. One share gets Clopper and Pearson's exact interval.

    Several get theirs each, and the distances to the ends are added as deviations are (Zou and Donner's
    MOVER).
    """
    shares = hits / samples
    low = np.where(hits > 0, special.betaincinv(np.maximum(hits, 1), samples - hits + 1, TAIL), 0)
    high = np.where(hits < samples, special.betaincinv(hits + 1, np.maximum(samples - hits, 1), 1 - TAIL), 1)
    below, above = (np.linalg.norm(end - shares) / len(shares) for end in (low, high))
    return float(shares.mean() - below), float(shares.mean() + above)


def of_mean(count: float, total: float, squares: float) -> tuple[float, float]:
    """Student's, for two or more values between 0 and 1."""
    mean = total / count
    error = np.sqrt(max(squares / count - mean**2, 0) / (count - 1))
    margin = float(special.stdtrit(count - 1, 1 - TAIL) * error)
    return max(mean - margin, 0.0), min(mean + margin, 1.0)
