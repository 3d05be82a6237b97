"""This module reads DICOM images, and a folder's series as one volume. No message quotes a header."""

import hashlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feal.data import files
from feal.data.limits import MAX_PIXELS, MAX_VOXELS
from feal.data.media import intensity
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Levels

CT_WINDOW = (-1000.0, 1000.0)
"""In Hounsfield units, from air to bone. A header's own window differs from scanner to scanner."""
UNEVEN = 0.2
"""How far a step between slices may be from the usual one, as a share of it."""
_AS_IMAGES = "To take each file as an image of its own, list the files in a manifest."

warnings.filterwarnings("ignore", module=r"pydicom\.")  # They quote values.


@contextmanager
def _opened(path: str | Path, pixels: bool = False) -> Iterator[Any]:
    try:
        import pydicom
    except ImportError:
        raise InputError(f"{path} is DICOM, which needs: pip install 'feal[dicom]'.") from None
    try:
        yield pydicom.dcmread(path, stop_before_pixels=not pixels)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read the DICOM file {path} ({type(error).__name__}). Replace or remove it."
        ) from None


def shape(path: str | Path) -> tuple[int, int, int]:
    with _opened(path) as header:
        return 1 if _is_grey(header) else 3, int(header.Rows), int(header.Columns)


def patient(path: str) -> str:
    with _opened(_members(path)[0] if Path(path).is_dir() else path) as header:
        name = str(header.get("PatientID") or "")
    return name and patient_digest(name)


def patient_digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def frames(path: str | Path, window: Levels | None) -> Array:
    """Return uint8, (frames, H, W[, 3]), as a viewer shows them. `window` replaces the file's."""
    with _opened(path, pixels=True) as file:
        from pydicom.pixels import processing

        stored = _stored(file, path)
        if file.PhotometricInterpretation == "PALETTE COLOR":
            stored = processing.apply_color_lut(stored, file)[..., :3]
            return intensity.to_bytes(stored, 0, np.iinfo(stored.dtype).max)
        if not _is_grey(file):
            return intensity.to_bytes(stored, 0, 2 ** int(file.BitsStored) - 1)
        values = _rescaled(stored, file)
        if not (window := window or _window(file)):
            if "VOILUTSequence" in file:
                values = processing.apply_voi_lut(values.astype(np.int64), file)
            window = (0, 255) if values.dtype == np.uint8 else intensity.Extent.of(values)[:2]
        shown = intensity.to_bytes(values, *window)
        return 255 - shown if _is_inverted(file) else shown


def _stored(file: Any, path: str | Path) -> Array:
    from pydicom.pixels.decoders.base import get_decoder

    count = int(file.get("NumberOfFrames") or 1)
    if file.Rows * file.Columns > MAX_PIXELS or count * file.Rows * file.Columns > MAX_VOXELS:
        raise InputError(
            f"{path} has over {MAX_PIXELS:,} pixels in a frame, or {MAX_VOXELS:,} in all. Shrink it."
        )
    syntax = file.file_meta.TransferSyntaxUID
    try:
        can_decode = get_decoder(syntax).is_available
    except NotImplementedError:
        can_decode = False
    if not can_decode:
        name = syntax.name if syntax.name != str(syntax) else "a private format"
        raise InputError(
            f"{path} is stored as {name}, for which no decoder is installed. Try: pip install 'feal[dicom]'."
        )
    return np.asarray(file.pixel_array if count > 1 else file.pixel_array[None])


def _rescaled(stored: Array, file: Any) -> Array:
    """An enhanced file of many frames keeps its slope and intercept in functional groups."""
    from pydicom.pixels.processing import apply_modality_lut

    def source(frame: int) -> Any:
        groups = [
            *file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
            *file.get("SharedFunctionalGroupsSequence", []),
        ]
        items = (item for group in groups for item in group.get("PixelValueTransformationSequence", []))
        return next(items, file)

    return np.stack([apply_modality_lut(values, source(frame)) for frame, values in enumerate(stored)])


def _shared_window(header: Any) -> Levels | None:
    return CT_WINDOW if header.get("Modality") == "CT" else None


