"""Label Studio's brush strokes and polygons, as one mask of class indices."""

from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, FiniteFloat

from feal.data.limits import MAX_PIXELS
from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.schema import Schema


class Region(BaseModel):
    """A result's `value`, with the size of the image that it was drawn on."""

    original_width: Annotated[int, Field(ge=1)]
    original_height: Annotated[int, Field(ge=1)]
    rle: list[Annotated[int, Field(ge=0, le=255)]] = Field(default_factory=list)
    brushlabels: list[str] = Field(default_factory=list)
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(default_factory=list)
    """In percent of the width and the height."""
    polygonlabels: list[str] = Field(default_factory=list)

    def pixels(self) -> Array:
        width, height = self.original_width, self.original_height
        if self.rle:
            return _runs(bytes(self.rle), 4 * width * height).reshape(height, width, 4)[..., 3] > 127
        picture = Image.new("1", (width, height))
        corners = [(x * width / 100 - 0.5, y * height / 100 - 0.5) for x, y in self.points]
        ImageDraw.Draw(picture).polygon(corners, fill=1)
        return np.asarray(picture)


def merged(regions: list[Region], schema: Schema) -> Array:
    """Where regions overlap the later class wins, as a cup lies on its rim. With none, all is background."""
    sizes: set[tuple[int, ...]] = {(region.original_height, region.original_width) for region in regions} or {
        schema.shape[1:]
    }
    if len(sizes) > 1 or np.prod(size := sizes.pop(), dtype=float) > MAX_PIXELS:
        raise InputError("its regions were drawn on images of different sizes, or on one that is too large.")
    mask = np.zeros(size, np.uint8)
    for region in regions:
        if not (names := region.brushlabels or region.polygonlabels) or not (
            region.rle or len(region.points) > 2
        ):
            raise InputError("it holds a drawing that is neither a labelled brush stroke nor a polygon.")
        if (index := schema.index_of(names[0])) is None:
            raise InputError(f"'{names[0]}' is not a class. {did_you_mean(names[0], schema.classes)}")
        mask = np.maximum(mask, region.pixels() * np.uint8(index))
    return mask


def _runs(packed: bytes, length: int) -> Array:
    """Bits, from the highest: the length (32), a value's width less one (5), and four widths of a count less
    one (4 each). Then runs: whether one value repeats (1), which width (2), the count less one, and the
    values."""
    bits, at = "".join(f"{byte:08b}" for byte in packed), 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise InputError("a brush stroke is cut short.")
        return int(bits[at - count : at], 2)

    if take(32) != length or take(5) != 7:
        raise InputError("a brush stroke does not fit its image.")
    widths, values = [take(4) + 1 for _ in range(4)], bytearray()
    while len(values) < length:
        repeats, count = take(1), take(widths[take(2)]) + 1
        values += bytes([take(8)]) * count if repeats else bytes(take(8) for _ in range(count))
    return np.frombuffer(values, np.uint8, length)
