"""Ridge regression in which site k has the weights W + V_k, with a ridge λ on W and μ on each V_k.

A site solves for V_k in terms of W, so that what it sends has the form of the plain fit's sums.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from feal.maths.arrays import Array, Arrays
from feal.methods.analytic import ridge

PERSONAL_RIDGE = 10.0
"""μ, in units of the λ that leave-one-out chose for the plain fit. Under a weaker one, a site learns how
common its classes are, and loses the recall of those that are rare there."""
_PRIOR_LABELS = 5
_SHARED_VARIANCE = 0.2


def levelling(counts: Array) -> Array:
    """The weight of a label by its site's count of its class: a site's rare classes weigh more."""
    return np.asarray(1 / (_PRIOR_LABELS + counts))


def class_weights(pooled: Array, levelled: Array) -> Array:
    """The factors on `levelling` that make all classes weigh the same.

    By class, `pooled` sums the sites' counts, and `levelled` sums each count times its `levelling`.
    """
    return np.asarray(ridge.class_weights(pooled) * pooled / np.where(pooled > 0, levelled, 1))


def site_scale(total: Array, squares: Array) -> Array:
    """A site's factor on each feature that the federation has standardised, from Σx and Σx² over its pool.

    A pool can be small, so the federation's variance has a say. The origin stays: centring on a pool would
    take the site's commonest class for the mean of all.
    """
    variance = np.maximum(squares / total[-1] - (total / total[-1]) ** 2, 0)
    return np.append(1 / np.sqrt((1 - _SHARED_VARIANCE) * variance[:-1] + _SHARED_VARIANCE), 1)


@dataclass(frozen=True)
class PersonalRegression(ridge.Regression):
    """With Z = √w·X·scale, Y = √w·one-hot and H = (ZᵀZ + μI)⁻¹Zᵀ, the personal part is V = H(Y − ZW)."""

    scale: Array
    mu: float

    def moments(self) -> Arrays:
        """The array `own` is what the personal part adds to `Spectrum.on_true_class`."""
        fitted = self._h @ self._y
        return {
            "gram": self.mu * self._h @ self._z,
            "cross": self.mu * fitted,
            "own": np.einsum("dk,dk->k", self._z.T @ self._y, fitted),
        }

    def left_out(self, spectrum: ridge.Spectrum, ridges: Array) -> Array:
        z, y, h = self._z, self._y, self._h

        def own(rows: Array) -> Array:
            return np.asarray(z[rows] @ h.T[rows].transpose(0, 2, 1))

        return self._left_out(spectrum, ridges, self.mu * h.T @ spectrum.axes, y - z @ (h @ y), own)

    def solution(self, shared: Array) -> Array:
        return np.asarray(self.scale[:, None] * (shared + self._h @ (self._y - self._z @ shared)))

    @cached_property
    def _z(self) -> Array:
        return np.asarray(self._root * self.x * self.scale)

    @cached_property
    def _h(self) -> Array:
        """It solves whichever system is the smaller."""
        z = self._z
        tall = z.shape[0] > z.shape[1]
        wide = z.T if tall else z
        solved = linalg.solve(wide @ wide.T + self.mu * np.eye(len(wide)), wide, assume_a="pos")
        return np.asarray(solved if tall else solved.T)
