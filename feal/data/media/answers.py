"""Masks that come back from annotators."""

from pathlib import Path

from feal.data import files
from feal.data.media import volumes
from feal.data.media.masks import Legend, Mask, listed, read_file, to_classes
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema


def read_mask(path: str | Path, schema: Schema, slice_index: int = 0) -> Array:
    """An annotator's mask as uint8 class indices at the model's size; of a NIfTI mask, one slice."""
    if not Path(path).is_file():
        raise InputError(f"The mask {path} does not exist.")
    known = [list(same) for same in schema.mask_values]
    every = {value for same in known for value in same}
    if len(known) == 2 and known[0] == ["0"]:
        known[1] += sorted({"1", "255"} - every - {schema.ignore_value})
    legend = Legend(known, schema.ignore_value)
    if files.has_suffix(path, files.VOLUMES):
        slices = volumes.read_mask(str(path), None)
        if slice_index >= len(slices.places):
            raise InputError(f"The mask {path} has {len(slices.places)} slices, too few for its image.")
        mask = Mask(slices.places[slice_index], slices.values)
    else:
        mask = read_file(path, legend)
    if not set(mask.values) <= set(legend.values):
        meant = ", ".join(f"{same[0]} for {name}" for same, name in zip(known, schema.classes, strict=True))
        raise InputError(f"The mask {path} holds {listed(mask.values)}. Use {meant}.")
    return to_classes(mask, schema.model_copy(update={"mask_values": known}))
