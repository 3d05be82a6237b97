"""A made-up site, on which a strategy can be tried without a model or any data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feal.maths.arrays import Array
from feal.maths.seeding import generator
from feal.query.pool import Pool
from feal.query.precomputed import MODELS


@dataclass(frozen=True)
class SyntheticPool:
    """It makes a pool of random outputs, and serves as that pool's source."""

    name: str = ""
    size: int = 40
    budget: int = 7
    width: int = 5
    classes: int = 3
    labels: tuple[int, ...] = (0, 1, 2, 0, 1, 0, 0, 2)
    distinct: int | None = None
    """The number of different samples; None: all differ."""
    evidence: float = 20.0
    feature_scale: float = 1.0
    evidential: bool = True
    pixels: tuple[int, ...] = ()
    multilabel: bool = False

    @property
    def _shape(self) -> tuple[int, ...]:
        """Of a sample's α."""
        return (2, self.classes) if self.multilabel else (self.classes, *self.pixels)

    def pool(self) -> Pool:
        counts = np.bincount(np.array(self.labels, int), minlength=self.classes)
        return Pool(
            self,
            size=self.size,
            classes=self.classes,
            labels=None if self.pixels else np.array(self.labels, int),
            labelled=len(self.labels),
            federation_counts=2 * counts,
            evidential=self.evidential,
            segmentation=bool(self.pixels),
            multilabel=self.multilabel,
        )

    def outputs(self, model: str, labelled: bool) -> Iterator[tuple[Array, Array]]:
        alpha = self.evidence ** self._draw(model, labelled, "alpha", *self._shape)
        alpha = alpha if self.evidential else alpha / alpha.sum(axis=1, keepdims=True)
        features = self.feature_scale * self._draw(model, labelled, "features", self.width)
        for start in range(0, len(alpha), 16):
            rows = slice(start, start + 16)
            yield alpha[rows].astype(np.float32), features[rows].astype(np.float32)

    def dropout_probabilities(self, model: str, passes: int, rate: float | None = None) -> Iterator[Array]:
        alpha = self.evidence ** self._draw(model, False, "dropout", passes, *self._shape)
        yield (alpha / alpha.sum(axis=2, keepdims=True)).astype(np.float32).swapaxes(0, 1)

    def gradient_norms(self, model: str) -> Array:
        return self._draw(model, False, "gradients")

    def _draw(self, model: str, labelled: bool, purpose: str, *shape: int) -> Array:
        count = len(self.labels) if labelled else self.size
        values = generator(MODELS.index(model), labelled, purpose).random((self.distinct or count, *shape))
        return values[np.arange(count) % len(values)]
