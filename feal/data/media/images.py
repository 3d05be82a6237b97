"""Image files as a viewer shows them."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from feal.data.limits import MAX_PIXELS
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import DEFAULT_IMAGE_SIZE

# Pillow would otherwise try every format that it knows, and for some it runs other programs.
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "WEBP", "PPM")
DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N", "I")
_GREY_MODES = ("1", "L", "LA", "F", *DEEP_MODES)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """Whatever goes wrong while the image is open is reported as that file's fault."""
    too_large = InputError(f"{path} has over {MAX_PIXELS:,} pixels. Shrink it or cut it into tiles.")
    try:
        # Given a path, Pillow maps the file into memory, and so garbles a TIFF that is to be turned.
        with Path(path).open("rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        reason = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {path}: {reason}. Replace or remove it.") from None


def native_shape(path: str) -> tuple[int, int, int]:
    """Channels, height and width, from the file's header."""
    with opened(path) as image:
        # A TIFF's size allows for its orientation already, and to ask a PNG with no EXIF would decode it.
        ask = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        turned = ask and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        height, width = image.size if turned else image.size[::-1]
        return 1 if image.mode in _GREY_MODES else 3, height, width


def common_shape(shapes: Iterable[tuple[int, ...]], size: int | None) -> tuple[int, ...]:
    """The shape in which images of these native shapes are stored."""
    shapes = set(shapes)
    channels, sizes = max(shape[0] for shape in shapes), {shape[1:] for shape in shapes}
    if size is None and len(sizes) == 1 and max(native := sizes.pop()) <= DEFAULT_IMAGE_SIZE:
        return channels, *native
    return channels, size or DEFAULT_IMAGE_SIZE, size or DEFAULT_IMAGE_SIZE


def read_image(path: str, shape: tuple[int, ...], bit_depth: int) -> tuple[Array, bool]:
    """uint8 pixels of this shape, and whether they are so dim that `bit_depth` may be too high."""
    with opened(path) as image:
        image.draft(None, (2 * max(shape[1:]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode not in (*DEEP_MODES, "F"):
            return fit(image, shape), False
        values = np.asarray(image)
        white = 2**bit_depth - 1
        in_range = image.mode != "F" and values.min() >= 0 and values.max() < 2**16
        pixels = to_bytes(values, 0, white) if in_range else to_bytes(values, *value_range(values))
        return fit(Image.fromarray(pixels), shape), bool(in_range and values.max() <= white / 16)


def value_range(values: Array) -> tuple[float, float]:
    """Black and white for values of no declared range: 0 and 1 or 255 where those fit, else the extremes."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    return next(((0.0, white) for white in (1.0, 255.0) if 0 <= low <= high <= white), (low, high))


def to_bytes(values: Array, black: float, white: float) -> Array:
    scaled = (np.nan_to_num(values.astype(np.float32), nan=black) - black) * (255 / ((white - black) or 1))
    return np.asarray(np.rint(scaled.clip(0, 255)), np.uint8)


def fit(image: Image.Image, shape: tuple[int, ...]) -> Array:
    """An 8-bit image as (C, H, W), over white where it is transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if shape[0] == 1 else "RGB")
    pixels = np.asarray(image.resize((shape[2], shape[1]), Image.Resampling.BILINEAR))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def resize(pixels: Array, size: tuple[int, ...], nearest: bool = False) -> Array:
    """uint8 arrays whose last two axes are height and width, resized exactly as files are."""
    if pixels.shape[-2:] == size:
        return pixels
    rule = Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR
    planes = pixels.reshape(-1, *pixels.shape[-2:])
    resized = [np.asarray(Image.fromarray(plane).resize((size[1], size[0]), rule)) for plane in planes]
    return np.array(resized, np.uint8).reshape(*pixels.shape[:-2], *size)
