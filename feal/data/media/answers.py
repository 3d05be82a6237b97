"""Moved."""

from feal.data.media.native import NativeImage, NativeVolume
from feal.maths.arrays import Array


def as_file(mask: Array, mask_values: list[list[str]], image: str | None) -> tuple[bytes, str]:
    return (NativeImage if mask.ndim == 2 else NativeVolume)(image or "").mask_file(mask, mask_values)
