"""Input past these sizes is refused before it can exhaust memory or time. docs/data.md lists them."""

import math
import shutil

from feal.data import cache
from feal.errors import InputError

MAX_PIXELS = 80_000_000
MAX_VOXELS = 500_000_000
MAX_CHANNELS = 8
MAX_COLUMNS = 100_000
MAX_LINE_CHARACTERS = 16 << 20
MAX_CATEGORIES = 1000
MAX_MASK_VALUES = 64
MAX_SIGNAL_LENGTH = 1_000_000
MAX_NPZ_SAMPLES = 20_000_000
MAX_NPZ_BYTES = 32 << 30
MAX_XLSX_BYTES = 1 << 30
MAX_GRID_VOXELS = 512**3
"""A network's first layer alone needs 8 GiB for one such volume."""
MAX_WINDOWED_VOXELS = 400**3
"""A scan that overflows the model's grid is segmented in parts up to this size, and else shrunk."""


def require_room(shape: tuple[int, ...], count: int, spaced: bool = False) -> None:
    """Refuse to decode `count` images or volumes to a shape that cannot fit in memory or on the disk."""
    size, voxels = "×".join(map(str, shape[1:])), math.prod(shape[1:])
    remedy = "Raise data.spacing" if spaced else f"Lower data.{'volume' if len(shape) == 4 else 'image'}_size"
    if voxels > MAX_GRID_VOXELS:
        raise InputError(f"{size} is {voxels:,} voxels, and the limit is {MAX_GRID_VOXELS:,}. {remedy}.")
    needed, free = count * math.prod(shape), shutil.disk_usage(cache.slot(None).parent).free
    if needed > free:
        raise InputError(
            f"At {size}, the {count:,} samples need {needed / 2**30:,.1f} GiB in the cache, whose disk has "
            f"{free / 2**30:,.1f} free. {remedy}, make room, or set FEAL_CACHE elsewhere."
        )
