"""A run of format 2 kept no record of how its data was read. This module recovers that from the data.

What can be upgraded without the data is in `feal.storage.migrate`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from feal.data import loading
from feal.data.dataset import Dataset, Derived, ReadRequest
from feal.data.media import native
from feal.data.splitting.roster import UNLABELLED, Roster, label_digests, labels
from feal.data.studies.rereading import Rereader
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema, name_key


def reread(reader: Rereader, agreed: Schema | None) -> Dataset:
    """Try the readings that the run may have had, and take the first that finds most of its samples."""
    best: Dataset | None = None
    for dataset in _readings(reader, agreed) if agreed else ():
        if best is None or reader.lacks(dataset) < reader.lacks(best):
            best = dataset
        if not reader.lacks(best):
            break
    return best or loading.load(reader.config, reader.on_progress)


def _readings(reader: Rereader, agreed: Schema) -> Iterator[Dataset]:
    def attempt(derived: Derived | None, pinned: bool = False) -> Iterator[Dataset]:
        with suppress(InputError):
            yield reader.read(derived, pinned) if derived else loading.load(reader.config, reader.on_progress)

    text = [column.name for column in agreed.columns if column.categories is not None]
    text += sorted(set(reader.columns) - {column.name for column in agreed.columns})
    shape = () if reader.columns else agreed.sample_geometry.shape
    derived = Derived(task=agreed.task, shape=shape, intensity=agreed.intensity, categorical=tuple(text))
    for dataset in attempt(derived):
        yield dataset
        if dataset.task != agreed.task:
            yield from attempt(derived, pinned=True)
        if dataset.survey and shape:  # A real centre's images may differ from the federation's.
            yield from attempt(_from_known_images(reader, dataset))
    for decimal in ("auto", ".", ",") if reader.columns else ():
        yield from attempt(derived.model_copy(update={"decimal": decimal}), pinned=True)
    yield from attempt(None)


def _from_known_images(reader: Rereader, dataset: Dataset) -> Derived | None:
    assert dataset.survey
    ids = np.concatenate([roster.ids for roster in reader.known])
    if not len(rows := dataset.rows[pd.Index(dataset.column("id")).isin(ids)]):
        return None
    shapes, config = dataset.survey.shapes(rows), reader.config
    shape = native.kind_for(dataset.geometry).stored_shape(shapes, config) if shapes[0] else dataset.shape
    intensity = dataset.survey.scale(ReadRequest(config).scale, rows).levels
    return Derived(task=dataset.task, shape=shape, intensity=intensity)


def same_labels(
    roster: Roster, dataset: Dataset, places: Array, classes: Sequence[str], has_other_samples: bool
) -> Array:
    """Tell which of a roster's samples have the label that they had.

    Its digest of a label depends on the spelling, which may have been that in `classes`. Its digest of a mask
    depends on all other masks, and so tells nothing once samples have come or gone.
    """
    masks = dataset.masks.digests if dataset.masks else None
    if dataset.masks and has_other_samples:
        return np.asarray(labels(dataset, places) != UNLABELLED)
    spelt = {name_key(name): name for name in classes}
    now = label_digests(dataset, places, str, masks)
    then = label_digests(dataset, places, lambda label: spelt.get(name_key(label), label), masks)
    return np.asarray((roster.labels == now) | (roster.labels == then))
