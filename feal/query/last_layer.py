"""A linear softmax head in NumPy, for pools that have no network."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from feal.maths.arrays import Array
from feal.query.embedding import residuals


class LastLayer(NamedTuple):
    """The weight is (classes, features), as in `torch.nn.Linear`."""

    weight: Array
    bias: Array

    def classify(self, features: Array) -> Array:
        return np.asarray(self._logits(features).argmax(axis=1))

    def feature_gradients(self, features: Array) -> Array:
        return np.asarray(residuals(softmax(self._logits(features), axis=1)) @ self.weight)

    def _logits(self, features: Array) -> Array:
        return np.asarray(features @ self.weight.T.astype(np.float64) + self.bias)
