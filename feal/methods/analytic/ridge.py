"""Class-balanced ridge regression from sums, and its leave-one-out outputs.

`x` is (samples, D) and ends in a column of ones. `weights` has one entry per class.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from feal.maths.arrays import Array, Arrays

RIDGES = 10 ** np.arange(-3, 2.1, 0.25)
"""Candidates for λ, in units of D, the squared length of a typical standardised sample."""
TEMPERATURES = 2 ** np.arange(-1, 7.1, 0.125)
KEPT_AXES = 128
HANDICAP = 0.25
"""0 is plain regression, and 0.5 the nearest class mean in its metric."""


def with_bias(features: Array) -> Array:
    return np.hstack([features, np.ones((len(features), 1))], dtype=np.float64)


def class_weights(counts: Array) -> Array:
    """n/(K·n_c), over the K classes that have labels: what oversampling gives on average."""
    return np.where(counts > 0, counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1), 0)


@dataclass(frozen=True)
class Spectrum:
    """Σ w·xxᵀ = axes·diag(variances)·axesᵀ, largest first. It serves every λ."""

    axes: Array
    variances: Array
    cross: Array
    """Σ w·xyᵀ along those axes."""

    @classmethod
    def of(cls, gram: Array, cross: Array) -> "Spectrum":
        # With few labels the rank is low, and the pivoted Cholesky factor is far cheaper to decompose.
        triangle, pivots, rank, _ = linalg.lapack.dpstrf(gram, lower=True, tol=1e-11 * gram.diagonal().max())
        factor = np.tril(triangle[:, :rank])[np.argsort(pivots)]
        variances, rotation = np.linalg.eigh(factor.T @ factor)
        real = np.flatnonzero(variances > 1e-12 * variances[-1])[::-1]
        axes = factor @ (rotation[:, real] / np.sqrt(variances[real]))
        return cls(axes, variances[real], axes.T @ cross)

    def solution(self, ridge: float) -> Array:
        """W = (Σ w·xxᵀ + λI)⁻¹·Σ w·xyᵀ, as (D, K)."""
        return np.asarray(self.axes @ (self.cross / (self.variances + ridge)[:, None]))

    def on_true_class(self, ridge: float) -> Array:
        """For each class, Σ w·(its output) over its own samples."""
        return np.asarray((1 / (self.variances + ridge)) @ self.cross**2)

    def offsets(self, ridge: float) -> Array:
        return handicaps(self.on_true_class(ridge), mass=self.axes[-1] @ self.cross)

    def head(
        self, ridge: float, temperature: float, known: Array, prefix: str = "head.", share: float = 1.0
    ) -> Arrays:
        """The weights of `AnalyticHead`. A class that is not `known` is never predicted.

        It keeps at most this `share` of the axes.
        """
        kept = min(KEPT_AXES, int(share * len(self.variances)))
        explained = np.zeros((len(self.axes), KEPT_AXES))
        explained[:, :kept] = (self.axes * np.sqrt(self.variances / (self.variances + ridge)))[:, :kept]
        weight = sharpened(self.solution(ridge), self.offsets(ridge), temperature, known)
        arrays = {"weight": weight, "explained": explained, "ridge": np.array(ridge)}
        return {prefix + name: array.astype(np.float32) for name, array in arrays.items()}


@dataclass(frozen=True)
class Regression:
    """A site's samples and their weights, which are its part of the fit."""

    x: Array
    labels: Array
    weights: Array
    groups: Array | None = field(default=None, kw_only=True)
    """Equal for the samples of one patient. Without them, each sample is a patient."""
    added: Array = field(default_factory=lambda: np.empty(0), kw_only=True)
    """The weights of the last rows, which have pseudo-labels. All others weigh as their class does."""

    @property
    def patients(self) -> Array:
        """What is left out together. A site's only patient has to be left out sample by sample."""
        return self.groups if self.groups is not None and np.ptp(self.groups) else np.arange(len(self.x))

    def joined(self, x: Array, labels: Array, weights: Array) -> "Regression":
        """The same with pseudo-labelled rows, each with its own weight. It serves sums and solutions."""
        return replace(self, x=np.vstack([self.x, x]), labels=np.append(self.labels, labels), added=weights)

    def moments(self) -> Arrays:
        """Σ w·xxᵀ and Σ w·xyᵀ."""
        scaled = self._root * self.x
        return {"gram": scaled.T @ scaled, "cross": scaled.T @ self._y}

    def left_out(self, spectrum: Spectrum, ridges: Array) -> Array:
        """What the pooled fit without each sample's patient gives for it, as (ridges, samples, K)."""
        return self._left_out(spectrum, ridges, self._root * self.x @ spectrum.axes, self._y, lambda _: 0)

    def _left_out(
        self,
        spectrum: Spectrum,
        ridges: Array,
        along: Array,
        rest: Array,
        own: Callable[[Array], Array | int],
    ) -> Array:
        """Leaving a patient out multiplies its residuals by (I − H)⁻¹, for its block H of the hat matrix.

        `along` has the weighted rows along the axes. A personal part leaves the `rest` of the weighted
        targets, and adds its `own` blocks to H. Patients with equally many samples are done together.
        """
        shrink = 1 / (spectrum.variances + ridges[:, None])
        residuals = rest - along @ (shrink[..., None] * spectrum.cross)
        _, place, sizes = np.unique(self.patients, return_inverse=True, return_counts=True)
        order = np.argsort(place, kind="stable")
        for size in np.unique(sizes):
            rows = order[sizes[place[order]] == size].reshape(-1, size)
            block, unexplained = along[rows], np.eye(size) - own(rows)
            if size == 1:
                hats = (shrink @ (block[:, 0] ** 2).T)[..., None, None]
                residuals[:, rows] /= unexplained - hats
                continue
            for at, each in enumerate(shrink):
                hat = (block * each) @ block.transpose(0, 2, 1)
                residuals[at, rows] = np.linalg.solve(unexplained - hat, residuals[at, rows])
        return np.asarray((self._y - residuals) / self._root)

    def solution(self, shared: Array) -> Array:
        """The site's weights, given those that all sites share."""
        return shared

    @cached_property
    def _root(self) -> Array:
        real = self.labels[: len(self.labels) - len(self.added)]
        return np.asarray(np.sqrt(np.append(self.weights[real], self.added))[:, None])

    @cached_property
    def _y(self) -> Array:
        return np.asarray(self._root * np.eye(len(self.weights))[self.labels])


