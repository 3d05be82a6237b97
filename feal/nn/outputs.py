"""Uncertainties and ω, from a model's α. Each function takes arrays or tensors, and returns an array."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from feal.errors import InputError
from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.methods.hybrid_edl.omega import Candidates, ceilings, search
from feal.query.precomputed import as_array


def probabilities(alpha: ArrayLike | Tensor) -> Array:
    """The expected class probabilities, α/Σα."""
    return dirichlet.mean(_checked(alpha))


def aleatoric(alpha: ArrayLike | Tensor) -> Array:
    """The expected entropy of the class probabilities, for each sample or pixel."""
    return dirichlet.aleatoric(_checked(alpha))


def epistemic(alpha: ArrayLike | Tensor) -> Array:
    """The Dirichlet's differential entropy, for each sample or pixel. It is largest without evidence."""
    return dirichlet.epistemic(_checked(alpha))


def _checked(alpha: ArrayLike | Tensor) -> Array:
    array = as_array(alpha).astype(float)
    if array.ndim < 2 or not (array >= 0).all():
        raise InputError(
            "α should have the shape (samples, classes, ...) and not be negative. Are these logits?"
        )
    return array


def omega_counts(alpha: ArrayLike | Tensor, labels: ArrayLike | Tensor, candidates: ArrayLike) -> Array:
    """At a site: its correct validation predictions under each candidate ω, as (candidates, classes)."""
    alpha, labels = _checked(alpha), as_array(labels).astype(np.int64)
    right = (labels[(alpha * omega).argmax(axis=1) == labels] for omega in np.asarray(candidates))
    return np.array([np.bincount(hits, minlength=alpha.shape[1]) for hits in right])


def search_omega(
    counts: Callable[[Array], ArrayLike], training_counts: ArrayLike, validation_counts: ArrayLike
) -> Array:
    """On the server: the ω with the best pooled validation UAR, from at most five calls of `counts`.

    `counts(candidates)` returns the sum of the sites' `omega_counts`. The other two are the federation's
    numbers of labels in each class.
    """
    sizes = np.asarray(validation_counts)
    judged = sizes > 0

    def uar(candidates: Candidates) -> Array:
        return np.asarray((np.asarray(counts(candidates.listed()))[:, judged] / sizes[judged]).mean(axis=1))

    return search(uar, ceilings(np.asarray(training_counts), sizes))


def apply_omega(alpha: ArrayLike | Tensor, omega: ArrayLike, *, rescale: bool = True) -> Array:
    """α·ω. With `rescale` it is brought back to the old total evidence; the probabilities are the same."""
    return dirichlet.reweighted(_checked(alpha), np.asarray(omega), rescale)
