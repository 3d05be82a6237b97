"""This module reads what a person needs to judge a scan: its true values, its proportions and its sides."""

from dataclasses import dataclass

import numpy as np

from feal.data import files
from feal.data.media import dicom, images, scans, volumes
from feal.data.media.native import NativeImage
from feal.maths.arrays import Array
from feal.schema import Levels

SOFT_TISSUE = (-160.0, 240.0)
_OPPOSITE = dict(zip("LRAPSI", "RLPAIS", strict=True))


@dataclass(frozen=True)
class Pose:
    """A pose says how the pixels of a file's grid are to lie on a screen."""

    aspect: float = 1
    """A pixel's height over its width, before it is turned."""
    turn: int = 1
    """The EXIF orientation that sets it upright."""
    sides: str = ""
    """The patient's sides at the left, right, top and bottom once it is upright, as in `RLAP`."""

    @classmethod
    def of(cls, native: NativeImage, is_whole: bool) -> "Pose":
        path = native.path
        if native.is_volume:
            _, rows, columns = scans.spacing(path)
            return cls(rows / columns, 1, volumes.sides(path))
        if not files.is_dicom(path):
            return cls()
        turn, towards = dicom.orientation(path), dicom.directions(path, None if is_whole else native.index)
        if not towards:
            return cls(dicom.aspect(path), turn)
        right, bottom = towards
        compass = np.array([["", _OPPOSITE[bottom], ""], [_OPPOSITE[right], "", right], ["", bottom, ""]])
        return cls(
            dicom.aspect(path), turn, "".join(images.turned(compass, turn)[[1, 1, 0, 2], [0, 2, 1, 1]])
        )


@dataclass(frozen=True)
class Measured:
    """One channel of a file, in the scanner's units."""

    values: Array
    """(slices, H, W), on the grid that its masks have."""
    window: Levels
    """The values between which it is first shown."""
    is_ct: bool = False
    inverted: bool = False
    """Whether low values are the bright ones."""


def has_values(native: NativeImage) -> bool:
    """Tell whether a file holds measurements, and is not just a picture."""
    if native.is_volume:
        return True
    shape, is_deep = images.header(native.path)
    return is_deep or (files.is_dicom(native.path) and shape[0] == 1)


def measured(native: NativeImage) -> list[Measured]:
    """Read all of a file's channels. A picture is made grey."""
    path, is_dicom = native.path, files.is_dicom(native.path) or files.is_series(native.path)
    if not has_values(native):
        picture = images.read(path)
        planes = [images.fit(page, (1, *picture.size)) for page in picture.pages]
        return [Measured(np.concatenate(planes), (0, 255))]
    if not is_dicom:
        return list(map(_guessed, scans.read([path]).channels))
    values = volumes.read_values(path)[0] if native.is_volume else dicom.values(path)[0]
    frames = dicom.Series.of(path).frames if native.is_volume else []
    middle = (frames[len(frames) // 2].path, frames[len(frames) // 2].index) if frames else (path, 0)
    window, inverted = dicom.presentation(*middle)
    values, is_ct = -values if inverted else values, dicom.is_ct(middle[0])
    return [Measured(values, window or (SOFT_TISSUE if is_ct else _usual_window(values)), is_ct, inverted)]


def _guessed(values: Array) -> Measured:
    is_ct = scans.looks_like_ct(values)
    return Measured(values, SOFT_TISSUE if is_ct else _usual_window(values), is_ct)


def _usual_window(values: Array) -> Levels:
    sparse = values[tuple(slice(None, None, 1 + side // 128) for side in values.shape)]
    black, white = np.percentile(sparse, (0.5, 99.5)).tolist()
    if white > black:
        return black, white
    black, white = float(values.min()), float(values.max())
    return black, white if white > black else black + 1
