"""Samples and the truth about them are kept apart, so that no strategy can see a label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from feal.data.embedding import Candidates
from feal.data.inputs import Inputs, Pictures, as_bytes, as_shades
from feal.data.media.masks import Mask, PackedMasks, to_classes
from feal.data.media.native import NativeImage, kind_for, slice_of
from feal.data.media.placement import NativeGrids, Placement
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Geometry, Schema
from feal.targets import target_for

if TYPE_CHECKING:
    from torch import Tensor


def _places(indices: Array) -> Array:
    indices = np.asarray(indices)
    return indices if indices.size else indices.astype(np.intp)


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """A set of samples gives their inputs, ids and groups, but never their labels."""

    inputs: Inputs
    shown: Pictures | None
    rows: Array
    names: Array
    files: Array
    groups: Array
    """Equal for the samples of one patient or scan, and for the copies of one sample."""
    scans: Array
    """Equal for the slices of one scan, which follow one another. Any other sample has a number to itself."""
    geometry: Geometry
    """The layout of the samples themselves, before any frozen backbone."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> list[str]:
        return list(self.names)

    @cached_property
    def paths(self) -> list[str | None]:
        return [path or None for path in self.files]

    @property
    def ends_scan(self) -> Array:
        """Whether each sample is the last of those that are scored together: a scan's slices, or itself."""
        return np.asarray(np.diff(self.scans, append=-1) != 0)

    def native(self, index: int) -> NativeImage:
        plan = self.shown and self.shown.grids and self.shown.grids.model.plan
        kind = kind_for(self.geometry)
        return kind(self.files[index], slice_of(self.names[index]), bool(plan and plan.windows))

    def batch(self, indices: Array, schema: Schema) -> "Tensor":
        """Return float32 inputs. Images are in [0, 1]; all else is imputed, encoded and standardised."""
        import torch

        return torch.from_numpy(self.inputs.batch(self.rows[_places(indices)], schema))

    def in_view(self, view: int) -> "Samples":
        """The samples for a model that reads one of the candidates of `model.views`, and so needs no other.

        Whatever features they lack are computed now, all together. Without candidates, nothing changes.
        """
        if not isinstance(self.inputs, Candidates):
            return self
        return replace(self, inputs=self.inputs.only(view, self.rows))

    @property
    def _grids(self) -> NativeGrids:
        assert self.shown
        assert self.shown.grids
        return self.shown.grids

    @property
    def delivers(self) -> bool:
        """Whether their masks are delivered and scored on their own grids, and not on the model's."""
        return self._grids.delivers

    def placement(self, index: int, schema: Schema) -> Placement:
        """Say where an image, slice or volume lies on the model's grid."""
        return self._grids.placement(self.rows[index], schema.sample_geometry.size)

    def spacing(self, index: int) -> Array:
        """Return the millimetres between a sample's own slices, rows and columns; NaN where not known."""
        return np.array(self._grids.spacings[self.rows[index]])

    def oversize(self, index: int) -> Array | None:
        """Return a sample's input at the model's spacing, if the model's grid cannot hold that."""
        pixels = self._grids.oversize.get(self.rows[index])
        return None if pixels is None else as_shades(pixels)

    def pixels(self, index: int) -> Array:
        """Return a picture as the model sees it, but without padding, as uint8, (C, ...)."""
        assert self.shown
        pixels, grids = self.shown.values[self.rows[index]], self.shown.grids
        return as_bytes(
            grids.placement(self.rows[index], pixels.shape[1:]).cropped(pixels) if grids else pixels
        )

    def thumbnails(self, indices: Array) -> Array | None:
        """Return uint8, (N, H, W, C), at most 96 pixels a side."""
        return self.shown.thumbnails(self.rows[_places(indices)]) if self.shown else None

    def subset(self, indices: Array) -> "Samples":
        at = _places(indices)
        parts = {name: getattr(self, name)[at] for name in ("rows", "names", "files", "groups", "scans")}
        return replace(self, **parts)


@dataclass(frozen=True, eq=False, repr=False)
class Truth:
    """The truth holds the labels or masks that the data itself has for a set of samples."""

    names: Array
    """Each sample's label, or "" for none."""
    rows: Array
    masks: Mask | None
    packed: PackedMasks | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def labels(self) -> list[str | None]:
        """Each sample's label or None. In segmentation it is "mask" where there is one."""
        return [name or None for name in self.names]

    def targets(self, indices: Array, schema: Schema) -> Array:
        """Return int64 classes, (N,); uint8 masks of them, (N, H, W); or uint8 flags, (N, labels)."""
        at = _places(indices)
        codes, names = pd.factorize(self.names[at])
        if "" in names:
            raise InputError('Some samples have no label. Label them, or set query.oracle = "human".')
        if self.masks:
            stored = Mask(self.masks.places[self.rows[at]], self.masks.values)
            return to_classes(stored.resized(schema.shape[1:]), schema)
        return np.asarray(target_for(schema).coding.targets(names)[codes])

    def drawn(self, index: int, schema: Schema) -> Array:
        """Return a sample's mask as class indices, on the grid of its own file."""
        assert self.masks
        assert self.packed
        return to_classes(Mask(self.packed.at(self.rows[index]), self.masks.values), schema)

    def subset(self, indices: Array) -> "Truth":
        at = _places(indices)
        return Truth(self.names[at], self.rows[at], self.masks, self.packed)
