"""Ridge regression in which site k has the weights W + V_k, with a ridge λ on W and μ on each V_k.

A site solves for V_k in terms of W, so that what it sends has the form of the plain fit's sums.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from feal.maths import ridge
from feal.maths.arrays import Array, Arrays

OWN_RIDGE = 2.0
"""μ, in units of the λ that leave-one-out chose for the plain fit."""
_PRIOR_LABELS, _PRIOR_SAMPLES = 2, 5
_SHARED_VARIANCE = 0.2
_BIAS_SHARE = 0.1
"""Of a sample's squared length. Centring moves each site's origin, so the bias must be cheap to learn."""


def levelling(counts: Array) -> Array:
    """The weight of a label by its site's count of its class: a site's rare classes weigh more."""
    return np.asarray(1 / (_PRIOR_LABELS + counts))


def class_weights(counts: Array) -> Array:
    """From counts by site and class, the factors on `levelling` that make all classes weigh the same."""
    pooled, levelled = counts.sum(axis=0), (counts * levelling(counts)).sum(axis=0)
    return np.asarray(ridge.class_weights(pooled) * pooled / np.where(pooled > 0, levelled, 1))


@dataclass(frozen=True)
class Units:
    """A site's own origin and scale for features that the federation has standardised, and for the 1."""

    origin: Array
    scale: Array

    @classmethod
    def of(cls, total: Array, squares: Array) -> "Units":
        """From Σx and Σx² over its pool. A pool can be small, so the federation's units have a say."""
        count = total[-1]
        origin = total / (count + _PRIOR_SAMPLES)
        variance = np.maximum(squares / count - (total / count) ** 2, 0)
        scale = 1 / np.sqrt((1 - _SHARED_VARIANCE) * variance + _SHARED_VARIANCE)
        origin[-1], scale[-1] = 0, np.sqrt(_BIAS_SHARE * len(total))
        return cls(origin, scale)

    def rows(self, x: Array) -> Array:
        return np.asarray((x - self.origin) * self.scale)

    def folded(self, solution: Array) -> Array:
        """The weights that give on x what `solution` gives on `rows(x)`."""
        weight = solution * self.scale[:, None]
        weight[-1] -= self.origin @ weight
        return np.asarray(weight)


@dataclass(frozen=True)
class PersonalRegression(ridge.Regression):
    """With Z = √w·X, Y = √w·one-hot and H = (ZᵀZ + μI)⁻¹Zᵀ, the site's own part is V = H(Y − ZW)."""

    units: Units
    own_ridge: float

    def moments(self) -> Arrays:
        """`own` is what the own part adds to `Spectrum.on_own_class`."""
        fitted = self._h @ self._y
        return {
            "gram": self.own_ridge * self._h @ self._z,
            "cross": self.own_ridge * fitted,
            "own": np.einsum("dk,dk->k", self._z.T @ self._y, fitted),
        }

    def left_out(self, spectrum: ridge.Spectrum, ridges: Array) -> Array:
        z, y, h = self._z, self._y, self._h
        along = self.own_ridge * h.T @ spectrum.axes
        shrink = 1 / (spectrum.variances + ridges[:, None])
        residuals = y - z @ (h @ y) - along @ (shrink[..., None] * spectrum.cross)
        unexplained = 1 - np.einsum("nd,dn->n", z, h) - shrink @ (along**2).T
        return np.asarray((y - residuals / unexplained[..., None]) / self._root)

    def solution(self, shared: Array) -> Array:
        return self.units.folded(shared + self._h @ (self._y - self._z @ shared))

    @cached_property
    def _root(self) -> Array:
        return np.asarray(np.sqrt(self.weights[self.labels])[:, None])

    @cached_property
    def _z(self) -> Array:
        return np.asarray(self._root * self.units.rows(self.x))

    @cached_property
    def _y(self) -> Array:
        return np.asarray(self._root * np.eye(len(self.weights))[self.labels])

    @cached_property
    def _h(self) -> Array:
        """By whichever system is the smaller."""
        z = self._z
        tall = z.shape[0] > z.shape[1]
        wide = z.T if tall else z
        solved = linalg.solve(wide @ wide.T + self.own_ridge * np.eye(len(wide)), wide, assume_a="pos")
        return np.asarray(solved if tall else solved.T)
