"""This module reads the values in mask files, and tells the class that each stands for.

A value is written as in `Schema.mask_values`: `255` for a grey level or index, `#ff0000` for a colour.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from feal.config.data import DataConfig
from feal.data import cache
from feal.data.limits import MAX_MASK_VALUES
from feal.data.media import images
from feal.errors import InputError, abridged
from feal.maths.arrays import Array, Arrays
from feal.schema import IGNORED, Schema, mask_classes, natural_order

REMEDY = "List each class's value in data.mask_values, background first."
PADDING = 255
"""In a stored mask, the place of the pixels around a sample that does not fill the model's grid."""
_COLOUR = 1 << 24
_JPEG_NOISE = 24
_VOID = "If it marks pixels to leave out, set data.ignore_value = 255."


@dataclass(frozen=True)
class Mask:
    """A mask holds each pixel's value as it is in the file, and not yet its class."""

    places: Array
    """uint8, (..., H, W): each pixel's place in `values`."""
    values: list[str]
    indices: dict[str, str] = field(default_factory=dict)
    """Each value's index, if the file has a palette."""
    trimmed: bool = False
    """Whether that palette has only the colours in use, as when an optimiser made it."""
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(cls, numbers: Array, name: str | Path) -> "Mask":
        planes = numbers.reshape(-1, *numbers.shape[-2:])  # One at a time, as a scan can be large.
        found = np.unique(np.concatenate([np.unique(plane) for plane in planes]))
        if len(found) > MAX_MASK_VALUES or not np.array_equal(found, np.rint(found)) or np.isinf(found).any():
            shown = abridged((f"{v:g}" if v < _COLOUR else _written(v) for v in found[:13]), 12)
            raise InputError(
                f"The mask {name} holds {len(found)} values ({shown}). "
                f"Save it without loss, with one whole value for each of at most {MAX_MASK_VALUES} classes."
            )
        places = np.stack([np.searchsorted(found, plane).astype(np.uint8) for plane in planes])
        return cls(places.reshape(numbers.shape), [_written(value) for value in found])

    def resized(self, size: tuple[int, ...]) -> "Mask":
        return replace(self, places=images.resize(self.places, size, nearest=True))


def _written(number: float) -> str:
    return f"#{int(number) % _COLOUR:06x}" if number >= _COLOUR else str(int(number))


def _numbers(rgb: Array) -> Array:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    is_grey = (red == green) & (green == blue)
    return np.asarray(np.where(is_grey, red, _COLOUR | red << 16 | green << 8 | blue))


def rgb_of(value: str) -> tuple[int, ...]:
    return ImageColor.getrgb(value) if value.startswith("#") else (int(value),) * 3


@dataclass(frozen=True)
class Legend:
    """A legend holds what is known of the masks' values before any is read."""

    classes: list[list[str]] | None = None
    """The values of each class, background first."""
    ignored: str | None = None

    @classmethod
    def of(cls, config: DataConfig) -> "Legend":
        ignored = None
        if config.ignore_value is not None:
            ignored = _parsed(config.ignore_value, 'data.ignore_value should be as 255 or "#e0e0c0".')
        if config.mask_values is None:
            return cls(None, ignored)
        advice = 'data.mask_values should list different values, as in [0, 255] or [0, "#ff0000"].'
        groups = [same if isinstance(same, list) else [same] for same in config.mask_values]
        classes = [[_parsed(value, advice) for value in same] for same in groups]
        every = [value for same in classes for value in same]
        if not all(classes) or len(set(every)) < len(every) or not 2 <= len(classes) <= MAX_MASK_VALUES:
            raise InputError(advice)
        if ignored in every:
            raise InputError(f"{ignored} is both data.ignore_value and a class's value. Take it out of one.")
        return cls(classes, ignored)

    @property
    def values(self) -> list[str]:
        ignored = [self.ignored] if self.ignored else []
        return [*(value for same in self.classes or () for value in same), *ignored]

    def table(self, values: Sequence[str]) -> Array:
        lookup = {value: index for index, same in enumerate(self.classes or ()) for value in same}
        found = [IGNORED if value == self.ignored else lookup.get(value, 0) for value in values]
        return np.array(found + [0] * (PADDING + 1 - len(found)), np.uint8)  # Padding is background.


def _parsed(value: int | str, advice: str) -> str:
    if not re.fullmatch(r"-?\d{1,7}|#[0-9a-fA-F]{6}", str(value)):
        raise InputError(advice)
    return _written(int(_numbers(np.array(rgb_of(str(value))))))


def of_picture(picture: images.Picture, path: str | Path, legend: Legend) -> Mask:
    """Read a mask, (pages, H, W), at its file's size. The blur of a JPEG or of smoothed edges is undone."""
    if (numbers := picture.numbers) is not None:
        return Mask.of(numbers, path)
    layers, whole = _together([_of_page(page, path, legend, picture.lossy) for page in picture.pages], path)
    return replace(whole, places=np.stack(layers))


