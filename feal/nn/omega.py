"""Hybrid-EDL's ω, from counts that add up across sites."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.methods.hybrid_edl.omega import Candidates, ceilings, search
from feal.nn.uncertainty import checked
from feal.query.precomputed import as_array


def omega_counts(alpha: ArrayLike | Tensor, labels: ArrayLike | Tensor, candidates: ArrayLike) -> Array:
    """At a site: its correct validation predictions under each candidate ω, as (candidates, classes)."""
    alpha, labels = checked(alpha), as_array(labels).astype(np.int64)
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
    return dirichlet.reweighted(checked(alpha), np.asarray(omega), rescale)
