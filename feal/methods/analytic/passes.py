"""A site's passes of self-training, which need only the pooled fit and the site's own samples.

With A = Σ w·xxᵀ + λI, adding samples to a regression moves its outputs along the columns of X·A⁻¹·Xᵀ
(Woodbury's identity). A negative weight takes a sample out again. So no pass or fold needs an exchange.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feal.maths.arrays import Array
from feal.methods.analytic.ridge import Regression, Spectrum
from feal.methods.pseudo_labels import NONE, SHARES, surest

FOLDS = 3
LARGEST_FOLD = 300
"""A site with more labels has more folds, so that the cost grows no faster than the labels."""


@dataclass(frozen=True)
class Refit:
    """A fit's outputs X·W on some samples, and X·A⁻¹·Xᵀ."""

    outputs: Array
    influence: Array

    def given(self, rows: Array, labels: Array, weights: Array) -> Array:
        """The outputs of the fit that also has these rows, under these labels and weights."""
        residuals = np.eye(self.outputs.shape[1])[labels] - self.outputs[rows]
        return np.asarray(self.outputs + self.influence[rows].T @ self._solve(rows, weights, residuals))

    def narrowed(self, at: Array, rows: Array, labels: Array, weights: Array) -> "Refit":
        """The same fit as `given`, on the rows `at` alone, where it can be changed further."""
        between = self.influence[np.ix_(rows, at)]
        moved = self._solve(rows, weights, between).T
        residuals = np.eye(self.outputs.shape[1])[labels] - self.outputs[rows]
        return Refit(self.outputs[at] + moved @ residuals, self.influence[np.ix_(at, at)] - moved @ between)

    def left_out(self, patients: Array, labels: Array, weights: Array) -> Array:
        """Each row's outputs from the fit without its patient. The fit must have all of the rows."""
        outputs = np.empty_like(self.outputs)
        for rows in (np.flatnonzero(patients == patient) for patient in np.unique(patients)):
            outputs[rows] = self.given(rows, labels[rows], -weights[rows])[rows]
        return outputs

    def _solve(self, rows: Array, weights: Array, right: Array) -> Array:
        return np.asarray(np.linalg.solve(self.influence[np.ix_(rows, rows)] + np.diag(1 / weights), right))


class Trial(NamedTuple):
    """What self-training comes to at one site. Each array is (samples, K), with the classes' offsets."""

    pool: Array
    """The outputs from which the last pass takes its pseudo-labels."""
    plain: Array
    """On each labelled sample, from the fit without its patient."""
    trained: Array
    """The same, with pseudo-labels that were chosen without that patient."""


def trial(
    labelled: Regression, pool: Array, patients: Array, spectrum: Spectrum, ridge: float, offsets: Array
) -> Trial:
    """Self-train on the rows `pool` of these `patients`, and again without each fold of the site's labels."""
    x, own = np.vstack([pool, labelled.x]), labelled.patients
    outputs, weights = x @ spectrum.solution(ridge), labelled.weights
    along = x @ (spectrum.axes * np.sqrt(spectrum.variances / (spectrum.variances + ridge)))
    size, nobody = len(pool), np.empty(0, np.intp)
    within = (pool @ pool.T - along[:size] @ along[:size].T) / ridge
    known = np.where(weights > 0, offsets, -1e9)

    def passes(fit: Refit, rows: Array, out: Array, labels: Array) -> Array:
        """The outputs on `rows` after all passes but the last, without the rows `out` and their labels."""
        pseudo = np.full(len(rows), NONE)
        for share in SHARES:
            added = np.append(labels, pseudo[pseudo != NONE])
            signs = np.where(np.arange(len(added)) < len(labels), -1, 1)
            scores = (
                fit.given(np.append(out, rows[pseudo != NONE]), added, signs * weights[added])[rows] + known
            )
            pseudo = surest(scores, share)
        return scores

    plain, trained = np.empty((2, len(own), len(weights)))
    for fold in _folds(own, labelled.labels):
        both, out, labels = (
            np.append(np.arange(size), size + fold),
            size + np.arange(len(fold)),
            labelled.labels[fold],
        )
        across = (x[size + fold] @ x[both].T - along[size + fold] @ along[both].T) / ridge
        fit = Refit(outputs[both], np.vstack([np.hstack([within, across[:, :size].T]), across]))
        # A new patient has no samples in the pool, so those of the fold's patients stay out too.
        others = np.flatnonzero(~np.isin(patients, own[fold]))
        pseudo = surest(passes(fit, others, out, labels), SHARES[-1])
        for result, taken in (plain, nobody), (trained, np.flatnonzero(pseudo != NONE)):
            narrow = fit.narrowed(out, others[taken], pseudo[taken], weights[pseudo[taken]])
            result[fold] = narrow.left_out(own[fold], labels, weights[labels]) + offsets
    return Trial(passes(Refit(outputs[:size], within), np.arange(size), nobody, nobody), plain, trained)


def _folds(patients: Array, labels: Array) -> list[Array]:
    """Deal whole patients into folds, class by class."""
    _, first, place = np.unique(patients, return_index=True, return_inverse=True)
    count = max(FOLDS, math.ceil(len(labels) / LARGEST_FOLD))
    fold = np.argsort(np.lexsort((first, labels[first])))[place] % count
    return [np.flatnonzero(fold == number) for number in np.unique(fold)]
