"""A site's pool as its ledger divides it: labelled for training, held out, and not yet asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feal.annotation.ledger import AUDIT, TRAIN, VALIDATION, Entry
from feal.annotation.oracle import Oracle
from feal.data import Samples
from feal.maths.arrays import Array


@dataclass(frozen=True, eq=False)
class Labelled:
    samples: Samples
    targets: Array

    def __len__(self) -> int:
        return len(self.samples)


class SiteLabels:
    """As things stood in one cycle. It holds no label but those in `entries`."""

    def __init__(self, pool: Samples, entries: list[Entry], oracle: Oracle) -> None:
        self._pool, self._oracle, self.entries = pool, oracle, entries
        self.asked = oracle.rows(entries)

    @cached_property
    def training(self) -> Labelled:
        return self._labelled(TRAIN)

    @cached_property
    def validation(self) -> Labelled:
        return self._labelled(VALIDATION)

    @cached_property
    def everything(self) -> Labelled:
        return self._labelled(TRAIN, VALIDATION)

    @cached_property
    def audit(self) -> Labelled:
        """In the pool's order, in which a volume's slices follow one another."""
        found = self._labelled(AUDIT)
        order = np.argsort(
            self._oracle.rows([e for e in self.entries if e.role == AUDIT and e.label is not None])
        )
        return Labelled(found.samples.subset(order), found.targets[order])

    def fitted(self, all_labels: bool) -> Labelled:
        return self.everything if all_labels else self.training

    @cached_property
    def unasked_rows(self) -> Array:
        """Without samples that have joined an audited group since."""
        rows, groups = np.delete(np.arange(len(self._pool)), self.asked), self._pool.groups
        audited = groups[self.asked[[entry.role == AUDIT for entry in self.entries]]]
        return rows[~np.isin(groups[rows], audited)] if len(audited) else rows

    @cached_property
    def unasked(self) -> Samples:
        return self._pool.subset(self.unasked_rows)

    def _labelled(self, *roles: str) -> Labelled:
        own = [entry for entry in self.entries if entry.role in roles and entry.label is not None]
        return Labelled(self._pool.subset(self._oracle.rows(own)), self._oracle.targets(own))
