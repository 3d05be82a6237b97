"""This module reads image files as a viewer shows them, and resizes pixels."""

import logging
import math
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from feal.data import files
from feal.data.limits import MAX_PIXELS, MAX_VOXELS
from feal.data.media import dicom, file_warnings
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import DEFAULT_IMAGE_SIZE, Levels

# Pillow would otherwise try every format that it knows, and for some it runs other programs.
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "WEBP", "PPM")
NUMBER_MODES = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
_GREY_MODES = ("1", "L", "LA", *NUMBER_MODES)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Picture:
    """A picture is an opened image file."""

    pages: list[Image.Image]
    """Upright. There are several in a TIFF stack."""
    size: tuple[int, int]
    """The height and width at which a viewer shows it."""
    orientation: int = 1
    lossy: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def numbers(self) -> Array | None:
        """The pixels as (pages, H, W), unless they have 8 bits."""
        return np.stack(list(map(np.asarray, self.pages))) if self.pages[0].mode in NUMBER_MODES else None

    def turned(self, orientation: int) -> "Picture":
        """Turn a grey picture further, as a viewer does under this EXIF orientation."""
        if orientation == 1:
            return self
        pages = [Image.fromarray(turned(np.asarray(page), orientation)) for page in self.pages]
        return replace(self, pages=pages, size=(pages[0].height, pages[0].width))


@contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """Whatever goes wrong while the image is open is reported as that file's fault."""
    too_large = InputError(f"{path} has over {MAX_PIXELS:,} pixels. Shrink it or cut it into tiles.")
    try:
        # Given a path, Pillow maps the file into memory, and so garbles a TIFF that is to be turned.
        with Path(path).open("rb") as file, _identified(file, path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error) as error:
        reason = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {path}: {reason}. Replace or remove it.") from None


def _identified(file: BinaryIO, path: str | Path) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if not files.has_suffix(path, (".tif", ".tiff")):
            raise
        return _tiff_numbers(path, [0])[0]


def _orientation(image: Image.Image) -> int:
    # To ask a PNG with no EXIF would decode it.
    if image.format == "PNG" and "exif" not in image.info:
        return 1
    found = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(found) if found in range(2, 9) else 1


def _shape(image: Image.Image) -> tuple[int, int, int]:
    # A TIFF's size allows for its orientation already.
    height, width = image.size if image.format != "TIFF" and _orientation(image) > 4 else image.size[::-1]
    return 1 if image.mode in _GREY_MODES else 3, height, width


def header(path: str) -> tuple[tuple[int, int, int], bool]:
    """Return the channels, height and width, and whether the pixels have more than 8 bits."""
    if files.is_dicom(path):
        return dicom.shape(path), False
    with opened(path) as image:
        return _shape(image), image.mode in NUMBER_MODES


def native_shape(path: str) -> tuple[int, int, int]:
    return header(path)[0]


def read(
    path: str | Path, least_side: int | None = None, window: Levels | None = None, plainly: bool = False
) -> Picture:
    """With `least_side`, a JPEG may come at a smaller size, which is quicker. The rest is for DICOM."""
    if files.is_dicom(path):
        frames = dicom.frames(path, window, plainly)
        return Picture(list(map(Image.fromarray, frames)), (frames.shape[1], frames.shape[2]))
    with opened(path) as image:
        size, orientation = _shape(image)[1:], _orientation(image)
        # An MPO's other frames are previews or depth maps.
        lossy = image.format in ("JPEG", "MPO")
        several = not lossy and getattr(image, "is_animated", False)
        if image.format is None or (several and image.format == "TIFF"):
            indices, complete = _tiff_slices(path)
            pages = [_page(image, i) for i in indices] if image.format else _tiff_numbers(path, indices)
        else:
            image.draft(None, (least_side, least_side) if least_side else None)
            ImageOps.exif_transpose(image, in_place=True)
            pages, complete = [image], not several
        return Picture(pages, size, orientation, lossy, () if complete else (file_warnings.FIRST_PAGE,))


