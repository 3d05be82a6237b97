"""Masks that come back from annotators, and masks that go out as files."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from feal.data import files
from feal.data.media import images, volumes
from feal.data.media.masks import Legend, Mask, listed, of_picture, to_classes
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema


def read_mask(path: str | Path, schema: Schema, slice_index: int = 0) -> Array:
    """An annotator's mask as uint8 class indices at the model's size; of a volume or stack, one slice."""
    if not Path(path).is_file():
        raise InputError(f"The mask {path} does not exist.")
    known = [list(same) for same in schema.mask_values]
    every = {value for same in known for value in same}
    if len(known) == 2 and known[0] == ["0"]:
        known[1] += sorted({"1", "255"} - every - {schema.ignore_value})
    legend = Legend(known, schema.ignore_value)
    is_volume = files.has_suffix(path, files.VOLUMES)
    whole = volumes.read_mask(str(path), None) if is_volume else of_picture(images.read(path), path, legend)
    slice_index = slice_index if is_volume or len(whole.places) > 1 else 0
    if slice_index >= len(whole.places):
        raise InputError(f"The mask {path} has {len(whole.places)} slices, too few for its image.")
    mask = Mask(whole.places[slice_index], whole.values)
    if not set(mask.values) <= set(legend.values):
        meant = ", ".join(f"{same[0]} for {name}" for same, name in zip(known, schema.classes, strict=True))
        raise InputError(f"The mask {path} holds {listed(mask.values)}. Use {meant}.")
    return to_classes(mask, schema.model_copy(update={"mask_values": known}))


def as_png(mask: Array, mask_values: list[list[str]]) -> bytes:
    """Class indices, each in the value or colour that the training masks gave it."""
    values = [same[0] for same in mask_values]
    if any(value.startswith("#") for value in values):
        palette = np.array([ImageColor.getrgb(v) if v.startswith("#") else (int(v),) * 3 for v in values])
    else:
        palette = np.array([int(value) for value in values])
    pixels = palette.astype(np.uint8 if palette.max() < 256 else np.uint16)[mask]
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
