"""A case is one image or scan with its channels and masks. This module reads its files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from feal.data.media import file_warnings, images, masks, volumes
from feal.data.media.intensity import IntensityScale
from feal.errors import InputError
from feal.maths.arrays import Array


@dataclass(frozen=True)
class Case:
    """A decoded case holds its slices, its mask, and the warnings about its files."""

    pixels: Array
    """uint8, (slices, C, H, W)."""
    mask: masks.Mask | None = None
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CaseReader:
    """A case reader brings each case to one shape and one intensity scale."""

    shape: tuple[int, ...]
    scale: IntensityScale
    legend: masks.Legend

    def picture(self, paths: Sequence[str], mask_paths: Sequence[str]) -> Case:
        shape = self.shape if len(paths) == 1 else (1, *self.shape[1:])
        pictures = [images.read(path, 2 * max(shape[1:]), self.scale.declared) for path in paths]
        channels, said = [], list[str]()
        for picture in pictures:
            pages = picture.pages
            if (numbers := picture.numbers) is not None:
                scaled, on_scale = self.scale.apply(numbers)
                pages, said = list(map(Image.fromarray, scaled)), said + on_scale
            channels.append(np.stack([images.fit(page, shape) for page in pages]))
            said += picture.remarks
        _require_one_size(channels, paths)
        found = [self._mask_on(pictures[0], path) for path in mask_paths]
        return self._case(np.concatenate(channels, axis=1), found, paths[0], said)

    def _mask_on(self, picture: images.Picture, path: str) -> masks.Mask:
        drawn = images.read(path)
        mask = masks.of_picture(drawn, path, self.legend)
        places, said = mask.places, list(drawn.remarks)
        is_sideways = drawn.orientation == 1 and picture.orientation > 4
        if is_sideways and not images.same_aspect(drawn.size, picture.size):
            places = images.turned(places, picture.orientation)
            said.append(file_warnings.TURNED)
        elif drawn.orientation != picture.orientation:
            said.append(file_warnings.ORIENTATION)
        if len(places) != len(picture.pages):
            raise _misfit(path, places.shape, (len(picture.pages), *picture.size))
        if not images.same_aspect(places.shape[1:], picture.size):
            raise _misfit(path, drawn.size, picture.size)
        if places.shape[1:] != picture.size:
            said.append(file_warnings.RESIZED)
        return replace(mask, places=places, remarks=tuple(said)).resized(self.shape[1:])

    def volume(self, paths: Sequence[str], mask_paths: Sequence[str]) -> Case:
        channels = [channel for path in paths for channel in volumes.read_channels(path, self.scale.declared)]
        _require_one_size(channels, paths)
        pixels = np.stack([images.resize(channel, self.shape[1:]) for channel in channels], axis=1)
        found = []
        for path in mask_paths:
            mask = volumes.read_mask(path, paths[0])
            if mask.places.shape != channels[0].shape:
                raise _misfit(path, mask.places.shape, channels[0].shape)
            found.append(mask.resized(self.shape[1:]))
        aligned = all(volumes.share_a_grid(paths[0], other) for other in paths[1:])
        return self._case(pixels, found, paths[0], [] if aligned else [file_warnings.CHANNELS])

    def _case(self, pixels: Array, found: list[masks.Mask], path: str, said: list[str]) -> Case:
        have, need = pixels.shape[1], self.shape[0]
        # Grey may stand for colour, but no scan for another.
        if have != need and (have, need) != (1, 3):
            raise InputError(f"{path} gives {have} channels where {need} are needed. Give each of them.")
        mask = masks.merged(found, path, self.legend)
        said = [*said, *(mask.remarks if mask else ()), *[file_warnings.MERGED] * (len(found) > 1)]
        return Case(pixels.repeat(need // have, axis=1), mask, said)


def _require_one_size(channels: list[Array], paths: Sequence[str]) -> None:
    if len({channel.shape for channel in channels}) > 1:
        raise InputError(f"The channels {', '.join(paths)} differ in size. Resample them to one grid.")


def _misfit(path: str, mask: tuple[int, ...], image: tuple[int, ...]) -> InputError:
    drawn, shown = ("×".join(map(str, shape)) for shape in (mask, image))
    return InputError(f"The mask {path} is {drawn}, but its image is {shown}. Check that they are a pair.")