def _page(image: Image.Image, index: int) -> Image.Image:
    image.seek(index)
    return image.copy()


def turned(planes: Array, orientation: int) -> Array:
    """Turn stored pixels, (..., H, W), as a viewer does under this EXIF orientation."""
    flips = {2: (-1,), 3: (-1, -2), 4: (-2,), 6: (-1,), 7: (-1, -2), 8: (-2,)}.get(orientation, ())
    return np.flip(planes.swapaxes(-1, -2) if orientation > 4 else planes, flips)


def same_aspect(size: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return math.isclose(size[0] / size[1], other[0] / other[1], rel_tol=0.02)


def common_shape(shapes: Iterable[tuple[int, ...]], size: int | None) -> tuple[int, ...]:
    shapes = set(shapes)
    channels, sizes = max(shape[0] for shape in shapes), {shape[1:] for shape in shapes}
    if size is None and len(sizes) == 1 and max(native := sizes.pop()) <= DEFAULT_IMAGE_SIZE:
        return channels, *native
    return channels, size or DEFAULT_IMAGE_SIZE, size or DEFAULT_IMAGE_SIZE


def fit(image: Image.Image, shape: tuple[int, ...]) -> Array:
    """Resize an 8-bit image to (C, H, W), over white where it is transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if shape[0] == 1 else "RGB")
    pixels = np.asarray(image.resize((shape[2], shape[1]), Image.Resampling.BILINEAR))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def resize(pixels: Array, size: tuple[int, ...], nearest: bool = False) -> Array:
    """Resize the last two or three axes of a uint8 or float32 array exactly as files are resized."""
    if pixels.shape[-len(size) :] == size:
        return pixels
    if len(size) == 3:
        across = resize(pixels, size[1:], nearest).swapaxes(-3, -2)
        return resize(across, (size[0], size[2]), nearest).swapaxes(-3, -2)
    rule = Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR
    planes = pixels.reshape(-1, *pixels.shape[-2:])
    resized = [np.asarray(Image.fromarray(plane).resize((size[1], size[0]), rule)) for plane in planes]
    return np.array(resized, np.float32 if pixels.dtype.kind == "f" else np.uint8).reshape(
        *pixels.shape[:-2], *size
    )


def _tiff_slices(path: str | Path) -> tuple[list[int], bool]:
    """Return the pages that form a stack with the first, and whether they are all but for previews."""
    with files.library("tifffile", path).TiffFile(path) as file:
        if "C" in file.series[0].axes:
            raise InputError(f"The pages of {path} are channels. Save them as one RGB image, or keep one.")
        full = [page for page in file.pages if page.index == 0 or not page.keyframe.is_reduced]
        same = [page for page in full if (page.shape, page.dtype) == (full[0].shape, full[0].dtype)]
        if math.prod(full[0].shape) * len(same) > MAX_VOXELS:
            raise InputError(f"{path} has over {MAX_VOXELS:,} voxels. Crop or shrink it.")
        return [page.index for page in same], len(same) == len(full)


def _tiff_numbers(path: str | Path, indices: list[int]) -> list[Image.Image]:
    """Read these pages of a grey TIFF, whatever its type of number, as 32-bit floats."""
    with files.library("tifffile", path).TiffFile(path) as file:
        pages = [file.pages[index] for index in indices]
        shape, dtype = pages[0].shape, pages[0].dtype
        if len(shape) != 2 or dtype is None or dtype.kind not in "iuf" or math.prod(shape) > MAX_PIXELS:
            raise InputError(
                f"{path} holds {dtype} pixels of shape {shape}. "
                f"Save it as 8-bit colour, or as one grey channel, with at most {MAX_PIXELS:,} pixels."
            )
        return [Image.fromarray(page.asarray().astype(np.float32)) for page in pages]