def _of_page(image: Image.Image, path: str | Path, legend: Legend, lossy: bool) -> Mask:
    rgba = np.asarray(image.convert("RGBA"))
    rgb = rgba[..., :3] * (rgba[..., 3:] > 0)
    numbers = _numbers(rgb)
    found = np.unique(numbers)
    listed_already = set(map(_written, found)) <= set(legend.values)
    if lossy and not listed_already:
        sharp = _sharpened(rgb, legend, _JPEG_NOISE)
        if sharp is None:
            values = listed_values(map(_written, found[:50]))
            raise InputError(
                f"Cannot tell the classes in the JPEG mask {path}, which holds {values}. {REMEDY}"
            )
        return Mask.of(sharp, path)
    smoothed = len(found) > 6 and rgb.max() > 127 and not listed_already
    if smoothed and (sharp := _sharpened(rgb, legend, 0)) is not None:
        return Mask.of(sharp, path)
    return _of_palette(image, numbers, path, legend) if image.mode == "P" else Mask.of(numbers, path)


def _of_palette(image: Image.Image, colours: Array, path: str | Path, legend: Legend) -> Mask:
    """The values stay colours, for `MaskTally` to order by index, unless only the indices can be meant."""
    indices = np.asarray(image)
    used, first = np.unique(indices, return_index=True)
    index_of = dict(zip(map(_written, colours.flat[first]), map(str, used), strict=True))
    known = set(legend.values)
    declared = legend.classes and not set(index_of) <= known and set(index_of.values()) <= known
    if declared or len(index_of) < len(used):
        return Mask.of(indices, path)
    if legend.ignored and legend.ignored not in index_of and legend.ignored in index_of.values():
        colours = np.where(indices == int(legend.ignored), int(legend.ignored), colours)
    offered = _numbers(np.reshape(image.getpalette() or [], (-1, 3)))
    mask = Mask.of(colours, path)
    kept = {value: index_of[value] for value in mask.values if value in index_of}
    return replace(mask, indices=kept, trimmed=set(map(_written, offered)) <= {"0", *index_of})


def _sharpened(rgb: Array, legend: Legend, noise: int) -> Array | None:
    """Move each pixel to the nearest level, or give None if an even area is not within `noise` of any.

    Unless the legend has them, the levels are black, and whichever mixtures of 0, 128 and 255 fill an even
    area: the greys along the edge of a 0/255 mask are no class.
    """
    from scipy import ndimage

    def distance(level: Array) -> Array:
        return np.asarray(np.abs(rgb.astype(np.int16) - level).max(-1))

    spread = ndimage.maximum_filter(rgb, (3, 3, 1)) - ndimage.minimum_filter(rgb, (3, 3, 1))
    even = spread.max(-1) <= noise // 2
    levels = list(map(rgb_of, legend.values))
    if not legend.classes:
        rounded = np.array([0, 128, 255], np.int16)[np.digitize(rgb, (64, 192))]
        filled = np.unique(_numbers(rounded[even & (distance(rounded) <= noise)])).tolist()
        white = [255] if rgb.min(-1).max() >= 192 else []
        levels += [rgb_of(_written(number)) for number in sorted({0, *filled, *white})]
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


def _together(parts: list[Mask], name: str | Path) -> tuple[list[Array], Mask]:
    """Renumber the parts' places for one list of values, and return a mask that has that list."""
    if len(parts) == 1:
        return [parts[0].places], parts[0]
    values = list(dict.fromkeys(value for part in parts for value in part.values))
    if len(values) > MAX_MASK_VALUES:
        raise InputError(f"The masks of {name} hold {listed_values(values)}: too many. {REMEDY}")
    layers = [np.array(list(map(values.index, part.values)), np.uint8)[part.places] for part in parts]
    indices = {value: index for part in parts for value, index in part.indices.items()}
    remarks = tuple(remark for part in parts for remark in part.remarks)
    return layers, Mask(layers[0], values, indices, any(part.trimmed for part in parts), remarks)


def merged(parts: list[Mask], name: str, legend: Legend) -> Mask | None:
    """Merge masks of one size. Where they mark a pixel differently, the later one holds."""
    if len(parts) < 2:
        return next(iter(parts), None)
    layers, whole = _together(parts, name)
    values = whole.values
    along_border = sum(map(border_counts, layers), np.zeros(256, np.int64))
    background = legend.classes[0] if legend.classes else [background_of(values, along_border)]
    is_marked = np.array([value not in background for value in values])
    places = layers[0]
    for layer in layers[1:]:
        places = np.where(is_marked[layer], layer, places)
    return replace(whole, places=places)


def border_counts(places: Array) -> Array:
    edges = np.concatenate([places[..., (0, -1), :].ravel(), places[..., (0, -1)].ravel()])
    return np.bincount(edges, minlength=256)


