"""A made-up site, on which a strategy can be tried without a model or any data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feal.maths.arrays import Array
from feal.maths.seeding import generator
from feal.query.last_layer import LastLayer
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
    unknown: int = 0
    """The number of samples that were answered as of no class."""
    variant: tuple[str | int, ...] = ()
    """Each variant has the same samples, and other outputs."""

    @property
    def _shape(self) -> tuple[int, ...]:
        """Of a sample's α."""
        return (2, self.classes) if self.multilabel else (self.classes, *self.pixels)

    def pool(self) -> Pool:
        counts = np.bincount(np.array(self.labels, int), minlength=self.classes)
        unknown = replace(self, size=self.unknown, unknown=0, variant=(*self.variant, "unknown"))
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
            unknown=unknown.pool() if self.unknown else None,
        )

    def head(self, model: str) -> LastLayer:
        weight = generator(MODELS.index(model), "head").normal(size=(self.classes, self.width))
        return LastLayer(weight, -weight.sum(axis=1) * self.feature_scale / 2)

    def ids(self, labelled: bool) -> list[str]:
        count = len(self.labels) if labelled else self.size
        return [f"{'labelled' if labelled else 'sample'}-{number}" for number in range(count)]

    def augmented(self, draw: int, kinds: Sequence[str] | None) -> Pool:
        return replace(self, variant=(*self.variant, "augmented", draw)).pool()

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
        rng = generator(MODELS.index(model), labelled, purpose, *self.variant)
        values = rng.random((self.distinct or count, *shape))
        return values[np.arange(count) % len(values)]