def _window(header: Any) -> Levels | None:
    if shared := _shared_window(header):
        return shared
    if header.get("WindowCenter") is None or not header.get("WindowWidth"):
        return None
    centre, width = (float(np.ravel(header.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    return centre - width / 2, centre + width / 2 - 1


def _is_grey(header: Any) -> bool:
    return str(header.PhotometricInterpretation).startswith("MONOCHROME")


def _is_inverted(header: Any) -> bool:
    return bool(header.PhotometricInterpretation == "MONOCHROME1")


def _members(folder: str | Path) -> list[Path]:
    found = [path for path in files.children(Path(folder)) if path.is_file() and files.is_dicom(path)]
    if not found:
        raise InputError(
            f"{folder} is a folder with no DICOM file in it. Name a file, or a series' own folder."
        )
    return found


def _is_image(header: Any) -> bool:
    """Reports, outlines and DICOMDIR lie among the images. An image without a size is damaged."""
    if "Rows" not in header and "Image" in header.file_meta.MediaStorageSOPClassUID.name:
        raise EOFError
    return "Rows" in header


def _is_slice(header: Any) -> bool:
    return all(header.get(name) for name in ("Rows", "ImagePositionPatient", "ImageOrientationPatient"))


def gathered(root: Path, names: list[str]) -> list[str]:
    """Keep the images among these DICOM files, with a series' folder in place of its slices."""
    folders: dict[str, dict[str, object]] = defaultdict(dict)
    for name in names:
        with _opened(root / name) as header:
            if _is_image(header):
                series = header.get("SeriesInstanceUID") if _is_slice(header) else None
                folders[name.rpartition("/")[0]][name] = series or name
    return [
        name
        for folder, series in folders.items()
        for name in ([folder] if max(Counter(series.values()).values()) > 1 else series)
    ]


@dataclass(frozen=True)
class Series:
    """A series holds voxels as (columns, rows, slices), and decodes them when they are asked for."""

    paths: list[Path]
    shape: tuple[int, int, int]
    affine: Array
    """To NIfTI's space, whose axes point right, forwards and up."""
    window: Levels | None
    inverted: bool
    dtype = np.dtype(np.float32)
    ndim = 3

    @classmethod
    def of(cls, folder: str) -> "Series":
        slices = {}
        for path in _members(folder):
            with _opened(path) as header:
                if _is_image(header):
                    slices[path] = _Slice.of(header, path)
        first, paths = _alike(folder, slices), list(slices)
        across, down = first.directions
        positions = np.array([one.position for one in slices.values()])
        order = np.argsort(positions @ (normal := np.cross(across, down)))
        steps, paths = np.diff(positions[order], axis=0), [paths[place] for place in order]
        usual = np.median(steps, axis=0) if len(steps) else normal
        if len(odd := np.flatnonzero(np.linalg.norm(steps - usual, axis=1) >= UNEVEN * abs(usual @ normal))):
            coincide = abs(steps[odd[0]] @ normal) < 1e-3
            fault = "lie in one place" if coincide else "have a gap, or another step, between them"
            one, other = paths[odd[0] : odd[0] + 2]
            raise InputError(f"In the series {folder}, {one.name} and {other.name} {fault}. {_AS_IMAGES}")
        step = steps.mean(axis=0) if len(steps) else normal
        columns = [across * first.spacing[1], down * first.spacing[0], step, positions[order[0]]]
        affine = np.diag([-1, -1, 1, 1]) @ np.vstack([np.column_stack(columns), [0, 0, 0, 1]])
        return cls(paths, (*first.size, len(paths)), affine, first.window, first.inverted)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        voxels = np.empty(self.shape[::-1], self.dtype)
        for place, path in enumerate(self.paths):
            with _opened(path, pixels=True) as file:
                (voxels[place],) = _rescaled(_stored(file, path), file)
        return np.asarray(voxels.T, dtype)


@dataclass(frozen=True)
class _Slice:
    series: str
    size: tuple[int, int]
    spacing: Array
    directions: Array
    position: Array
    window: Levels | None
    inverted: bool

    @classmethod
    def of(cls, header: Any, path: Path) -> "_Slice":
        if not (_is_slice(header) and _is_grey(header)):
            raise InputError(
                f"{path} is in colour or has no position, so it is no slice of a series. {_AS_IMAGES}"
            )
        return cls(
            str(header.get("SeriesInstanceUID")),
            (int(header.Columns), int(header.Rows)),
            np.array(header.get("PixelSpacing") or (1, 1), float),
            np.array(header.ImageOrientationPatient, float).reshape(2, 3),
            np.array(header.ImagePositionPatient, float),
            _shared_window(header),
            _is_inverted(header),
        )


def _alike(folder: str, slices: dict[Path, _Slice]) -> _Slice:
    if not slices:
        raise InputError(f"The DICOM files in {folder} hold no image.")
    (name, first), *others = slices.items()
    for path, other in others:
        grids = [[*one.spacing, *one.directions.flat] for one in (other, first)]
        same_grid = np.allclose(grids[0], grids[1], atol=1e-3)
        if (other.series, other.size) != (first.series, first.size) or not same_grid:
            raise InputError(
                f"The series {folder} is mixed: {name.name} and {path.name} differ in series, size or "
                f"direction. Give each series a folder of its own. {_AS_IMAGES}"
            )
    return first