def background_of(values: list[str], along_border: Array) -> str:
    """Choose black, unless white lies along more of the masks' borders, as in fundus masks."""
    plain = [value for value in ("0", "255") if value in values] or values
    return max(plain, key=lambda value: along_border[values.index(value)])


def listed_values(values: Iterable[str]) -> str:
    return abridged(sorted(values, key=natural_order), 20)


def to_classes(mask: Mask, schema: Schema) -> Array:
    return np.asarray(Legend(schema.mask_values, schema.ignore_value).table(mask.values)[mask.places])


@dataclass(frozen=True)
class PackedMasks:
    """A data set's masks are kept on their own grids too, compressed, as places in its list of values."""

    content: Array
    spans: Array
    """Where each row's part of the content starts and ends."""
    sizes: Array
    shown: Array
    """For each row, whether its mask has each place."""

    def at(self, row: int) -> Array:
        places = np.frombuffer(zlib.decompress(self.content[slice(*self.spans[row])].data), np.uint8)
        return places.reshape(self.sizes[row])


class MaskTally:
    """A tally lists the mask values found so far. A stored mask holds places in this list."""

    def __init__(self, legend: Legend) -> None:
        self._legend = legend
        self._values: list[str] = []
        self._border = np.zeros(256, np.int64)
        self._indices: defaultdict[str, set[str]] = defaultdict(set)
        self._trimmed = self._one_beside_255 = False

    def encode(self, mask: Mask, name: str) -> Array:
        self._values += [value for value in mask.values if value not in self._values]
        if self._legend.classes and (unknown := set(mask.values) - set(self._legend.values)):
            advice = f" {_VOID}" if "255" in {mask.indices.get(value, value) for value in unknown} else ""
            raise InputError(
                f"The mask {name} holds {listed_values(mask.values)}, not all in data.mask_values.{advice}"
            )
        if len(self._values) > MAX_MASK_VALUES:
            raise InputError(
                f"Up to {name}, the masks hold {listed_values(self._values)}: too many. {REMEDY}"
            )
        for value, index in mask.indices.items():
            self._indices[value].add(index)
        self._trimmed |= mask.trimmed
        self._one_beside_255 |= {"1", "255"} <= set(mask.values)
        places = np.array([self._values.index(value) for value in mask.values], np.uint8)[mask.places]
        self._border += border_counts(places)
        return np.asarray(places)

    def digests(self, places: Array) -> Arrays:
        """Hash each encoded mask by its places in this list, and by its values, whatever others hold."""
        codes = np.array([zlib.crc32(value.encode()) % 256 for value in self._values or [""]], np.uint8)
        return {"mask_digests": cache.row_digests(places), "value_digests": cache.row_digests(codes[places])}

    def facts(self) -> dict[str, Any]:
        classes = self._classes()
        guessed = not self._legend.classes and not self._legend.ignored
        numbers = {int(value) for same in classes for value in same if not value.startswith("#")}
        notes, rest = [], max(numbers - {255}, default=0)
        if guessed and len(classes) > 2 and 255 in numbers and 0 < rest < 64:
            notes = [f"The masks hold 255 beside small values, and it is taken for a class. {_VOID}"]
        return {"values": self._values, "classes": classes, "mask_notes": notes}

    def _classes(self) -> list[list[str]]:
        counted = [value != self._legend.ignored for value in self._values]
        values = [value for value, counts in zip(self._values, counted, strict=True) if counts]
        if self._legend.classes or not values:
            return self._legend.classes or []
        by_value = mask_classes(values, background_of(values, self._border[: len(counted)][counted]))
        if self._one_beside_255 and ["1", "255"] in by_value:
            raise InputError(f"A mask holds both 1 and 255 beside 0, which is unclear. {_VOID} {REMEDY}")
        return self._by_index(values, by_value) or by_value

    def _by_index(self, values: list[str], by_value: list[list[str]]) -> list[list[str]] | None:
        """Return each class's colours and then its index, or None if the palettes' indices mean nothing."""
        index_of = {value: min(self._indices.get(value, {value})) for value in values}
        indices = set(index_of.values())
        unsteady = any(len(seen) > 1 for seen in self._indices.values())
        reused = self._trimmed and len({index_of.get(value) for value in self._indices}) < len(self._indices)
        clashing = any(value in indices and index != value for value, index in index_of.items())
        unindexed = any(index.startswith("#") for index in indices)
        if unsteady or reused or clashing or unindexed or index_of[by_value[0][0]] != "0":
            return None
        in_order = sorted(indices, key=natural_order)
        classes = {index: [value for value in values if index_of[value] == index] for index in in_order}
        grey = not any(value.startswith("#") for value in values)
        if grey and (len(by_value) == 2 or list(classes.values()) == by_value):
            return None
        return [list(dict.fromkeys([*same, index])) for index, same in classes.items()]
