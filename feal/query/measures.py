"""Uncertainties of the expected probabilities. As in `feal.maths.dirichlet`, α loses its class axis."""

import numpy as np

from feal.maths import dirichlet
from feal.maths.arrays import Array


def least_confidence(alpha: Array) -> Array:
    """1 − max p, as the sum of the others, which tells confident samples apart where 1 − max p is 0."""
    return np.asarray(np.sort(dirichlet.mean(alpha), axis=1)[:, :-1].sum(axis=1))


def closeness(alpha: Array) -> Array:
    """1 − the margin between the two likeliest classes, summed like `least_confidence`."""
    others = np.sort(dirichlet.mean(alpha), axis=1)[:, :-1]
    return np.asarray(np.minimum(others.sum(axis=1) + others.max(axis=1, initial=0), 1))
