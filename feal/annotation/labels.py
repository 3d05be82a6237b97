"""The ledger divides a site's pool into samples for training, for validation, for an audit, and unasked."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feal.annotation.ledger import AUDIT, TRAIN, VALIDATION, Entry
from feal.annotation.oracle import Oracle
from feal.data import Samples
from feal.maths.arrays import Array


@dataclass(frozen=True, eq=False)
class Labelled:
    """Samples with their targets, in the same order."""

    samples: Samples
    targets: Array

    def __len__(self) -> int:
        return len(self.samples)


class SiteLabels:
    """A snapshot of a site's labels in one cycle. It holds no label but those in `entries`."""

    def __init__(self, pool: Samples, entries: list[Entry], oracle: Oracle, held_back: int = 0) -> None:
        self.held_back = held_back
        """How many of the entries have a label that may not be used yet, and so appear to have none."""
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
        """The audit's samples come in the pool's order, in which a volume's slices follow one another."""
        found = self._labelled(AUDIT)
        order = np.argsort(self._oracle.rows(self._with_class(AUDIT)))
        return Labelled(found.samples.subset(order), found.targets[order])

    @cached_property
    def unknown(self) -> Samples:
        """The queried samples that were answered as of no class. An audit's are not among them."""
        found = [entry for entry in self.entries if entry.role != AUDIT and self._oracle.is_unknown(entry)]
        return self._pool.subset(self._oracle.rows(found))

    def drawn(self, sample: str) -> Array:
        """Give a labelled sample's mask on the grid of its own file."""
        return self._oracle.drawn(self._entry_of[sample])

    @cached_property
    def _entry_of(self) -> dict[str, Entry]:
        return {entry.id: entry for entry in self._with_class(TRAIN, VALIDATION, AUDIT)}

    def fitted(self, all_labels: bool) -> Labelled:
        return self.everything if all_labels else self.training

    @cached_property
    def unasked_rows(self) -> Array:
        """The rows that may still be queried. A sample that has joined an audited group may not."""
        rows, groups = np.delete(np.arange(len(self._pool)), self.asked), self._pool.groups
        audited = groups[self.asked[[entry.role == AUDIT for entry in self.entries]]]
        return rows[~np.isin(groups[rows], audited)] if len(audited) else rows

    @cached_property
    def unasked(self) -> Samples:
        return self._pool.subset(self.unasked_rows)

    def _labelled(self, *roles: str) -> Labelled:
        found = self._with_class(*roles)
        self._oracle.require_survival(self._with_class(TRAIN, VALIDATION))
        return Labelled(self._pool.subset(self._oracle.rows(found)), self._oracle.targets(found))

    def _with_class(self, *roles: str) -> list[Entry]:
        answered = (entry for entry in self.entries if entry.role in roles and entry.label is not None)
        return [entry for entry in answered if not self._oracle.is_unknown(entry)]


def assign_roles(
    groups: Array, earlier: Sequence[str], share: float, rng: np.random.Generator, restart: bool
) -> list[str]:
    """Give a role to every sample acquired so far, from its group alone and never from a label.

    `groups` covers the earlier samples, whose roles are `earlier`, and then the new batch. New groups are
    held out at random until validation has its share of all labels. Where that misses the share, groups
    change sides to meet it, or to come nearest below it, so that it does not depend on the strategy. A group
    that was trained on is held out only if the weights `restart`. At least one sample is for training.
    """
    sizes, role_of = Counter(groups.tolist()), dict(zip(groups.tolist(), earlier, strict=False))
    target = min(math.floor(share * len(groups) + 0.5), max(len(groups) - 1, 0))
    held = [group for group, role in role_of.items() if role == VALIDATION]
    room, passed = target - sum(sizes[group] for group in held), []
    for group in rng.permutation(np.unique(groups[len(earlier) :])).tolist():
        if group in role_of:
            continue
        if sizes[group] <= room:
            held.append(group)
            room -= sizes[group]
        else:
            passed.append(group)
    if room:
        trained = [group for group, role in role_of.items() if role == TRAIN and restart]
        candidates = held + passed + rng.permutation(trained).tolist()
        held = [candidates[place] for place in _fill([sizes[group] for group in candidates], target)]
    return [VALIDATION if is_held else TRAIN for is_held in np.isin(groups, held)]


def _fill(sizes: Sequence[int], target: int) -> list[int]:
    """The places of sizes whose sum is nearest at or below `target`, from as early in the list as can be."""
    reached = np.arange(target + 1) == 0
    last_term = np.zeros(target + 1, np.int64)
    for place, size in enumerate(sizes):
        if reached[target]:
            break
        sums = size + np.flatnonzero(reached[:-size] & ~reached[size:])
        reached[sums], last_term[sums] = True, place
    places, total = [], int(np.flatnonzero(reached)[-1])
    while total:
        places.append(int(last_term[total]))
        total -= sizes[places[-1]]
    return places


def draw_audit(groups: Array, count: int, rng: np.random.Generator) -> Array:
    """The rows of whole groups, drawn at random until there are `count`. One group is left to train on."""
    names, sizes = np.unique(groups, return_counts=True)
    order = rng.permutation(len(names))[:-1]
    before = np.cumsum(sizes[order]) - sizes[order]
    return np.flatnonzero(np.isin(groups, names[order[before < count]]))
