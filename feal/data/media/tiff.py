"""What Pillow does not know of a TIFF: which pages are slices, and pixels of 64 bits."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feal.data.limits import MAX_PIXELS, MAX_VOXELS
from feal.errors import InputError

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def slices(path: str | Path) -> tuple[list[int], bool]:
    """The pages that form a stack with the first, and whether they are all but for previews."""
    with _opened(path) as file:
        if "C" in file.series[0].axes:
            raise InputError(f"The pages of {path} are channels. Save them as one RGB image, or keep one.")
        full = [page for page in file.pages if page.index == 0 or not page.keyframe.is_reduced]
        same = [page for page in full if (page.shape, page.dtype) == (full[0].shape, full[0].dtype)]
        if math.prod(full[0].shape) * len(same) > MAX_VOXELS:
            raise InputError(f"{path} has over {MAX_VOXELS:,} voxels. Crop or shrink it.")
        return [page.index for page in same], len(same) == len(full)


def numbers(path: str | Path, indices: list[int]) -> list[Image.Image]:
    """These pages of a grey TIFF, whatever its type of number, as 32-bit floats."""
    with _opened(path) as file:
        pages = [file.pages[index] for index in indices]
        shape, dtype = pages[0].shape, pages[0].dtype
        if len(shape) != 2 or dtype is None or dtype.kind not in "iuf" or math.prod(shape) > MAX_PIXELS:
            raise InputError(
                f"{path} holds {dtype} pixels of shape {shape}. "
                f"Save it as 8-bit colour, or as one grey channel, with at most {MAX_PIXELS:,} pixels."
            )
        return [Image.fromarray(page.asarray().astype(np.float32)) for page in pages]


def _opened(path: str | Path) -> Any:
    import tifffile

    return tifffile.TiffFile(path)
