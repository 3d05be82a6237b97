"""This module places slices by their positions, whether each is a file or all are frames of one."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feal.data import cache, files
from feal.data.limits import MAX_VOXELS
from feal.data.media.dicom import headers, pixels, slices
from feal.data.media.dicom.slices import Frame
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Levels

UNEVEN = 0.2
"""How far a step between slices may be from the usual one, as a share of it."""
GAP = 1.5
"""A slice is missing where a step is so many times as long as those beside it."""
_SAME_PLACE = 1e-3


@dataclass(frozen=True)
class Series:
    """A series holds voxels as (columns, rows, slices), and decodes them when they are asked for."""

    frames: list[Frame]
    """In the order of their positions."""
    shape: tuple[int, int, int]
    affine: Array
    """To NIfTI's space, whose axes point right, forwards and up. A tilted gantry shears it."""
    sources: Array
    """Where each slice lies among the frames. Uneven frames are resampled, and 2.5 is midway between two."""
    window: Levels | None
    inverted: bool
    left_out: list[Path]
    """The DICOM files in its folder that are not its slices."""
    dtype = np.dtype(np.float32)
    ndim = 3

    @classmethod
    def of(cls, source: str) -> "Series":
        """Read the headers of a series' folder, or of one file of many frames."""
        found = _contents(source)
        frames = slices.chosen(source, [frame for inside in found.values() for frame in inside])
        first = frames[0]
        across, down = first.directions
        normal = np.cross(across, down)
        frames = sorted(frames, key=lambda frame: float(frame.position @ normal))
        step, sources = _spread(source, frames, normal)
        columns = [across * first.spacing[1], down * first.spacing[0], step, frames[0].position]
        affine = np.diag([-1, -1, 1, 1]) @ np.vstack([np.column_stack(columns), [0, 0, 0, 1]])
        with headers.opened(first.path) as header:
            window = pixels.CT_WINDOW if header.get("Modality") == "CT" else None
            inverted = headers.is_inverted(header)
        left_out = sorted(found.keys() - {frame.path for frame in frames})
        return cls(frames, (*first.size, len(sources)), affine, sources, window, inverted, left_out)

    @property
    def is_resampled(self) -> bool:
        return not np.array_equal(self.sources, np.arange(len(self.frames)))

    @property
    def nearest(self) -> Array:
        """The frame that lies nearest to each slice."""
        return np.asarray(np.rint(self.sources), np.intp)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._even(self._planes(pixels.rescaled)).T, dtype)

    def measured(self) -> Array:
        """Return the voxels with higher values brighter, and with padding as air."""
        return self._even(self._planes(pixels.measured)).T

    def labels(self) -> Array:
        """Return the voxels of a mask, which must not be blended."""
        return np.asarray(self._planes(pixels.rescaled)[self.nearest].T)

    def _planes(self, convert: Callable[[Array, Any, int], Array]) -> Array:
        planes = np.empty((len(self.frames), *self.shape[1::-1]), self.dtype)
        places = defaultdict[Path, dict[int, int]](dict)
        for place, frame in enumerate(self.frames):
            places[frame.path][frame.index] = place
        for path, inside in places.items():
            with headers.opened(path, pixels=True) as file:
                stored = pixels.decoded(file, path)
                for index, place in inside.items():
                    planes[place] = convert(stored[index], file, index)
        return planes

    def _even(self, planes: Array) -> Array:
        if not self.is_resampled:
            return planes
        even = np.empty(self.shape[::-1], self.dtype)
        for place, source in enumerate(self.sources.tolist()):
            below, above = planes[int(source)], planes[min(int(source) + 1, len(planes) - 1)]
            even[place] = below + source % 1 * (above - below)
        return even


def is_volume(path: str | Path) -> bool:
    """Tell whether a DICOM file has many frames that each lie in a place of their own, unlike a film's."""
    if not files.is_dicom(path):
        return False
    (frames,) = _contents(str(path)).values()
    main, *others = slices.stacks([frame for frame in frames if not frame.is_aside] or frames) or [[]]
    if len(main) < 2 or any(len(other) > 1 for other in others):
        return False
    heights = np.array([frame.position for frame in main]) @ np.cross(*main[0].directions)
    return bool(np.diff(np.sort(heights)).min() >= _SAME_PLACE)


def _contents(source: str) -> dict[Path, list[Frame]]:
    paths = headers.members(source) if Path(source).is_dir() else [Path(source)]
    return _read(tuple((path, cache.marks(path.stat()) if path.exists() else ()) for path in paths))


@functools.lru_cache(maxsize=8)
def _read(marked: tuple[tuple[Path, tuple[int, ...]], ...]) -> dict[Path, list[Frame]]:
    """A scan is asked for its shape, spacing, voxels and mask in turn, and has hundreds of headers."""
    return {path: slices.frames_in(path) for path, _ in marked}


def _spread(source: str, frames: list[Frame], normal: Array) -> tuple[Array, Array]:
    """Return the step between evenly spread slices, and where each lies among these ordered frames."""
    positions, places = np.array([frame.position for frame in frames]), np.arange(len(frames), dtype=float)
    if not len(steps := np.diff(positions, axis=0)):
        return normal, places
    usual = np.median(steps, axis=0)
    if (np.linalg.norm(steps - usual, axis=1) < UNEVEN * abs(usual @ normal)).all():
        return steps.mean(axis=0), places
    lengths, whole = steps @ normal, positions[-1] - positions[0]

    def refuse(are_odd: Array, fault: str) -> None:
        for place in np.flatnonzero(are_odd)[:1]:
            one, other = frames[place].name, frames[place + 1].name
            raise InputError(f"In the series {source}, {one} and {other} {fault}. {slices.AS_IMAGES}")

    refuse(lengths < _SAME_PLACE, "lie in one place")
    beside = np.maximum(np.append(lengths[1:], 0), np.append(0, lengths[:-1]))
    is_gap = lengths > GAP * beside
    for place in np.flatnonzero(is_gap):
        is_gap[place] = lengths[place] > (1 + UNEVEN) * max(map(_thickness, frames[place : place + 2]))
    refuse(is_gap, "have a gap between them. Restore the slices that are missing")
    sideways = steps - np.outer(lengths, whole / (whole @ normal))
    refuse(np.linalg.norm(sideways, axis=1) >= UNEVEN * np.median(lengths), "are shifted against each other")
    # Where two runs of slices meet, there may be one step that is shorter than either's.
    repeated = lengths[1:][np.isclose(lengths[1:], lengths[:-1], rtol=UNEVEN / 4)]
    count = round(lengths.sum() / (repeated.min() if len(repeated) else np.median(lengths)))
    if count * np.prod(frames[0].size) > MAX_VOXELS:
        raise InputError(f"At its finest step, {source} has over {MAX_VOXELS:,} voxels. Crop or shrink it.")
    heights = np.append(0, lengths.cumsum())
    return whole / count, np.interp(np.linspace(0, heights[-1], count + 1), heights, places).round(4)


def _thickness(frame: Frame) -> float:
    with headers.opened(frame.path) as header:
        return float(
            headers.of_frame(header, frame.index, "PixelMeasuresSequence").get("SliceThickness") or 0
        )
