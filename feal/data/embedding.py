"""This module turns images into a frozen backbone's features, which are cached for each view."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from feal.data import cache, row_cache
from feal.data.inputs import Features, Pictures
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Encoded, Schema

if TYPE_CHECKING:
    from torch import Tensor

    from feal.data.dataset import Dataset, OnProgress

BATCH = 32
AVERAGED_AT_ONCE = 2048
VIEWS: dict[str, Callable[["Tensor"], "Tensor"]] = {
    "upright": lambda x: x,
    "mirrored": lambda x: x.flip(3),
    "upside down": lambda x: x.flip(2),
    "half turn": lambda x: x.flip(2, 3),
    "diagonal": lambda x: x.transpose(2, 3),
    "other diagonal": lambda x: x.transpose(2, 3).flip(2, 3),
}


class FrozenBackbone(Protocol):
    """A frozen backbone turns a batch of images into features."""

    @property
    def key(self) -> str:
        """A text that changes whenever the features would."""

    @property
    def weights(self) -> str:
        """A digest of its weights, which is the same on every machine."""

    def working(self) -> AbstractContextManager[tuple[int, int]]:
        """Get ready, and give how many threads may call it, and how many batches to save at a time."""

    def __call__(self, inputs: "Tensor") -> Array: ...


def views_of(setting: str, shape: tuple[int, ...]) -> list[str]:
    """List the views that a value of `model.views` averages over.

    A pretrained network hardly tells left from right, so a square's four symmetries that differ by more
    than a mirror serve for all eight. An oblong has only four.
    """
    if setting != "all":
        return ["upright"] if setting == "none" else ["upright", "mirrored"]
    others = ["diagonal", "other diagonal"] if shape[-1] == shape[-2] else ["mirrored", "upside down"]
    return ["upright", "half turn", *others]


class FeatureTables:
    """The cached features of a data set: a table for each view, and one for each mean over views.

    The rows `erased` stay zero, so that the cache holds nothing of them.
    """

    def __init__(
        self,
        dataset: "Dataset",
        encoder: FrozenBackbone,
        settings: Sequence[str],
        on_progress: "OnProgress | None",
        erased: Sequence[int],
    ) -> None:
        assert isinstance(dataset.inputs, Pictures)
        self._pictures, self._encoder, self._erased = dataset.inputs, encoder, np.array(erased, np.intp)
        self._size = 1 if dataset.geometry.is_large else BATCH
        self._on_progress = on_progress or (lambda done, total: None)
        self._groups = [views_of(setting, dataset.shape) for setting in settings]
        subject = ["features", encoder.key, dataset.shape, cache.digest(dataset.digests, *erased)]
        count = len(dataset.inputs.values)
        self.upright = row_cache.table([*subject, "upright"], count, self._width)
        names = {name for group in self._groups for name in (*group, "+".join(group))} - {"upright"}
        width = self.upright.values.shape[1]
        others = {name: row_cache.table([*subject, name], count, lambda: width) for name in names}
        self._tables = {"upright": self.upright} | others
        self.means = [self._tables["+".join(group)] for group in self._groups]
        """The table of each of the `settings`."""

    def fill(self, rows: Array, settings: Sequence[int]) -> None:
        """Compute what these rows lack under these settings, which are given by their places."""
        if not any(len(self.means[place].missing(rows)) for place in settings):
            return
        rows = np.setdiff1d(rows, self._erased)
        views = dict.fromkeys(view for place in settings for view in self._groups[place])
        left = {view: count for view in views if (count := len(self._tables[view].missing(rows)))}
        total = sum(left.values())

        def report(view: str, count: int) -> None:
            left[view] = count
            self._on_progress(total - sum(left.values()), total)

        if left:
            self._on_progress(0, total)
            with self._encoder.working() as (threads, batches):
                for view in left:
                    encode, show = partial(self._encode, view), partial(report, view)
                    self._tables[view].fill(rows, encode, self._size * batches, threads, show)
            if any(left.values()):  # The last rows were finished by others.
                self._on_progress(total, total)
        for place in settings:
            self.means[place].fill(rows, partial(self._mean, self._groups[place]), AVERAGED_AT_ONCE)

    def _width(self) -> int:
        with self._encoder.working():
            return int(self._encode("upright", np.zeros(1, np.intp)).shape[1])

    def _encode(self, view: str, rows: Array) -> Array:
        import torch

        found = []
        for batch in np.split(rows, range(self._size, len(rows), self._size)):
            # Every batch is filled up, as kernels round differently at different batch sizes.
            pixels = self._pictures.scaled(np.resize(batch, self._size), self._pictures.shape)
            features = self._encoder(VIEWS[view](torch.from_numpy(pixels)).contiguous())
            if not np.isfinite(features).all():
                raise InputError("The frozen backbone gave features that are not finite numbers.")
            found.append(features.reshape(self._size, -1)[: len(batch)])
        return np.concatenate(found)

    def _mean(self, views: list[str], rows: Array) -> Array:
        return np.asarray(np.mean([self._tables[view].values[rows] for view in views], axis=0))


@dataclass(frozen=True)
class Embedded(Features):
    """These rows are the features that a frozen backbone gave for images."""

    upright: Array = field(kw_only=True)
    """The features of the images as they are, whichever views `values` averages."""


@dataclass(frozen=True)
class Candidates(Embedded):
    """A row holds the features under several settings side by side, each computed when it is first read.

    `values` has the first setting's. All are standardised as those are, since no others are known of the pool
    when a run opens.
    """

    tables: FeatureTables = field(kw_only=True)
    filled: Sequence[int] = field(kw_only=True)
    """The settings that a batch holds. The others' places are zero."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.names),)

    def only(self, setting: int, rows: Array) -> "Candidates":
        self.tables.fill(rows, [setting])
        return replace(self, filled=[setting])

    def batch(self, rows: Array, schema: Schema) -> Array:
        self.tables.fill(rows, self.filled)
        plan = next((plan for plan in self._plans if plan.schema is schema), None) or self._plan(schema)
        inputs, width = np.zeros((len(rows), *self.shape), np.float32), self.values.shape[1]
        for setting in self.filled:
            place = slice(setting * width, (setting + 1) * width)
            centred = self.tables.means[setting].values.take(rows, axis=0) - plan.mean[place]
            np.divide(centred, plan.std[place], out=inputs[:, place])
        return inputs

    def summary(self, rows: Array, groups: Array) -> dict[str, Any]:
        first = Features.unnamed(self.values).summary(rows, groups)["columns"]
        repeated = zip(first * len(self.tables.means), self.names, strict=True)
        columns = [column.model_copy(update={"name": name}) for column, name in repeated]
        return {"columns": columns, "encoded": self.encoded}


def embedded(
    dataset: "Dataset",
    encoder: FrozenBackbone,
    settings: Sequence[str] = ("none",),
    on_progress: "OnProgress | None" = None,
    erased: Sequence[int] = (),
) -> "Dataset":
    """Turn samples into rows of features: side by side, a mean over the views of each of `settings`.

    Only the first setting's are computed now. `on_progress` is told of the others' when their time comes.
    """
    pictures = dataset.inputs
    if not isinstance(pictures, Pictures) or dataset.masks:
        raise InputError(
            "A frozen backbone classifies images, volumes or audio only. Set model.frozen = false."
        )
    tables = FeatureTables(dataset, encoder, settings, on_progress, erased)
    tables.fill(np.arange(len(pictures.values)), [0])
    values, upright = tables.means[0].values, tables.upright.values
    source = Encoded(modality=pictures.modality, shape=pictures.shape, weights=encoder.weights)
    inputs = Embedded.unnamed(values, encoded=source, upright=upright)
    if len(settings) > 1:
        names, every = [str(i) for i in range(len(settings) * values.shape[1])], range(len(settings))
        inputs = Candidates(values, names, encoded=source, upright=upright, tables=tables, filled=every)
    return replace(dataset, inputs=inputs, shown=pictures)
