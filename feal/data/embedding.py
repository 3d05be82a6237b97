"""This module turns images into a frozen backbone's features, which are cached for each view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from feal.data import cache
from feal.data.dataset import Dataset, OnProgress
from feal.data.inputs import Features, Pictures
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Encoded

if TYPE_CHECKING:
    from torch import Tensor

BATCH = 32
VIEWS: dict[str, Callable[["Tensor"], "Tensor"]] = {
    "upright": lambda x: x,
    "mirrored": lambda x: x.flip(3),
    "upside down": lambda x: x.flip(2),
    "half turn": lambda x: x.flip(2, 3),
    "diagonal": lambda x: x.transpose(2, 3),
    "other diagonal": lambda x: x.transpose(2, 3).flip(2, 3),
}


@dataclass(frozen=True)
class Embedded(Features):
    """These rows are the features that a frozen backbone gave for images."""

    upright: Array = field(kw_only=True)
    """The features of the images as they are, whichever views `values` averages."""


class FrozenBackbone(Protocol):
    """A frozen backbone turns a batch of images into features."""

    @property
    def key(self) -> str:
        """A text that changes whenever the features would."""

    @property
    def weights(self) -> str:
        """A digest of its weights, which is the same on every machine."""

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


def embedded(
    dataset: Dataset,
    encoder: FrozenBackbone,
    settings: Sequence[str] = ("none",),
    on_progress: OnProgress | None = None,
    erased: Sequence[int] = (),
) -> Dataset:
    """Turn samples into rows of features: side by side, a mean over the views of each of `settings`.

    The rows `erased` are zero, so that the cache holds nothing of them.
    """
    pictures = dataset.inputs
    if not isinstance(pictures, Pictures) or dataset.masks:
        raise InputError(
            "A frozen backbone classifies images, volumes or audio only. Set model.frozen = false."
        )
    groups = [views_of(setting, pictures.shape) for setting in settings]
    needed = list(dict.fromkeys(view for group in groups for view in group))
    subject = ["embedded", encoder.key, pictures.shape, cache.digest(dataset.digests, *erased)]
    count = len(pictures.values)

    def encode(view: str, writer: cache.Writer) -> dict[str, Any]:
        import torch

        size = 1 if dataset.geometry.is_large else BATCH
        for start in range(0, count, size):
            # The last batch is filled up, as kernels round differently at different batch sizes.
            pixels = pictures.scaled(np.arange(start, start + size).clip(max=count - 1), pictures.shape)
            features = encoder(VIEWS[view](torch.from_numpy(pixels)).contiguous())
            if not np.isfinite(features).all():
                raise InputError("The frozen backbone gave features that are not finite numbers.")
            features = features.reshape(size, -1)[: count - start].astype(np.float32)
            features[np.isin(start + np.arange(len(features)), erased)] = 0
            writer.append("features", features)
            if on_progress:
                on_progress(needed.index(view) * count + min(start + size, count), len(needed) * count)
        return {}

    def of(view: str) -> Array:
        return cache.entry([*subject, view], "features", partial(encode, view)).arrays["features"]

    def average(writer: cache.Writer) -> dict[str, Any]:
        each = {view: of(view) for view in needed}
        for rows in (slice(start, start + BATCH) for start in range(0, count, BATCH)):
            means = [np.mean([each[view][rows] for view in group], axis=0) for group in groups]
            writer.append("features", np.hstack(means))
        return {}

    if groups == [["upright"]]:
        features = of("upright")
    else:
        features = cache.entry([*subject, groups], "features", average).arrays["features"]
    source = Encoded(modality=pictures.modality, shape=pictures.shape, weights=encoder.weights)
    inputs = Embedded.unnamed(features, encoded=source, upright=of("upright"))
    return replace(dataset, inputs=inputs, shown=pictures)
