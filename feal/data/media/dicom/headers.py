"""This module opens a DICOM file, and answers what its header alone can tell."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from feal.data import files
from feal.errors import InputError

_SECTIONAL = ("CT", "MR", "PT")

warnings.filterwarnings("ignore", module=r"pydicom\.")  # They quote values.


@contextmanager
def opened(path: str | Path, pixels: bool = False) -> Iterator[Any]:
    """Whatever goes wrong while the file is open is reported as its fault."""
    try:
        import pydicom
    except ImportError:
        raise InputError(f"{path} is DICOM, which needs: pip install 'feal[dicom]'.") from None
    try:
        file = pydicom.dcmread(path, stop_before_pixels=not pixels, force=files.begins_as_dicom(path))
        if not file.file_meta.get("TransferSyntaxUID"):
            is_implicit, is_little = file.original_encoding
            explicit = pydicom.uid.ExplicitVRLittleEndian if is_little else pydicom.uid.ExplicitVRBigEndian
            file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if is_implicit else explicit
        yield file
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read the DICOM file {path} ({type(error).__name__}). Replace or remove it."
        ) from None


def members(folder: str | Path) -> list[Path]:
    found = [path for path in files.children(Path(folder)) if path.is_file() and files.is_dicom(path)]
    if not found:
        raise InputError(
            f"{folder} is a folder with no DICOM file in it. Name a file, or a series' own folder."
        )
    return found


def of_frame(header: Any, frame: int, group: str) -> Any:
    """Find a frame's attributes. An enhanced file keeps them in functional groups, its own or shared."""
    own = header.get("PerFrameFunctionalGroupsSequence") or ()
    holders = [*([own[frame]] if frame < len(own) else ()), *header.get("SharedFunctionalGroupsSequence", ())]
    return next((item for holder in holders for item in holder.get(group) or ()), header)


def frame_count(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def storage_class(header: Any) -> str:
    """Name the kind of object, as in `CT Image Storage`."""
    found = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    return str(found.name) if found else ""


def is_image(header: Any) -> bool:
    """Reports, outlines and DICOMDIR lie among the images. An image without a size is damaged."""
    if "Rows" not in header and "Image" in (storage_class(header) or "Image"):
        raise EOFError
    return "Rows" in header


def is_grey(header: Any) -> bool:
    return str(header.PhotometricInterpretation).startswith("MONOCHROME")


def is_inverted(header: Any) -> bool:
    return bool(header.PhotometricInterpretation == "MONOCHROME1")


def has_hounsfield_units(header: Any) -> bool:
    """CT that was saved with 8 bits and no scale has been through a window, and is only a picture."""
    if header.get("Modality") != "CT" or not is_grey(header):
        return False
    scale = of_frame(header, 0, "PixelValueTransformationSequence")
    is_scaled = (scale.get("RescaleSlope") or 1, scale.get("RescaleIntercept") or 0) != (1, 0)
    return is_scaled or int(header.BitsStored) > 8


def is_ct(path: str | Path) -> bool:
    """Tell whether a file holds Hounsfield units."""
    with opened(path) as header:
        return has_hounsfield_units(header)


def shape(path: str | Path) -> tuple[int, int, int]:
    with opened(path) as header:
        return 1 if is_grey(header) else 3, int(header.Rows), int(header.Columns)


def pixel_spacing(path: str | Path) -> tuple[float, float]:
    """Return the millimetres between rows and between columns, or NaN where the file has none."""
    with opened(path) as header:
        steps = of_frame(header, 0, "PixelMeasuresSequence").get("PixelSpacing") or (0, 0)
        rows, columns = (float(step) if float(step) > 0 else np.nan for step in steps)
        return rows, columns


def orientation(path: str | Path) -> int:
    """Return the EXIF orientation that turns a lone slice of CT, MRI or PET as a series is turned."""
    with opened(path) as header:
        cosines = of_frame(header, 0, "PlaneOrientationSequence").get("ImageOrientationPatient")
        if not cosines or header.get("Modality") not in _SECTIONAL or not is_grey(header):
            return 1
        # Upright, rows and columns run to the patient's left, back or feet, and the earlier of these across.
        directions = np.array(cosines, float).reshape(2, 3) * (1, 1, -1)
        normal = np.abs(np.cross(directions[0], directions[1])).argmax()
        (a, b), (c, d) = np.delete(directions, normal, axis=1).tolist()
        if abs(a * d) >= abs(b * c):
            return ((1, 4), (2, 3))[a < 0][d < 0]
        return ((5, 6), (8, 7))[b < 0][c < 0]
