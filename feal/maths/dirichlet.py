"""Uncertainties of Dirichlet distributions.

`alpha` is (samples, classes) or (samples, classes, *pixels); the class axis is reduced away.
Everything is computed in float64 and is finite for any finite, non-negative α.
"""

from collections.abc import Callable, Sequence
from functools import wraps

import numpy as np
from scipy.special import digamma, entr, gammaln

from feal.maths.arrays import Array


def _by_slice(measure: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A measure's temporaries are ten times its α, which for a whole volume is large already."""

    @wraps(measure)
    def sliced(alpha: Array) -> Array:
        if np.ndim(alpha) < 5:
            return measure(alpha)
        return np.stack([measure(plane) for plane in np.moveaxis(alpha, 2, 0)], axis=1)

    return sliced


def _positive(alpha: Array) -> Array:
    """Zeros come from a softmax that underflowed; the upper bound keeps Σα finite."""
    return np.clip(np.asarray(alpha, dtype=np.float64), 1e-100, 1e300)


def mean(alpha: Array) -> Array:
    """The expected class probabilities p = α/S, which keep the class axis: Hybrid-EDL's Eq. (1)."""
    alpha = _positive(alpha)
    return np.asarray(alpha / alpha.sum(axis=1, keepdims=True))


def reweighted(alpha: Array, omega: Sequence[float] | Array, rescale: bool) -> Array:
    """α·ω, which keeps the class axis. With `rescale` it is brought back to the original Σα."""
    weighted: Array = alpha * np.expand_dims(omega, (0, *range(1 + np.ndim(omega), alpha.ndim)))
    if rescale:
        weighted *= alpha.sum(axis=1, keepdims=True) / weighted.sum(axis=1, keepdims=True)
    return weighted


@_by_slice
def entropy(alpha: Array) -> Array:
    """Total uncertainty: the entropy of the expected probabilities."""
    return np.asarray(entr(mean(alpha)).sum(axis=1))


@_by_slice
def aleatoric(alpha: Array) -> Array:
    """FEAL's aleatoric uncertainty: the expected entropy, Σ p·(ψ(S+1) − ψ(α+1))."""
    alpha = _positive(alpha)
    total = alpha.sum(axis=1, keepdims=True)
    return np.asarray((alpha / total * (digamma(total + 1) - digamma(alpha + 1))).sum(axis=1))


@_by_slice
def epistemic(alpha: Array) -> Array:
    """The differential entropy, ln B(α) + (S−K)·ψ(S) − Σ (α−1)·ψ(α). It is largest at α = 1.

    This is FEAL's epistemic uncertainty, and Hybrid-EDL's Eq. (10).
    """
    alpha = _positive(alpha)
    total = alpha.sum(axis=1)
    return np.asarray(
        _gamma_entropy(alpha).sum(axis=1) - _gamma_entropy(total) - (alpha.shape[1] - 1) * digamma(total)
    )


def mutual_information(alpha: Array) -> Array:
    """What a label would tell about the class probabilities: total less aleatoric uncertainty."""
    return np.asarray(np.maximum(entropy(alpha) - aleatoric(alpha), 0))


def least_confidence(alpha: Array) -> Array:
    """1 − max p, as the sum of the others, which tells confident samples apart where 1 − max p is 0."""
    return np.asarray(np.sort(mean(alpha), axis=1)[:, :-1].sum(axis=1))


def closeness(alpha: Array) -> Array:
    """1 − the margin between the two likeliest classes, summed like `least_confidence`."""
    others = np.sort(mean(alpha), axis=1)[:, :-1]
    return np.asarray(np.minimum(others.sum(axis=1) + others.max(axis=1, initial=0), 1))


def _gamma_entropy(a: Array) -> Array:
    """lnΓ(a) − (a−1)·ψ(a) + a. Its terms cancel for large a, where Stirling's series takes over."""
    small, large = np.minimum(a, 1e3), np.maximum(a, 1e3)
    direct = gammaln(small) - (small - 1) * digamma(small) + small
    r = 1 / large
    series = 0.5 * np.log(2 * np.pi * np.e * large) - r * (1 / 3 + r * (1 / 12 + r / 90))
    return np.where(a < 1e3, direct, series)
