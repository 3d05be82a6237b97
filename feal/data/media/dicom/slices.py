"""This module tells the slices of a series from the other objects that an archive keeps beside them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feal.data.media.dicom import headers
from feal.errors import InputError
from feal.maths.arrays import Array

AS_IMAGES = "To take each file as an image of its own, list the files in a manifest."
_LOCALISERS = {"LOCALIZER", "SCOUT", "TOPOGRAM"}
_MAPS = ("Segmentation Storage", "RT Dose Storage")


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame is a file's image, or one of its many. It is a slice if it is grey and has a position."""

    path: Path
    index: int
    series: str
    size: tuple[int, int]
    """Columns and rows."""
    spacing: Array
    """Between rows, and between columns."""
    directions: Array
    """Across and down, (2, 3). This and `position` are empty unless it is a slice."""
    position: Array
    is_aside: bool
    """Whether it says that it is a localiser, a dose map, a segmentation, or a capture with no position."""

    @property
    def is_slice(self) -> bool:
        return bool(self.position.size)

    @property
    def name(self) -> str:
        return f"frame {self.index + 1} of {self.path.name}" if self.index else self.path.name

    def is_parallel_to(self, other: "Frame") -> bool:
        return bool(np.allclose(self.directions, other.directions, atol=1e-3))

    def stacks_with(self, other: "Frame") -> bool:
        same = (self.series, self.size) == (other.series, other.size) and self.is_parallel_to(other)
        return same and bool(np.allclose(self.spacing, other.spacing, atol=1e-3))


def frames_in(path: Path) -> list[Frame]:
    """List a file's frames. Several that have no positions of their own count as one, which is no slice."""
    with headers.opened(path) as header:
        if not headers.is_image(header):
            return []
        count = headers.frame_count(header)
        is_listed = count in (1, len(header.get("PerFrameFunctionalGroupsSequence") or ()))
        return [_frame(header, path, index, is_listed) for index in range(count if is_listed else 1)]


def _frame(header: Any, path: Path, index: int, may_be_slice: bool) -> Frame:
    position = headers.of_frame(header, index, "PlanePositionSequence").get("ImagePositionPatient")
    cosines = headers.of_frame(header, index, "PlaneOrientationSequence").get("ImageOrientationPatient")
    spacing = headers.of_frame(header, index, "PixelMeasuresSequence").get("PixelSpacing")
    is_slice = bool(may_be_slice and position and cosines and headers.is_grey(header))
    types = [header.get("ImageType") or ()] + [
        headers.of_frame(header, index, f"{modality}ImageFrameTypeSequence").get("FrameType") or ()
        for modality in ("CT", "MR")
    ]
    is_localiser = any(_LOCALISERS.intersection(np.ravel(said).tolist()) for said in types)
    kind = headers.storage_class(header)
    return Frame(
        path,
        index,
        str(header.get("SeriesInstanceUID") or ""),
        (int(header.Columns), int(header.Rows)),
        np.array(spacing or (1, 1), float).reshape(2),
        np.array(cosines, float).reshape(2, 3) if is_slice else np.empty(0),
        np.array(position, float).reshape(3) if is_slice else np.empty(0),
        is_localiser or kind in _MAPS or ("Secondary Capture" in kind and not is_slice),
    )


def stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Sort the slices into those that can be stacked, with the largest stack first."""
    found: list[list[Frame]] = []
    for frame in (frame for frame in frames if frame.is_slice):
        if same := next((stack for stack in found if frame.stacks_with(stack[0])), None):
            same.append(frame)
        else:
            found.append([frame])
    return sorted(found, key=len, reverse=True)


def chosen(source: str, frames: list[Frame]) -> list[Frame]:
    """Keep the slices of the one series among these frames. What may be a slice too is never dropped."""
    if not frames:
        raise InputError(f"The DICOM files in {source} hold no image.")
    frames = [frame for frame in frames if not frame.is_aside] or frames
    main, *others = stacks(frames) or [[]]
    for frame in frames:
        is_foreign = len(main) > 1 and (frame.series, frame.size) != (main[0].series, main[0].size)
        if not (frame.is_slice or is_foreign):
            raise InputError(
                f"{frame.path} is in colour or has no position, so it is no slice of a series. {AS_IMAGES}"
            )
    for other, *more in others:
        # One image in another plane shows where the slices were cut.
        if more or len(main) < 3 or other.is_parallel_to(main[0]):
            raise InputError(
                f"The series {source} is mixed: {main[0].name} and {other.name} differ in series, size or "
                f"direction. Give each series a folder of its own. {AS_IMAGES}"
            )
    return main


def gathered(root: Path, names: list[str], plainly: bool = False) -> list[str]:
    """Keep the images among these DICOM files, with a series' folder in place of its slices.

    Where there are volumes, localisers and the like are left out, unless the files are read `plainly`.
    """
    found = {name: frames for name in names if (frames := frames_in(root / name))}
    slices = {name: [frame for frame in frames if frame.is_slice] for name, frames in found.items()}
    proper = Counter(frame.series for frames in slices.values() for frame in frames if not frame.is_aside)
    has_volumes = not plainly and any(count > 1 and series for series, count in proper.items())
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for name, frames in found.items():
        if not (has_volumes and all(frame.is_aside for frame in frames)):
            is_part = len(frames) == len(slices[name]) == 1 and frames[0].series
            folders[name.rpartition("/")[0]][name] = frames[0].series if is_part else name
    return [
        name
        for folder, series in folders.items()
        for name in ([folder] if max(Counter(series.values()).values()) > 1 else series)
    ]
