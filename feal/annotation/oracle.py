"""Simulated annotators answer from the data's labels, with or without mistakes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from feal.annotation import survival
from feal.annotation.ledger import AUDIT, Answer, Entry, Ledger
from feal.config.data import UNKNOWN
from feal.data import SiteData
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.schema import IGNORED, Schema
from feal.targets import target_for


class Suggestion(NamedTuple):
    """What the global model makes of one sample."""

    uncertainty: float
    guess: Array
    """A class index, a mask of them, or a flag for each label."""


Suggestions = Callable[[Array], list[Suggestion] | None]
"""Takes rows of the pool, and returns a suggestion for each, or None before the first model."""


class Oracle:
    """The simulated annotator. It reveals the data's labels, and only those that were asked for."""

    def __init__(self, data: SiteData, schema: Schema, ledger: Ledger) -> None:
        self._data, self._truth, self._schema, self._ledger = data, data.pool_truth, schema, ledger
        self.open_set = bool(data.dataset.unknown)
        self._coding = target_for(schema).coding
        self._row_of = {sample: row for row, sample in enumerate(data.pool.ids)}
        self._has_judged = False

    def rows(self, entries: Sequence[Entry]) -> Array:
        return np.array([self._row_of[entry.id] for entry in entries], dtype=np.int64)

    def is_unknown(self, entry: Entry) -> bool:
        """Whether a sample was answered as of no class. In a closed set, `unknown` may be a class's name."""
        return self.open_set and entry.label == UNKNOWN

    def already_labelled(self) -> Array:
        """The pool rows whose labels the site had before the run."""
        return np.empty(0, np.int64)

    def consult(self, batch: Sequence[Entry], suggestions: Suggestions) -> int:
        """Put a cycle's batch to the annotators, record what they say, and count the answers refused."""
        self._answer_from_data()
        return 0

    def outstanding(self) -> tuple[int, int]:
        """Count the open questions and the refused answers that `consult` would find. Nothing is recorded."""
        return 0, 0

    def changes(self, cycle: int) -> tuple[bool, int]:
        """Say whether any label has changed since this cycle, and count the answers refused."""
        return False, 0

    def targets(self, entries: Sequence[Entry]) -> Array:
        """The class indices or masks of samples that have been labelled."""
        return self._truth.targets(self.rows(entries), self._schema)

    def drawn(self, entry: Entry) -> Array:
        """A labelled sample's mask as class indices, on the grid of the sample's own file."""
        return self._truth.drawn(self._row_of[entry.id], self._schema)

    def require_survival(self, entries: Sequence[Entry]) -> None:
        """Refuse a grid that loses the structures, judged by the first cycle whose masks show any."""
        pool, schema = self._data.pool, self._schema
        if self._has_judged or not target_for(schema).per_pixel or not pool.delivers:
            return
        for cycle in sorted({entry.cycle for entry in entries}):
            batch = [entry for entry in entries if entry.cycle == cycle]
            masks = zip(self.rows(batch), map(self.drawn, batch), strict=True)
            if survival.judge(((mask, pool.placement(r, schema)) for r, mask in masks), schema):
                self._has_judged = True
                return

    def _simulated(self, entry: Entry) -> str | None:
        return self._truth.labels[self._row_of[entry.id]]

    def _is_outside(self, entry: Entry) -> bool:
        return bool(self._data.unknown[self._row_of[entry.id]])

    def _answer_from_data(self) -> None:
        """Answer from the data whatever is still open, in any cycle: a site may have dropped out of one."""
        waiting = (e for e in self._ledger.entries(self._ledger.latest_cycle()) if not e.answered)
        answers = (Answer(e.id, UNKNOWN if self._is_outside(e) else self._simulated(e)) for e in waiting)
        self._ledger.record(answer for answer in answers if answer.label is not None)


class NoisyOracle(Oracle):
    """This annotator gives a sample another class with probability `share`, whoever asks and whenever.

    In multi-label data, each of its labels is flipped with that probability. An audit scores the model, so
    its labels stay right, as test labels do. So does the answer that a sample is of no known class.
    """

    def __init__(self, data: SiteData, schema: Schema, ledger: Ledger, share: float, seed: int) -> None:
        super().__init__(data, schema, ledger)
        self._share, self._seed = share, seed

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
