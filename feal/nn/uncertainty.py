"""What a Dirichlet says. Each function takes an array or a tensor, and returns a float64 array."""

from numpy.typing import ArrayLike
from torch import Tensor

from feal.errors import InputError
from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.query.precomputed import as_array


def probabilities(alpha: ArrayLike | Tensor) -> Array:
    """The expected class probabilities, α/Σα."""
    return dirichlet.mean(checked(alpha))


def aleatoric(alpha: ArrayLike | Tensor) -> Array:
    """The expected entropy of the class probabilities, for each sample or pixel."""
    return dirichlet.aleatoric(checked(alpha))


def epistemic(alpha: ArrayLike | Tensor) -> Array:
    """The Dirichlet's differential entropy, for each sample or pixel. It is largest without evidence."""
    return dirichlet.epistemic(checked(alpha))


def checked(alpha: ArrayLike | Tensor) -> Array:
    array = as_array(alpha).astype(float)
    if array.ndim < 2 or not (array >= 0).all():
        raise InputError(
            "α should have the shape (samples, classes, ...) and not be negative. Are these logits?"
        )
    return array
