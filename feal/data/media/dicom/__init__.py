"""This package reads DICOM images, and a series as one volume. No message quotes a header."""

from feal.data.media.dicom.headers import (
    aspect,
    directions,
    is_ct,
    orientation,
    pixel_spacing,
    presentation,
    shape,
)
from feal.data.media.dicom.patients import patient_digest, patients
from feal.data.media.dicom.pixels import CT_WINDOW, frames, values
from feal.data.media.dicom.series import Series, is_volume
from feal.data.media.dicom.slices import gathered

__all__ = [
    "CT_WINDOW",
    "Series",
    "aspect",
    "directions",
    "frames",
    "gathered",
    "is_ct",
    "is_volume",
    "orientation",
    "patient_digest",
    "patients",
    "pixel_spacing",
    "presentation",
    "shape",
    "values",
]
