"""A site's pool as its ledger divides it: labelled for training, held out, and not yet asked for."""

from functools import cached_property

import numpy as np

from feal.annotation.ledger import TRAIN, VALIDATION, Entry
from feal.annotation.oracle import Oracle
from feal.data import Samples
from feal.federation.messages import Holdings
from feal.maths.arrays import Array
from feal.training import Examples, Learner
from feal.training.examples import class_counts


class Division:
    """As things stood in one cycle. It holds no label but those in `entries`."""

    def __init__(self, learner: Learner, pool: Samples, entries: list[Entry], oracle: Oracle) -> None:
        self._learner, self._pool, self.entries = learner, pool, entries
        self.asked = oracle.rows(entries)

        def labelled(role: str) -> tuple[Samples, Array]:
            own = [entry for entry in entries if entry.role == role and entry.label is not None]
            return pool.subset(oracle.rows(own)), oracle.targets(own)

        self.training, self.training_targets = labelled(TRAIN)
        self.validation, self.validation_targets = labelled(VALIDATION)

    @cached_property
    def unasked_rows(self) -> Array:
        return np.delete(np.arange(len(self._pool)), self.asked)

    @cached_property
    def unasked(self) -> Samples:
        return self._pool.subset(self.unasked_rows)

    @cached_property
    def examples(self) -> Examples:
        return Examples(self._learner, self.training, self.training_targets)

    def holdings(self) -> Holdings:
        classes = len(self._learner.schema.classes)
        return Holdings(
            labels=len(self.training) + len(self.validation),
            training=len(self.training),
            remaining=len(self._pool) - len(self.entries),
            training_counts=class_counts(self.training_targets, classes).sum(axis=0).tolist(),
            validation_counts=class_counts(self.validation_targets, classes).sum(axis=0).tolist(),
        )
