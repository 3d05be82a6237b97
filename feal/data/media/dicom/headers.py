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


def aspect(path: str | Path) -> float:
    """Return a pixel's height over its width. Radiographs and ultrasound have their own words for it."""
    with opened(path) as header:
        said = [of_frame(header, 0, "PixelMeasuresSequence").get("PixelSpacing")]
        said += map(header.get, ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio"))
        pairs = (np.array(pair, float) for pair in said if np.size(pair) == 2)
        return next((float(pair[0] / pair[1]) for pair in pairs if (pair > 0).all()), 1.0)


def directions(path: str | Path, frame: int | None) -> tuple[str, str] | None:
    """Name the patient's sides at the right and the bottom of a stored frame, or of all, if it tells them."""
    with opened(path) as header:
        found = {_directions(header, k) for k in (range(frame_count(header)) if frame is None else [frame])}
        is_animal = header.get("AnatomicalOrientationType") == "QUADRUPED"
        return found.pop() if len(found) == 1 and not is_animal else None


def _directions(header: Any, frame: int) -> tuple[str, str] | None:
    cosines = of_frame(header, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    if np.size(cosines) == 6 and (axes := np.array(cosines, float).reshape(2, 3)).any(axis=1).all():
        said = [("RAI", "LPS")[int(axis[k] > 0)][k] for axis in axes for k in [np.abs(axis).argmax()]]
    else:
        # A radiograph has letters in place of cosines, the main direction first.
        letters = np.ravel(header.get("PatientOrientation") or ())
        said = [str(text)[:1].replace("H", "S").replace("F", "I") for text in letters]
    crossed = {axis for axis in ("LR", "AP", "SI") for letter in said if letter in set(axis)}
    return (said[0], said[1]) if len(said) == len(crossed) == 2 else None


def presentation(path: str | Path, frame: int) -> tuple[tuple[float, float] | None, bool]:
    """Return the first window that the file proposes, and whether its low values are the bright ones."""
    with opened(path) as header:
        view = of_frame(header, frame, "FrameVOILUTSequence")
        centre, width = (float(np.ravel(view.get(name) or 0)[0]) for name in ("WindowCenter", "WindowWidth"))
        return (centre - width / 2, centre + width / 2) if width > 0 else None, is_inverted(header)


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
