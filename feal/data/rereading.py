"""Loading a study's data: at first with nothing learnt from its test samples, and later as at first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data import cache, loading
from feal.data.dataset import Dataset, Derived, OnProgress, ReadRequest
from feal.data.inputs import Signals, blocks
from feal.data.media import native
from feal.data.splitting import roster as rosters
from feal.data.splitting.roster import Roster
from feal.data.splitting.site_data import SiteData, derived_from
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema

Split = Callable[[Dataset], Mapping[str, SiteData]]


def load_study(
    config: DataConfig,
    split: Split,
    known: Sequence[Roster] = (),
    agreed: Schema | None = None,
    on_progress: OnProgress | None = None,
) -> Dataset:
    """`split` makes a new study's sites. `known` and `agreed` are what a stored one has."""
    if not known:
        return _first(config, split, on_progress)
    reader = _Rereader(config, known, on_progress)
    if derived := next((roster.derived for roster in known if roster.derived), None):
        return reader.as_recorded(derived)
    return reader.as_format_2(agreed)


def _first(config: DataConfig, split: Split, on_progress: OnProgress | None) -> Dataset:
    """The intensity scale is that of the pools. No split depends on it, so one can be made before it."""
    dataset = loading.load(config, on_progress)
    derived, survey = derived_from(dataset), dataset.survey
    if not (survey and derived.intensity) or config.intensity or config.intensity_from == "all":
        return dataset
    pools = np.concatenate([site.pool.rows for site in split(dataset).values()])
    intensity = survey.scale(ReadRequest(config).scale, pools).levels
    if intensity == derived.intensity or not len(pools):
        return dataset
    return loading.load(config, on_progress, derived.model_copy(update={"intensity": intensity}))


class _Rereader:
    def __init__(self, config: DataConfig, known: Sequence[Roster], on_progress: OnProgress | None) -> None:
        self._config, self._known, self._on_progress = config, known, on_progress
        self._columns = known[0].columns

    def as_recorded(self, derived: Derived) -> Dataset:
        """Settings are pinned only if they have to be, because the reader then has less to warn of."""
        try:
            dataset = self._read(derived, pinned=False)
        except InputError:
            if not self._columns:
                raise
        else:
            if dataset.task == derived.task and not (self._columns and self._lacks(dataset)):
                return dataset
        return self._read(derived, pinned=True)

    def as_format_2(self, agreed: Schema | None) -> Dataset:
        """It kept no record of the reading, so the right one is that which finds the known samples."""
        best: Dataset | None = None
        for dataset in self._guesses(agreed):
            if best is None or self._lacks(dataset) < self._lacks(best):
                best = dataset
            if not self._lacks(best):
                break
        return best or loading.load(self._config, self._on_progress)

    def _guesses(self, agreed: Schema | None) -> Iterator[Dataset]:
        if agreed is None:
            return
        text = [column.name for column in agreed.columns if column.categories is not None]
        text += sorted(set(self._columns) - {column.name for column in agreed.columns})
        shape = () if self._columns else (agreed.encoded or agreed).shape
        derived = Derived(task=agreed.task, shape=shape, intensity=agreed.intensity, categorical=tuple(text))
        for dataset in self._attempt(derived, pinned=False):
            yield dataset
            if dataset.task != agreed.task:
                yield from self._attempt(derived, pinned=True)
            if dataset.survey and shape:  # A real centre's images may differ from the federation's.
                yield from self._attempt(self._of_known_images(dataset), pinned=False)
        for decimal in ("auto", ".", ",") if self._columns else ():
            yield from self._attempt(derived.model_copy(update={"decimal": decimal}), pinned=True)
        yield from self._attempt(None, pinned=False)

    def _of_known_images(self, dataset: Dataset) -> Derived | None:
        assert dataset.survey
        ids = np.concatenate([roster.ids for roster in self._known])
        if not len(rows := dataset.rows[pd.Index(dataset.column("id")).isin(ids)]):
            return None
        shapes, config = dataset.survey.shapes(rows), self._config
        shape = native.kind_for(dataset.geometry).stored_shape(shapes, config) if shapes[0] else dataset.shape
        intensity = dataset.survey.scale(ReadRequest(config).scale, rows).levels
        return Derived(task=dataset.task, shape=shape, intensity=intensity)

    def _attempt(self, derived: Derived | None, pinned: bool) -> Iterator[Dataset]:
        try:
            yield self._read(derived, pinned) if derived else loading.load(self._config, self._on_progress)
        except InputError:
            return

    def _read(self, derived: Derived, pinned: bool) -> Dataset:
        config = self._config
        if pinned:
            config = config.model_copy(update=self._settings(derived))
        dataset = loading.load(config, self._on_progress, derived)
        if isinstance(dataset.inputs, Signals) and derived.shape and dataset.shape != derived.shape:
            return replace(dataset, digests=_digests_at(dataset.inputs.values, derived.shape[-1]))
        return dataset

    def _settings(self, derived: Derived) -> dict[str, object]:
        if not self._columns:
            return {"task": derived.task}
        decimal = derived.decimal if self._config.decimal == "auto" else self._config.decimal
        categorical = [*self._config.categorical, *derived.categorical]
        return {
            "task": derived.task,
            "features": self._columns,
            "categorical": categorical,
            "decimal": decimal,
        }

    def _lacks(self, dataset: Dataset) -> int:
        """How many known samples this reading of the data does not give."""
        contents = rosters.contents(dataset, self._columns, dataset.rows)
        return sum(int((~np.isin(roster.contents, contents)).sum()) for roster in self._known)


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
