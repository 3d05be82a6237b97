"""This module reads a scan's true values whatever its format, and turns them into shades by one rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feal.config.data import DataConfig
from feal.data import cache, files
from feal.data.media import dicom, file_warnings, images, volumes
from feal.data.media.intensity import CaseFacts
from feal.data.media.placement import NO_SPACING
from feal.maths.arrays import Array
from feal.schema import Levels
from feal.schema.planning import HOUNSFIELD_EDGES

DEVIATIONS = 4
"""A scan that is standardised by itself is black and white so many deviations from its mean."""
_AIR, _FAT, _SHARE_BELOW_FAT, _SIDE_SURVEYED = -500, -50, 0.01, 96


@dataclass(frozen=True)
class Scan:
    """A scan holds its values as the scanner gave them, on its own grid and upright."""

    channels: Sequence[Array]
    """Each is (slices, H, W)."""
    is_picture: bool = False
    """Whether they are an 8-bit picture's, and so have been through a window already."""

    def digest(self) -> Array:
        whole = cache.digest(*(cache.row_digests(channel) for channel in self.channels))
        return np.array([int(whole[:16], 16)], np.uint64)

    def shades(self, channel: int, window: Levels | None) -> Array:
        """Give a channel as float32 from 0 to 1: by this window, or else by its own mean and deviation."""
        values = np.array(self.channels[channel], np.float32, order="C")
        black, white = (0, 255) if window and self.is_picture else window or _standard_window(values)
        values -= black
        values /= white - black
        return values.clip(0, 1, out=values)

    def remarks(self, windows: Sequence[Levels | None], are_found: bool) -> list[str]:
        """Warn of a scan that is not in Hounsfield units, where the pools' scans showed that they were."""
        of_ct = (c for c, window in zip(self.channels, windows, strict=True) if window and window[0] < _FAT)
        is_odd = are_found and not self.is_picture and not all(map(looks_like_ct, of_ct))
        return [file_warnings.NOT_CT] * is_odd


def is_volume(path: str) -> bool:
    """Tell whether a file or folder holds slices that have their places in space."""
    return files.is_volume(path) or (files.is_dicom(path) and dicom.is_volume(path))


def is_scan(path: str) -> bool:
    return is_volume(path) or (files.is_dicom(path) and dicom.is_ct(path))


def says_ct(path: str) -> bool:
    """Tell whether the header of a DICOM file or series says that it is CT."""
    if files.is_series(path):
        return dicom.Series.of(path).window is not None
    return files.is_dicom(path) and dicom.is_ct(path)


def spacing(path: str) -> tuple[float, ...]:
    """Give the millimetres between a file's upright slices, rows and columns, or NaN where it has none."""
    if is_volume(path):
        return tuple((volumes.millimetres(path) / volumes.native_shape(path)[1:]).tolist())
    return (np.nan, *dicom.pixel_spacing(path)) if files.is_dicom(path) else NO_SPACING


def read(paths: Sequence[str], colour: bool = False) -> Scan:
    """Read a case's files as the channels of one scan. A picture is made grey, unless `colour` is wanted."""
    channels, is_picture = list[Array](), False
    for path in paths:
        if is_volume(path):
            channels += volumes.read_values(path)
        elif files.is_dicom(path) and dicom.shape(path)[0] == 1:
            channels.append(dicom.values(path)[0])
        elif (numbers := (picture := images.read(path)).numbers) is not None:
            channels.append(finite(numbers))
        else:
            shape, is_picture = (3 if colour else 1, *picture.size), True
            channels += list(np.stack([images.fit(page, shape) for page in picture.pages], axis=1))
    return Scan(channels, is_picture)


def surveyed(
    facts: CaseFacts, channels: Sequence[Array], config: DataConfig, said_ct: bool = False
) -> CaseFacts:
    """Add the histograms of a case's channels. Numbers in no scan's format are a scan if they are CT's."""
    rule = config.intensity_rule
    is_ct = (rule == "ct" or (rule == "auto" and (said_ct or looks_like_ct(values))) for values in channels)
    units = [body_histogram(values) if ct else [] for values, ct in zip(channels, is_ct, strict=True)]
    return facts._replace(units=units, is_scan=facts.is_scan or rule == "mri" or any(units))


def finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0) if values.dtype.kind == "f" else values


def looks_like_ct(values: Array) -> bool:
    """Only Hounsfield units fall well below 0, in fat and in air. NIfTI does not say its modality."""
    return bool((_surveyed(values) < _FAT).mean() >= _SHARE_BELOW_FAT)


def body_histogram(values: Array) -> list[int]:
    """Count the Hounsfield units within the body. That includes the lungs, which its outline encloses."""
    from scipy import ndimage

    sparse = _surveyed(values)
    body = np.stack([ndimage.binary_fill_holes(plane > _AIR) for plane in sparse])
    bounded = sparse[body].astype(np.float32).clip(HOUNSFIELD_EDGES[0], HOUNSFIELD_EDGES[-1])
    return list(map(int, np.histogram(bounded, HOUNSFIELD_EDGES)[0]))


def _surveyed(values: Array) -> Array:
    return values[tuple(slice(None, None, max(side // _SIDE_SURVEYED, 1)) for side in values.shape)]


def _standard_window(values: Array) -> Levels:
    mean = sum(plane.sum(dtype=np.float64) for plane in values) / values.size
    variance = sum(np.square(plane - mean, dtype=np.float64).sum() for plane in values) / values.size
    reach = DEVIATIONS * (float(np.sqrt(variance)) or 1)
    return float(mean - reach), float(mean + reach)
