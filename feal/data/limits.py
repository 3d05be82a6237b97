"""Sizes past which input is refused before it can exhaust memory or time. docs/data.md lists them."""

import math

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
MAX_STORED_VALUES = 1 << 27
"""Of one sample, over all its channels: 512³ voxels. The first layer of a network needs 8 GB for as many."""
MAX_DECODED_BYTES = 1 << 40


def require_room(shape: tuple[int, ...], count: int) -> None:
    """Refuse to store `count` images or volumes in a shape that cannot fit."""
    size, values = "×".join(map(str, shape[1:])), math.prod(shape)
    setting = "data.volume_size" if len(shape) == 4 else "data.image_size"
    if values > MAX_STORED_VALUES:
        raise InputError(
            f"At {size} and {shape[0]} channel{'s' * (shape[0] > 1)}, a sample has {values:,} values, and "
            f"the limit is {MAX_STORED_VALUES:,}. Lower {setting}."
        )
    if count * values > MAX_DECODED_BYTES:
        raise InputError(
            f"At {size}, the {count:,} samples would take {count * values >> 30:,} GiB, and the limit is "
            f"{MAX_DECODED_BYTES >> 30:,} GiB. Lower {setting}."
        )
