"""Mask files: the values in them, and the class that each stands for.

A value is written as in `Schema.mask_values`: `255` for a grey level or index, `#ff0000` for a colour.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageColor, ImageOps

from feal.config.data import DataConfig
from feal.data.limits import MAX_MASK_VALUES
from feal.data.media import images
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema, mask_classes, natural_order

REMEDY = "List each class's value in data.mask_values, background first."
_COLOUR = 1 << 24
_JPEG_NOISE = 24


@dataclass(frozen=True)
class Mask:
    places: Array
    """uint8, (..., H, W): each pixel's place in `values`."""
    values: list[str]

    @classmethod
    def of(cls, numbers: Array, name: str | Path) -> "Mask":
        found = np.unique(numbers)
        if len(found) > MAX_MASK_VALUES or not np.array_equal(found, np.rint(found)) or np.isinf(found).any():
            shown = ", ".join(f"{value:g}" if value < _COLOUR else _written(value) for value in found[:12])
            raise InputError(
                f"The mask {name} holds {len(found)} values ({shown}{', …' * (len(found) > 12)}). "
                f"Save it without loss, with one whole value for each of at most {MAX_MASK_VALUES} classes."
            )
        return cls(np.searchsorted(found, numbers).astype(np.uint8), [_written(value) for value in found])

    def resized(self, size: tuple[int, ...]) -> "Mask":
        return Mask(images.resize(self.places, size, nearest=True), self.values)


def _written(number: float) -> str:
    return f"#{int(number) % _COLOUR:06x}" if number >= _COLOUR else str(int(number))


def _numbers(rgb: Array) -> Array:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    is_grey = (red == green) & (green == blue)
    return np.asarray(np.where(is_grey, red, _COLOUR | red << 16 | green << 8 | blue))


def _rgb(value: str) -> tuple[int, ...]:
    return ImageColor.getrgb(value) if value.startswith("#") else (int(value),) * 3


def declared_values(config: DataConfig) -> list[list[str]] | None:
    if config.mask_values is None:
        return None
    classes = [[str(v) for v in (same if isinstance(same, list) else [same])] for same in config.mask_values]
    every = [value for same in classes for value in same]
    valid = all(re.fullmatch(r"-?\d{1,7}|#[0-9a-fA-F]{6}", value) for value in every)
    if (
        not valid
        or not all(classes)
        or len(set(every)) < len(every)
        or not 2 <= len(classes) <= MAX_MASK_VALUES
    ):
        raise InputError('data.mask_values should list different values, as in [0, 255] or [0, "#ff0000"].')
    return [[_written(int(_numbers(np.array(_rgb(value))))) for value in same] for same in classes]


def read_file(path: str | Path, known: Sequence[Sequence[str]] | None) -> Mask:
    """A mask at its own size. The blur of a JPEG, or of smoothed edges, is undone."""
    with images.opened(path) as image:
        lossy = image.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in (*images.DEEP_MODES, "F"):
            return Mask.of(np.asarray(image), path)
        rgba = np.asarray(image.convert("RGBA"))
    rgb = rgba[..., :3] * (rgba[..., 3:] > 0)
    numbers = _numbers(rgb)
    found = np.unique(numbers)
    allowed = [value for same in known or () for value in same]
    smoothed = len(found) > 6 and rgb.max() > 127
    if not (lossy or smoothed) or set(map(_written, found)) <= set(allowed):
        return Mask.of(numbers, path)
    sharp = _sharpened(rgb, list(map(_rgb, allowed)), _JPEG_NOISE if lossy else 0)
    if sharp is None and lossy:
        values = listed(map(_written, found[:50]))
        raise InputError(f"Cannot tell the classes in the JPEG mask {path}, which holds {values}. {REMEDY}")
    return Mask.of(numbers if sharp is None else sharp, path)


