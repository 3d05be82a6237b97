"""Masks that come back from annotators, and masks that go out as files."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from feal.data import files
from feal.data.media import images, volumes, whole
from feal.data.media.masks import Legend, Mask, listed, of_picture, to_classes
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema


def read_mask(path: str | Path, schema: Schema, slice_index: int = 0) -> Array:
    """An annotator's mask as uint8 class indices at the model's size; of a volume or stack, one slice,
    unless the model takes it whole."""
    if not Path(path).is_file():
        raise InputError(f"The mask {path} does not exist.")
    known = [list(same) for same in schema.mask_values]
    every = {value for same in known for value in same}
    if len(known) == 2 and known[0] == ["0"]:
        known[1] += sorted({"1", "255"} - every - {schema.ignore_value})
    legend = Legend(known, schema.ignore_value)
    is_volume = files.has_suffix(path, files.VOLUMES)
    found = volumes.read_mask(str(path), None) if is_volume else of_picture(images.read(path), path, legend)
    is_whole = schema.modality == "volume"
    slice_index = 1 if is_whole else slice_index if is_volume or len(found.places) > 1 else 0
    if slice_index >= len(found.places):
        raise InputError(f"The mask {path} has {len(found.places)} slices, too few for its image.")
    mask = Mask(found.places if is_whole else found.places[slice_index], found.values)
    if not set(mask.values) <= set(legend.values):
        meant = ", ".join(f"{same[0]} for {name}" for same, name in zip(known, schema.classes, strict=True))
        raise InputError(f"The mask {path} holds {listed(mask.values)}. Use {meant}.")
    return to_classes(mask, schema.model_copy(update={"mask_values": known}))


def as_file(mask: Array, mask_values: list[list[str]], image: str | None) -> tuple[bytes, str]:
    """Class indices at the size of their image or on the grid of their volume, and the file's suffix."""
    if mask.ndim == 2:
        size = images.native_shape(image)[1:] if image else mask.shape
        return as_png(images.resize(mask, size, nearest=True), mask_values), ".png"
    numbers = [next((int(v) for v in same if not v.startswith("#")), i) for i, same in enumerate(mask_values)]
    values = np.array(numbers, np.result_type(*map(np.min_scalar_type, numbers)))
    slices = values[whole.enlarged(mask, whole.native_shape(image)[1:]) if image else mask]
    return volumes.as_nifti(
        slices, image if image and files.kind(image) == files.VOLUMES else None
    ), ".nii.gz"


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
