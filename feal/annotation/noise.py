"""A simulated annotator who makes mistakes."""

from collections.abc import Sequence

import numpy as np

from feal.annotation.ledger import AUDIT, Entry, Ledger
from feal.annotation.oracle import Oracle
from feal.data import SiteData
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.schema import IGNORED, Schema


class NoisyOracle(Oracle):
    """A sample is given any other class with probability `share`, whoever asks for it, and whenever.

    In multi-label data, each of its labels is flipped with that probability. An audit scores the model, so
    its labels stay right, as test labels do.
    """

    def __init__(self, data: SiteData, schema: Schema, ledger: Ledger, share: float, seed: int) -> None:
        super().__init__(data, schema, ledger)
        self._data, self._share, self._seed = data, share, seed

    def targets(self, entries: Sequence[Entry]) -> Array:
        return self._coding.targets(str(entry.label) for entry in entries)

    def _simulated(self, entry: Entry) -> str:
        row = self._row_of[entry.id]
        classes, truth = self._schema.classes, self._truth.targets(np.array([row]), self._schema)[0]
        if entry.role == AUDIT:
            return self._coding.text(truth)
        rng = seeding.generator(self._seed, "noise", self._data.identity(row))
        if truth.ndim:
            return self._coding.text(truth ^ ((rng.random(len(truth)) < self._share) & (truth != IGNORED)))
        shift = rng.integers(1, len(classes)) if rng.random() < self._share else 0
        return classes[int(truth + shift) % len(classes)]