def _sharpened(rgb: Array, levels: list[tuple[int, ...]], noise: int) -> Array | None:
    """Each pixel at the nearest level, or None if some even area is not within `noise` of any.

    Unless they are given, the levels are black, and whichever mixtures of 0, 128 and 255 fill an even area:
    the greys along the edge of a 0/255 mask are no class.
    """
    from scipy import ndimage

    def distance(level: Array) -> Array:
        return np.asarray(np.abs(rgb.astype(np.int16) - level).max(-1))

    spread = ndimage.maximum_filter(rgb, (3, 3, 1)) - ndimage.minimum_filter(rgb, (3, 3, 1))
    even = spread.max(-1) <= noise // 2
    if not levels:
        rounded = np.array([0, 128, 255], np.int16)[np.digitize(rgb, (64, 192))]
        filled = np.unique(_numbers(rounded[even & (distance(rounded) <= noise)])).tolist()
        white = [255] if rgb.min(-1).max() >= 192 else []
        levels = [_rgb(_written(number)) for number in sorted({0, *filled, *white})]
    palette = np.array(levels, np.int16)
    # Of levels that blur could confuse, such as 0 and 1, only the first can be meant.
    confusable = np.abs(palette[:, None] - palette).max(-1) <= _JPEG_NOISE
    palette = palette[~np.tril(confusable, -1).any(axis=1)]
    distances = np.stack([distance(level) for level in palette])
    off, nearest = distances.min(0) > noise, distances.argmin(0)
    # A 0/1 mask cannot survive JPEG, and must not pass for an empty one.
    erased = rgb.any() and not palette[np.unique(nearest)].any()
    if erased or (off & even).mean() > (0.002 if noise else 0) or off.mean() > 0.25:
        return None
    return np.asarray(_numbers(palette)[nearest])


def merged(parts: list[Mask], known: Sequence[Sequence[str]] | None) -> Mask | None:
    """Several masks of one size as one. Where they mark a pixel differently, the later one holds."""
    if len(parts) < 2:
        return next(iter(parts), None)
    values = list(dict.fromkeys(value for part in parts for value in part.values))
    layers = [np.array(list(map(values.index, part.values)), np.uint8)[part.places] for part in parts]
    along_border = sum(map(_border, layers), np.zeros(256, np.int64))
    background = known[0] if known else [_background(values, along_border)]
    is_marked = np.array([value not in background for value in values])
    places = layers[0]
    for layer in layers[1:]:
        places = np.where(is_marked[layer], layer, places)
    return Mask(places, values)


def _border(places: Array) -> Array:
    edges = np.concatenate([places[..., (0, -1), :].ravel(), places[..., (0, -1)].ravel()])
    return np.bincount(edges, minlength=256)


def _background(values: list[str], along_border: Array) -> str:
    """Black, unless white lies along more of the masks' borders, as in fundus masks."""
    plain = [value for value in ("0", "255") if value in values] or values
    return max(plain, key=lambda value: along_border[values.index(value)])


class Palette:
    """The values found in a data set's masks. A stored mask holds places in this list."""

    def __init__(self, known: list[list[str]] | None) -> None:
        self._known = known
        self.values: list[str] = []
        self._border = np.zeros(256, np.int64)
        self._one_beside_255 = False

    def encode(self, mask: Mask, name: str) -> Array:
        self.values += [value for value in mask.values if value not in self.values]
        self._one_beside_255 |= {"1", "255"} <= set(mask.values)
        if self._known and not set(mask.values) <= {value for same in self._known for value in same}:
            raise InputError(f"The mask {name} holds {listed(mask.values)}, not all in data.mask_values.")
        if len(self.values) > MAX_MASK_VALUES:
            raise InputError(f"Up to {name}, the masks hold {listed(self.values)}: too many. {REMEDY}")
        places = np.array([self.values.index(value) for value in mask.values], np.uint8)[mask.places]
        self._border += _border(places)
        return np.asarray(places)

    def classes(self) -> list[list[str]]:
        if self._known or not self.values:
            return self._known or []
        classes = mask_classes(self.values, _background(self.values, self._border))
        if self._one_beside_255 and ["1", "255"] in classes:
            raise InputError(f"A mask holds both 1 and 255 beside 0, and their meaning is unclear. {REMEDY}")
        return classes


def listed(values: Iterable[str]) -> str:
    ordered = sorted(values, key=natural_order)
    return ", ".join(ordered[:20]) + ", …" * (len(ordered) > 20)


def to_classes(mask: Mask, schema: Schema) -> Array:
    lookup = {value: index for index, same in enumerate(schema.mask_values) for value in same}
    table = np.array([lookup.get(value, 0) for value in mask.values] or [0], np.uint8)
    shape = schema.shape[1:]
    return np.asarray(table[images.resize(mask.places, shape, nearest=True)])
