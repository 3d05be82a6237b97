"""Which of a pool's predictions self-training takes for labels, and which of those may enter a sum."""

import math
from dataclasses import dataclass

import numpy as np

from feal.data import Samples
from feal.federation.statistic import SiteView
from feal.maths.arrays import Array
from feal.storage import records
from feal.storage.blocks import Block, Blocks

NONE = -1
"""In place of a class, for a sample that gets no pseudo-label."""
SHARES = (0.5, 0.75, 0.9)
"""The share of each predicted class that is taken, pass by pass."""


def surest(scores: Array, share: float) -> Array:
    """The pseudo-labels of that share of each predicted class which leads the next class by most."""
    predicted, labels = scores.argmax(axis=1), np.full(len(scores), NONE)
    second, first = np.sort(scores, axis=1)[:, -2:].T
    for label in np.unique(predicted):
        rows = np.flatnonzero(predicted == label)
        labels[rows[np.argsort((second - first)[rows], kind="stable")[: math.ceil(share * len(rows))]]] = (
            label
        )
    return labels


def familiar(x: Array, known: Array, unknown: Array) -> Array:
    """Whether each row is more like a labelled sample than like any that was answered as of no class."""
    if not len(unknown):
        return np.ones(len(x), bool)
    to_known, to_unknown = ((_unit(x) @ _unit(others).T).max(axis=1) for others in (known, unknown))
    return np.asarray(to_known > to_unknown)


def represented(x: Array, labelled: Array) -> Array:
    """For each labelled sample, how many of the rows are more like it than like any other."""
    return np.bincount((_unit(x) @ _unit(labelled).T).argmax(axis=1), minlength=len(labelled))


@dataclass(frozen=True)
class Clusters:
    """Under `min_labels`, pseudo-labels enter sums by fixed clusters of that many patients.

    Pseudo-labels change from cycle to cycle by a sample here and there, and a difference of two sums would
    give those samples away. But a sample joins one cluster for good, and a cluster is in a sum whole, under
    one class, or not at all. So any sum or difference of replies is left with whole clusters.
    """

    site: SiteView

    def members(self) -> set[str]:
        """The ids of the samples that have ever been in a cluster."""
        return {sample for block in self._read().blocks for sample in block.labels}

    def form(self, cycle: int, samples: Samples, x: Array, labels: Array) -> None:
        """Add clusters of alike samples with one pseudo-label, from those that no sum has singled out."""
        record, fewest = self._read(), self.site.policy.min_labels
        taken = self.members() | {entry.id for entry in self.site.labels(cycle).entries}
        free = np.array([sample not in taken for sample in samples.ids], bool)
        for label in np.unique(labels[labels != NONE]):
            rows = np.flatnonzero(free & (labels == label))
            for cluster in _neighbours(x[rows], samples.groups[rows], fewest):
                ids = dict.fromkeys(samples.subset(rows[cluster]).ids, "")
                record.blocks.append(Block(labels=ids, size=fewest, since=cycle))
        records.write(self.site.files.released("clusters"), record)

    def agreed(self, cycle: int, samples: Samples, predicted: Array) -> Array:
        """The pseudo-labels of the clusters that are whole, and whose samples are all predicted alike."""
        row_of, labels = {sample: row for row, sample in enumerate(samples.ids)}, np.full(len(samples), NONE)
        for block in (
            block for block in self._read().blocks if block.serves(cycle) and block.is_whole_in(row_of)
        ):
            rows = [row_of[sample] for sample in block.labels]
            # Samples may turn out to be of one patient after their cluster was formed.
            if len(set(samples.groups[rows])) >= self.site.policy.min_labels and np.ptp(predicted[rows]) == 0:
                labels[rows] = predicted[rows]
        return labels

    def _read(self) -> Blocks:
        file = self.site.files.released("clusters")
        return records.read(Blocks, file) if file.exists() else Blocks()


def _neighbours(x: Array, patients: Array, size: int) -> list[Array]:
    """Cut rows into clusters of `size` different patients. Those in the densest places go first."""
    likeness, free, clusters = _unit(x) @ _unit(x).T, np.ones(len(x), bool), []
    np.fill_diagonal(likeness, 2)
    for row in np.argsort(-np.sort(likeness, axis=1)[:, -size:].sum(axis=1), kind="stable"):
        nearest = np.flatnonzero(free)[np.argsort(-likeness[row, free], kind="stable")]
        cluster = nearest[np.sort(np.unique(patients[nearest], return_index=True)[1])[:size]]
        if free[row] and len(cluster) == size:
            free[cluster] = False
            clusters.append(cluster)
    return clusters


def _unit(x: Array) -> Array:
    return np.asarray(x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12))
