"""Where a site's labels come from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from feal.annotation.ledger import Answer, Entry, Ledger
from feal.data import SiteData
from feal.maths.arrays import Array
from feal.schema import Schema, coding_for


class Suggestion(NamedTuple):
    """The global model's, of one sample."""

    uncertainty: float
    guess: Array
    """A class index, a mask of them, or a flag for each label."""


Suggestions = Callable[[Array], list[Suggestion] | None]
"""Of rows of the pool. There are none before the first model."""


class Oracle:
    """The simulated annotator. It reveals the data's own labels, and only those that were asked for."""

    def __init__(self, data: SiteData, schema: Schema, ledger: Ledger) -> None:
        self._truth, self._schema, self._ledger = data.pool_truth, schema, ledger
        self._coding = coding_for(schema)
        self._row_of = {sample: row for row, sample in enumerate(data.pool.ids)}

    def rows(self, entries: Sequence[Entry]) -> Array:
        return np.array([self._row_of[entry.id] for entry in entries], dtype=np.int64)

    def already_labelled(self) -> Array:
        """The pool rows whose labels the site had before the run."""
        return np.empty(0, np.int64)

    def consult(self, batch: Sequence[Entry], suggestions: Suggestions) -> int:
        """Put a cycle's batch to the annotators, record what they say, and count the answers refused."""
        self._record_own_labels()
        return 0

    def targets(self, entries: Sequence[Entry]) -> Array:
        """The class indices or masks of samples that have been labelled."""
        return self._truth.targets(self.rows(entries), self._schema)

    def _simulated(self, entry: Entry) -> str | None:
        return self._truth.labels[self._row_of[entry.id]]

    def _record_own_labels(self) -> None:
        """Answer from the data whatever is still open, in any cycle: a site may have dropped out of one."""
        waiting = (e for e in self._ledger.entries(self._ledger.latest_cycle()) if not e.answered)
        answers = (Answer(entry.id, self._simulated(entry)) for entry in waiting)
        self._ledger.record(answer for answer in answers if answer.label is not None)
