"""Whether files look like masks, for where their names leave it open."""

from pathlib import Path

import numpy as np
from PIL import Image

from feal.data import files
from feal.data.media import images, volumes
from feal.errors import InputError

FEW_SHADES = 32
MANY_SHADES = 256
FILES_TRIED = 5


def look_like_masks(root: Path, names: list[str]) -> bool:
    return max(shades(root, names)) <= FEW_SHADES


def shades(root: Path, names: list[str]) -> list[int]:
    """How many values each of a few of the files holds."""
    return [_shades(str(root / name)) for name in names[:: 1 + (len(names) - 1) // FILES_TRIED]]


def _shades(path: str) -> int:
    try:
        if files.kind(path) == files.VOLUMES:
            return len(volumes.read_mask(path, None).values)
        with images.opened(path) as image:
            small = image.resize((128, 128), Image.Resampling.NEAREST)
            if small.mode in images.NUMBER_MODES:
                return len(np.unique(np.asarray(small)))
            rgb = small.convert("RGB")
    except InputError:
        return MANY_SHADES
    count = len(rgb.getcolors(MANY_SHADES) or range(MANY_SHADES))
    # JPEG and smoothed edges add shades to a mask, but few that are far from black and white.
    pixels = np.asarray(rgb)
    is_two_tone = ((pixels < 24) | (pixels > 231)).mean() > 0.97 and pixels.min() < 24 < 231 < pixels.max()
    return min(count, 2) if is_two_tone else count
