"""A sample's native grid is that of its file. This module leads from there to the model's grid, and back."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from feal.config.data import DataConfig
from feal.data import files
from feal.data.media import images, scans, volumes
from feal.data.media.masks import Legend, Mask, listed_values, of_picture, rgb_of, to_classes
from feal.data.media.placement import Shape, enlarged
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED, Schema, planning
from feal.schema.geometry import Geometry, Slice, Volume


@dataclass(frozen=True)
class NativeImage:
    """A native image lies on its file's grid. One from an array has no `path`, and only the model's grid."""

    path: str = ""
    index: int = 0
    """Which slice it is, if the file holds several."""
    as_scan: bool = False
    """Whether the model takes scans. Only then is a DICOM file of many frames placed by its geometry."""

    @property
    def is_volume(self) -> bool:
        return scans.is_volume(self.path) if self.as_scan and self.path else files.is_volume(self.path)

    @staticmethod
    def stored_shape(shapes: Sequence[Shape], config: DataConfig) -> Shape:
        """Choose the one grid to which samples of these native shapes are all resized."""
        return images.common_shape(shapes, config.image_size)

    def shape(self) -> Shape:
        reader = volumes if self.is_volume else images
        channels, *_, height, width = reader.native_shape(self.path)
        return channels, height, width

    def restored(self, mask: Array) -> Array:
        """Bring class indices from the model's grid to the file's."""
        return images.resize(mask, self.shape()[1:], nearest=True) if self.path else mask

    def mask_file(self, mask: Array, mask_values: list[list[str]]) -> tuple[bytes, str]:
        """Return the content and suffix of a mask's file, with each class in the training masks' value."""
        values = [same[0] for same in mask_values]
        in_colour = any(value.startswith("#") for value in values)
        palette = np.array([rgb_of(value) if in_colour else int(value) for value in values])
        pixels = palette.astype(np.uint8 if palette.max() < 256 else np.uint16)[self.restored(mask)]
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue(), ".png"


class NativeSlice(NativeImage):
    """A native slice is part of a scan or a stack. Its mask is written at the size that it is given."""

    def restored(self, mask: Array) -> Array:
        return mask


class NativeVolume(NativeImage):
    """A native volume is a whole NIfTI file, DICOM series or stack of pages."""

    @staticmethod
    def stored_shape(shapes: Sequence[Shape], config: DataConfig) -> Shape:
        channels = max(shape[0] for shape in shapes)
        median = np.median([shape[1:] for shape in shapes], axis=0)
        if median[0] < 2:
            raise InputError(
                f"data.unit is volume, but {config.source} holds 2-D images. Give NIfTI files, TIFF stacks, "
                "or a folder for each DICOM series."
            )
        return channels, *planning.stretched_volume(median, config)

    def shape(self) -> Shape:
        if self.is_volume:
            return volumes.native_shape(self.path)
        channels, *size = images.native_shape(self.path)
        return channels, len(images.read(self.path).pages), *size

    def restored(self, mask: Array) -> Array:
        return enlarged(mask, self.shape()[1:]) if self.path else mask

    def mask_file(self, mask: Array, mask_values: list[list[str]]) -> tuple[bytes, str]:
        numbers = [next((int(v) for v in same if v[0] != "#"), i) for i, same in enumerate(mask_values)]
        values = np.array(numbers, np.result_type(*map(np.min_scalar_type, numbers)))
        scan = self.path if self.is_volume else None
        return volumes.as_nifti(values[self.restored(mask)], scan), ".nii.gz"


def kind_for(geometry: Geometry) -> type[NativeImage]:
    kinds: dict[type[Geometry], type[NativeImage]] = {Slice: NativeSlice, Volume: NativeVolume}
    return kinds.get(type(geometry), NativeImage)


def slice_of(sample: str) -> int:
    """Return the number in an id such as `scan.nii#012`, or else 0."""
    number = sample.rpartition("#")[2].rstrip("+")
    return int(number) if "#" in sample and number.isdecimal() else 0


def shown_slice(slices: int, mask: Array | None = None) -> int:
    """Choose the slice that stands for a volume: that with the most foreground, or the middle one."""
    areas = np.zeros(1) if mask is None else ((mask > 0) & (mask != IGNORED)).sum(axis=(1, 2))
    return int(areas.argmax()) if areas.any() else slices // 2


def read_mask(path: str | Path, schema: Schema, slice_index: int = 0) -> Array:
    """Read an annotator's mask as uint8 class indices, at its file's size.

    Of a volume or a stack, only one slice is taken, unless the model takes it whole.
    """
    if not Path(path).is_file():
        raise InputError(f"The mask {path} does not exist.")
    known = [list(same) for same in schema.mask_values]
    every = {value for same in known for value in same}
    if len(known) == 2 and known[0] == ["0"]:
        known[1] += sorted({"1", "255"} - every - {schema.ignore_value})
    legend = Legend(known, schema.ignore_value)
    is_volume = files.has_suffix(path, files.VOLUMES)
    found = volumes.read_mask(str(path), None) if is_volume else of_picture(images.read(path), path, legend)
    is_whole = not schema.geometry.is_flat
    slice_index = 1 if is_whole else slice_index if is_volume or len(found.places) > 1 else 0
    if slice_index >= len(found.places):
        raise InputError(f"The mask {path} has {len(found.places)} slices, too few for its image.")
    mask = Mask(found.places if is_whole else found.places[slice_index], found.values)
    if not set(mask.values) <= set(legend.values):
        meant = ", ".join(f"{same[0]} for {name}" for same, name in zip(known, schema.classes, strict=True))
        raise InputError(f"The mask {path} holds {listed_values(mask.values)}. Use {meant}.")
    return to_classes(mask, schema.model_copy(update={"mask_values": known}))


def require_pair(mask: Path, image: str) -> None:
    """Refuse a mask that does not lie on its image. A picture's may be drawn at another scale."""
    is_volume = (scans.is_volume if files.has_suffix(mask, files.VOLUMES) else files.is_volume)(image)
    if files.has_suffix(mask, files.VOLUMES) != is_volume:
        raise InputError(f"the mask of {image} should be {'a NIfTI file' if is_volume else 'a picture'}.")
    if is_volume:
        alone, beside = (volumes.read_mask(str(mask), reference).places for reference in (None, image))
        if not np.array_equal(alone, beside):
            raise InputError(f"the mask {mask} is not placed as {image} is. Save it with that file's affine.")
        drawn, shown = alone.shape, volumes.native_shape(image)[1:]
        fits = drawn == shown
    else:
        answer, picture = images.read(mask), images.read(image)
        if len(answer.pages) not in (1, len(picture.pages)):
            raise InputError(
                f"the mask {mask} has {len(answer.pages)} pages, unlike {image}. Are they a pair?"
            )
        drawn, shown = answer.size, picture.size
        fits = images.same_aspect(drawn, shown)
    if not fits:
        sizes = ["×".join(map(str, shape)) for shape in (drawn, shown)]
        raise InputError(f"the mask {mask} is {sizes[0]}, but {image} is {sizes[1]}. Are they a pair?")
