"""Class-balanced ridge regression from sums, and its leave-one-out outputs.

`x` is (samples, D) and ends in a column of ones. `weights` has one entry per class.
"""

from dataclasses import dataclass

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

    def head(self, ridge: float, temperature: float, known: Array, prefix: str = "head.") -> Arrays:
        """The weights of `AnalyticHead`. A class that is not `known` is never predicted."""
        kept = min(KEPT_AXES, len(self.variances))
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

    def moments(self) -> Arrays:
        """Σ w·xxᵀ and Σ w·xyᵀ."""
        root = np.sqrt(self.weights[self.labels])[:, None]
        scaled = root * self.x
        return {
            "gram": scaled.T @ scaled,
            "cross": scaled.T @ (root * np.eye(len(self.weights))[self.labels]),
        }

    def left_out(self, spectrum: Spectrum, ridges: Array) -> Array:
        """What the pooled fit without each of these samples gives for it, as (ridges, samples, K)."""
        z, y = self.x @ spectrum.axes, np.eye(len(self.weights))[self.labels]
        shrink = 1 / (spectrum.variances + ridges[:, None])
        leverage = (self.weights[self.labels] * (shrink @ (z**2).T))[..., None]
        return np.asarray((z @ (shrink[..., None] * spectrum.cross) - leverage * y) / (1 - leverage))

    def solution(self, shared: Array) -> Array:
        """The site's weights, given those that all sites share."""
        return shared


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


def squared_errors(outputs: Array, labels: Array, weights: Array) -> Array:
    """The balanced squared error of leave-one-out `outputs`, for each λ. The least gives λ."""
    return np.asarray(((outputs - np.eye(len(weights))[labels]) ** 2).sum(axis=2) @ weights[labels])


def confidence_errors(outputs: Array, labels: Array, pool_outputs: Array, known: Array) -> Arrays:
    """By predicted class: Σ(confidence − correctness)² per temperature, and the samples of both kinds."""
    predicted, pool_predicted = ((o + _unknown(known)).argmax(axis=1) for o in (outputs, pool_outputs))
    one_hot = np.eye(len(known))
    confidence = np.array([probabilities(outputs, t, known).max(axis=1) for t in TEMPERATURES])
    return {
        "brier": ((confidence - (predicted == labels)) ** 2 @ one_hot[predicted]).T,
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
