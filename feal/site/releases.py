"""Samples enter a site's replies in blocks, so that no difference of replies is the sum of a few patients.

A reply covers whole blocks only, and every block has `fewest` patients with a sample that no earlier block
had. In any sum of multiples of replies, those of the latest block that does not cancel are therefore left.
A block that loses a sample is dropped at once, and its other samples return with the next new patients.
"""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feal.annotation.ledger import TRAIN, VALIDATION
from feal.maths.arrays import Array
from feal.schema import name_key
from feal.storage import records
from feal.storage.blocks import Block, Blocks


class Member(NamedTuple):
    """A sample that could be released."""

    patient: int
    label: str = ""


Members = Mapping[str, Member]
"""Samples by their ids."""


@dataclass(frozen=True)
class Release:
    """It releases one kind of sample, such as the training labels or the test set."""

    file: Path
    fewest: int
    fewest_of_class: int = 0
    """Where sums are sent class by class, the new patients that a block needs of each class that it has."""
    lost_before: bool = False
    """Whether a sample may have been in a reply, and been erased, before this record began."""

    def labels(self, cycle: int, members_in: Callable[[int], Members]) -> dict[str, str]:
        """The samples that a cycle's replies may cover, each with the label that they may use."""
        is_new = not self.file.exists()
        stored = Blocks(cycle=1) if is_new else records.read(Blocks, self.file)
        record, members = stored.model_copy(deep=True), members_in(cycle)
        for step in range(record.cycle, cycle + 1):
            self._settle(record.blocks, members if step == cycle else members_in(step), step)
            record.cycle = step
        if is_new and self.lost_before and record.blocks:
            record.blocks[-1].until = cycle  # These hide the sample that is missing.
        if is_new or record != stored:
            records.write(self.file, record)
        serving = (block for block in record.blocks if block.serves(cycle) and block.is_whole_in(members))
        return {sample: label for block in serving for sample, label in block.labels.items()}

    def _settle(self, blocks: list[Block], members: Members, cycle: int) -> None:
        """Drop the blocks that have lost a sample, and add those that there are enough patients for."""
        for block in blocks:
            if block.until is None and not block.is_whole_in(members):
                block.until = cycle
        live = [block for block in blocks if block.until is None]
        corrected = [b for b in live if any(members[s].label != label for s, label in b.labels.items())]
        used = {pair for block in blocks for pair in block.labels.items()}
        known = {sample for sample, _ in used}
        if parts := self._parts({s: member for s, member in members.items() if s not in known}):
            staying = {s for block in live if block not in corrected for s in block.labels}
            self._deal({s: m for s, m in members.items() if s in known and s not in staying}, parts)
        else:
            # Corrections may go alone, but not with too few new patients: a sum that ignores labels would
            # change by those alone.
            again = {s: members[s] for block in corrected for s in block.labels}
            changed = {member.patient for s, member in again.items() if (s, member.label) not in used}
            if self.fewest_of_class or len(changed) < self.fewest:
                return
            parts = [again]
        for block in corrected:
            block.until = cycle
        for part in parts:
            blocks.append(Block(labels={s: m.label for s, m in part.items()}, size=len(part), since=cycle))

    def _class(self, member: Member) -> str:
        return name_key(member.label) if self.fewest_of_class else ""

    def _parts(self, new: Members) -> list[dict[str, Member]]:
        """Cut new samples into parts that are small, so that an erasure holds few others back."""
        sizes = Counter(name for _, name in {(m.patient, self._class(m)) for m in new.values()})
        patients: dict[int, dict[str, Member]] = defaultdict(dict)
        ids = list(new)
        for sample in (ids[place] for place in shuffle(ids)):
            if sizes[self._class(new[sample])] >= self.fewest_of_class:
                patients[new[sample].patient][sample] = new[sample]
        if len(patients) < self.fewest:
            return []
        classes = {patient: sorted(set(map(self._class, own.values()))) for patient, own in patients.items()}
        rest = Counter(itertools.chain(*classes.values()))
        parts: list[dict[str, Member]] = [{}]
        taken, count = Counter[str](), 0
        for place, patient in enumerate(sorted(patients, key=classes.__getitem__), 1):
            parts[-1] |= patients[patient]
            taken.update(classes[patient])
            rest.subtract(classes[patient])
            count += 1
            enough = all(min(taken[c], rest[c] or taken[c]) >= self.fewest_of_class for c in taken)
            if enough and min(count, len(patients) - place) >= self.fewest:
                parts.append({})
                taken, count = Counter[str](), 0
        return parts

    def _deal(self, returning: Members, parts: list[dict[str, Member]]) -> None:
        """Put each returning sample in a part that has new patients of its class, if there is one."""
        homes: dict[str, list[dict[str, Member]]] = defaultdict(list)
        for part in parts:
            for name in set(map(self._class, part.values())):
                homes[name].append(part)
        turns: dict[str, Iterator[dict[str, Member]]] = {c: itertools.cycle(homes[c]) for c in homes}
        for sample, member in returning.items():
            if turn := turns.get(self._class(member)):
                next(turn)[sample] = member


def shuffle(ids: Sequence[str]) -> Array:
    """The ids' places, in an order that has nothing to do with the data's, and that no new id disturbs."""
    return np.argsort([hashlib.sha256(sample.encode()).digest() for sample in ids], kind="stable")


def assign_roles(
    groups: Array, earlier: Sequence[str], share: float, rng: np.random.Generator, fewest: int
) -> list[str]:
    """Give a batch its roles so that training and validation each gain no patient, or `fewest`.

    `groups` covers the earlier samples, whose roles are `earlier` and stay so, and then the batch. Validation
    comes as near to its share as it can. A batch that must wait anyway is simply divided.
    """
    sizes, role_of = Counter(groups.tolist()), dict(zip(groups.tolist(), earlier, strict=False))
    new = [g for g in rng.permutation(np.unique(groups[len(earlier) :])).tolist() if g not in role_of]
    before = sum(sizes[group] for group, role in role_of.items() if role == VALIDATION)
    missed = np.abs(before + np.cumsum([0, *(sizes[group] for group in new)]) - share * len(groups))
    held, kept = np.arange(len(new) + 1), np.arange(len(new), -1, -1)
    has_trained = TRAIN in earlier
    allowed = (held >= fewest) & ((kept >= fewest) | ((kept == 0) & has_trained))
    allowed |= (held == 0) | (len(new) < fewest and has_trained)
    role_of |= dict.fromkeys(new[: np.where(allowed, missed, np.inf).argmin()], VALIDATION)
    return [*earlier, *(role_of.get(group, TRAIN) for group in groups[len(earlier) :].tolist())]
