"""A stored study's data is read again as it was at first, whatever samples have joined since."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feal.config.data import DataConfig
from feal.data import cache, loading
from feal.data.dataset import Dataset, Derived, OnProgress
from feal.data.inputs import Signals, blocks
from feal.data.splitting import roster as rosters
from feal.data.splitting.roster import Roster
from feal.errors import InputError
from feal.maths.arrays import Array


class Rereader:
    """A rereader loads a stored study's data so that it gives the samples that the rosters know."""

    def __init__(self, config: DataConfig, known: Sequence[Roster], on_progress: OnProgress | None) -> None:
        self.config, self.known, self.on_progress = config, known, on_progress
        self.columns = known[0].columns

    def as_recorded(self, derived: Derived) -> Dataset:
        """Settings are pinned only if they have to be, because the reader then has less to warn of."""
        try:
            dataset = self.read(derived, pinned=False)
        except InputError:
            if not self.columns:
                raise
        else:
            if dataset.task == derived.task and not (self.columns and self.lacks(dataset)):
                return dataset
        return self.read(derived, pinned=True)

    def read(self, derived: Derived, pinned: bool) -> Dataset:
        config = self.config.model_copy(update=self._settings(derived)) if pinned else self.config
        dataset = loading.load(config, self.on_progress, derived)
        if isinstance(dataset.inputs, Signals) and derived.shape and dataset.shape != derived.shape:
            return replace(dataset, digests=_digests_at(dataset.inputs.values, derived.shape[-1]))
        return dataset

    def _settings(self, derived: Derived) -> dict[str, object]:
        settings: dict[str, object] = {"task": derived.task}
        if self.columns:
            settings["features"] = self.columns
            settings["categorical"] = [*self.config.categorical, *derived.categorical]
            settings["decimal"] = derived.decimal if self.config.decimal == "auto" else self.config.decimal
        return settings

    def lacks(self, dataset: Dataset) -> int:
        """Count the known samples that this reading of the data does not give."""
        contents = rosters.contents(dataset, self.columns, dataset.rows)
        return sum(int((~np.isin(roster.contents, contents)).sum()) for roster in self.known)


def _digests_at(signals: Array, length: int) -> Array:
    """Signals are padded to the longest. These are their digests when padded to `length`, if they fit it."""
    digests = []
    for rows in blocks(np.arange(len(signals)), signals[0].size):
        block = signals[rows]
        padded = np.full((*block.shape[:2], length), np.nan, np.float32)
        padded[..., : block.shape[2]] = block[..., :length]
        found = cache.row_digests(padded).copy()
        for row in np.flatnonzero(~np.isnan(block[:, 0, length:]).all(axis=1)):
            found[row] = cache.row_digests(block[row][None, :, ~np.isnan(block[row, 0])])[0]
        digests.append(found)
    return np.concatenate(digests)