def handicaps(on_true_class: Array, mass: Array) -> Array:
    """What to add to each class's output, by how well the fit scores its own samples, which weigh `mass`.

    Regression masks a class that lies between the others, as the commonest class usually does.
    """
    known = mass > 0
    scores, offsets = on_true_class[known] / mass[known], np.zeros(len(mass))
    offsets[known] = HANDICAP * (scores.mean() - scores)
    return offsets


def sharpened(solution: Array, offsets: Array, temperature: float, known: Array) -> Array:
    """Turn a solution into the weights that give logits."""
    weight = temperature * solution
    weight[-1] += temperature * offsets + _unknown(known)
    return weight


def squared_errors(outputs: Array, regression: Regression) -> Array:
    """Each patient's balanced squared error of left-out `outputs`, as (patients, ridges)."""
    labels, weights = regression.labels, regression.weights
    errors = ((outputs - np.eye(len(weights))[labels]) ** 2).sum(axis=2) * weights[labels]
    place = np.unique(regression.patients, return_inverse=True)[1]
    return np.stack([np.bincount(place, each) for each in errors], axis=1)


def common_errors(outputs: Array, regression: Regression) -> Array:
    """For each ridge, the part of the squared error that all classes share, and that changes no prediction.

    Features that are off centre shed it, as their mean stands in for the bias. Views are compared without it.
    """
    weights = regression.weights
    return np.asarray((outputs.sum(axis=2) - 1) ** 2 @ weights[regression.labels] / np.count_nonzero(weights))


def cautious(errors: Array, products: Array) -> int:
    """The place after that of the least error, if its error is within a standard error of the least.

    `errors` sums the patients' `squared_errors`, and `products` their products for each pair of ridges.
    With very few labels no ridge can be told from another, so it goes no further.
    """
    best = int(errors.argmin())
    stronger = min(best + 1, len(errors) - 1)
    variance = products[best, best] + products[stronger, stronger] - 2 * products[best, stronger]
    return stronger if (errors[stronger] - errors[best]) ** 2 <= variance else best


def brier_scores(outputs: Array, labels: Array, known: Array) -> Array:
    """(confidence − correctness)², as (temperatures, samples)."""
    confidence = np.array([probabilities(outputs, t, known).max(axis=1) for t in TEMPERATURES])
    return np.asarray((confidence - ((outputs + _unknown(known)).argmax(axis=1) == labels)) ** 2)


def confidence_errors(outputs: Array, labels: Array, pool_outputs: Array, known: Array) -> Arrays:
    """By predicted class: Σ(confidence − correctness)² per temperature, and the samples of both kinds."""
    predicted, pool_predicted = ((o + _unknown(known)).argmax(axis=1) for o in (outputs, pool_outputs))
    one_hot = np.eye(len(known))
    return {
        "brier": (brier_scores(outputs, labels, known) @ one_hot[predicted]).T,
        "labelled": one_hot[predicted].sum(axis=0),
        "pool": np.bincount(pool_predicted, minlength=len(known)).astype(float),
    }


def best_temperature(summed: Arrays) -> float:
    """Queried samples are not typical, so each counts for its share of the pool with the same prediction."""
    stands_for = 1 + summed["pool"] / np.maximum(summed["labelled"], 1)
    return float(TEMPERATURES[(stands_for @ summed["brier"]).argmin()])


def probabilities(outputs: Array, temperature: float, known: Array) -> Array:
    return np.asarray(special.softmax(temperature * outputs + _unknown(known), axis=-1))


def _unknown(known: Array) -> Array:
    return np.where(known, 0.0, -20.0)
