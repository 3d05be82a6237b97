"""This module turns PIL images into arrays, sized as the same images in files would be."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from feal.config.data import DataConfig
from feal.data.media import images
from feal.data.media.placement import ModelGrid
from feal.errors import InputError
from feal.maths.arrays import Array, Arrays


def are_pictures(given: object) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(isinstance(v, Image.Image) for v in given)


def keeps_grids(config: DataConfig) -> bool:
    return config.fit == "pad" or config.mask_grid == "own"


def shrunk(value: Any, config: DataConfig, has_mask: bool, is_mask: bool = False) -> Any:
    """Resize an image as if it were the only one, unless its mask needs its grid. All else is left alone."""
    if not isinstance(value, Image.Image):
        return value
    if value.mode in images.NUMBER_MODES and not is_mask:
        raise InputError(f"data holds a PIL image of mode {value.mode}. Give over 8 bits as arrays or files.")
    image = ImageOps.exif_transpose(value)
    channels = 1 if Image.getmodebase(image.mode) == "L" else 3
    shape: tuple[int, ...] = channels, image.height, image.width
    if not (has_mask and keeps_grids(config)):
        shape = images.common_shape([shape], config.image_size)
    if is_mask:
        return image.resize((shape[2], shape[1]), Image.Resampling.NEAREST)
    placement = ModelGrid(shape[1:], config.fit == "pad").place((image.height, image.width))
    pixels = placement.padded(images.fit(image, (channels, *placement.inner)))
    return Image.fromarray(pixels[0] if shape[0] == 1 else pixels.transpose(1, 2, 0))


def refitted(pixels: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Resize images to one shape, as uint8, (N, H, W, C)."""
    return np.stack([images.fit(Image.fromarray(one), shape).transpose(1, 2, 0) for one in pixels])


def stacked(pixels: Sequence[Array], size: int | None) -> Array:
    """Resize images to the shape that suits them all, as uint8, (N, H, W, C)."""
    shapes = (np.atleast_3d(one).transpose(2, 0, 1).shape for one in pixels)
    return refitted(pixels, images.common_shape(shapes, size))


def masks(pictures: Sequence[Image.Image]) -> Array:
    """Stack masks as (N, H, W), or with colours last, at the size of the largest."""
    size = max(picture.width for picture in pictures), max(picture.height for picture in pictures)
    return np.stack([np.asarray(picture.resize(size, Image.Resampling.NEAREST)) for picture in pictures])


def unify(parts: list[Arrays], size: int | None) -> None:
    """Give the images of all sites one shape."""
    shape = images.common_shape((np.moveaxis(part["inputs"][0], -1, 0).shape for part in parts), size)
    for part in parts:
        planes = images.resize(np.moveaxis(part["inputs"], -1, 1), shape[1:])
        part["inputs"] = np.moveaxis(np.broadcast_to(planes, (len(planes), *shape)), 1, -1)
