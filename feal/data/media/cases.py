"""A case is one image or scan with its channels and masks. This module reads it onto the model's grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import truediv

import numpy as np
from PIL import Image

from feal.data import cache, files
from feal.data.limits import MAX_WINDOWED_VOXELS
from feal.data.media import dicom, file_warnings, images, masks, scans, volumes
from feal.data.media.intensity import IntensityScale
from feal.data.media.placement import NO_SPACING, ModelGrid, Placement, Shape
from feal.data.media.scans import Scan
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Levels


@dataclass(frozen=True)
class Case:
    """A decoded case holds its samples, which are one image or volume, or each slice of a scan."""

    pixels: Array
    """(samples, C, ...) on the model's grid: uint16 for scans, and else uint8."""
    digests: Array
    placement: Placement
    spacing: tuple[float, ...] = NO_SPACING
    oversize: Array | None = None
    """The same pixels at the model's spacing, where its grid cannot hold them."""
    mask: masks.Mask | None = None
    """(samples, ...), without padding."""
    remarks: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The files in its series' folders that are not slices."""


@dataclass(frozen=True)
class CaseReader:
    """A case reader brings each case to one grid and one intensity scale."""

    channels: int
    grid: ModelGrid
    scale: IntensityScale
    legend: masks.Legend
    segmented: bool
    delivers: bool
    """Whether masks are delivered and scored on their own grids."""
    plainly: bool
    """Whether headers are read plainly: see `ReadRequest.plainly`."""

    @property
    def windows(self) -> list[Levels | None] | None:
        """Each channel's window, if the model takes scans."""
        return self.grid.plan.windows if self.grid.plan else None

    @property
    def _is_whole(self) -> bool:
        return len(self.grid.size) == 3

    def read(self, paths: Sequence[str], mask_paths: Sequence[str]) -> Case:
        path = paths[0]
        is_volume = scans.is_volume(path) if self.windows else files.is_volume(path)
        spacing = scans.spacing(path) if self.grid.plan or is_volume else NO_SPACING
        picture, turn = None, 1 if is_volume else self._turn(path)
        spacing = (spacing[0], spacing[2], spacing[1]) if turn > 4 else spacing
        if self.windows:
            scan = scans.read(paths, colour=(self.channels, len(paths)) == (3, 1))
            scan = replace(scan, channels=[images.turned(channel, turn) for channel in scan.channels])
            size = _one_size(scan.channels, paths)
            case = self.of_scan(scan, path, spacing)
        elif is_volume:
            channels = [one for each in paths for one in volumes.read_channels(each, self.scale.declared)]
            size = _one_size(channels, paths)
            case = self.of_bytes(np.stack(channels, axis=1), size, path, spacing)
        else:
            case, picture = self._of_pictures(paths, spacing, turn)
            size = len(picture.pages), *picture.size
        if is_volume and not all(volumes.share_a_grid(path, other) for other in paths[1:]):
            case.remarks.append(file_warnings.CHANNELS)
        for said, left_out in map(volumes.adjustments, paths if is_volume else ()):
            case.remarks.extend(said)
            case.left_out.extend(left_out)
        found = []
        for other in mask_paths:
            if not is_volume if files.is_volume(other) else files.is_volume(path):
                raise InputError(f"The mask {other} is not the same kind of file as {path}.")
            if files.is_volume(other):
                found.append(_mask_of_volume(other, path, size, self.plainly))
            else:
                found.append(self._mask_on(picture := picture or images.read(path), other))
        return self.with_masks(case, found, path)

    def _turn(self, path: str) -> int:
        """A lone slice is turned upright, unless it has masks, which are drawn on the stored pixels."""
        return 1 if self.plainly or self.segmented or not files.is_dicom(path) else dicom.orientation(path)

    def of_scan(self, scan: Scan, name: str, spacing: tuple[float, ...] = NO_SPACING) -> Case:
        windows = self.windows or []
        self._require_channels(len(scan.channels), name, grey_will_do=False)
        placement = self.grid.place(scan.channels[0].shape[-len(self.grid.size) :], spacing)
        placed: dict[Placement, list[Array]] = {where: [] for where in self._placements(placement)}
        for channel, window in enumerate(windows):
            shades = scan.shades(channel, window)
            for where, channels in placed.items():
                # CT is padded with air, and any other scan with its mean.
                channels.append(
                    where.of_shades(shades[None] if self._is_whole else shades, 0 if window else 0.5)
                )
        pixels = [np.stack(channels, axis=1) for channels in placed.values()]
        said = scan.remarks(windows, are_found=not self.scale.declared)
        return self._case(pixels, scan.digest(), placement, spacing, said)

    def of_bytes(
        self, planes: Array, size: Shape, name: str, spacing: tuple[float, ...] = NO_SPACING
    ) -> Case:
        """`planes` is (slices, C, H, W), of a case whose own slices, height and width are `size`."""
        self._require_channels(have := planes.shape[1], name, grey_will_do=True)
        planes = planes.repeat(self.channels // have, axis=1) if have < self.channels else planes
        placement = self.grid.place(size[-len(self.grid.size) :], spacing)
        samples = planes.swapaxes(0, 1)[None] if self._is_whole else planes
        pixels = [where.of_bytes(samples) for where in self._placements(placement)]
        # A whole volume is known by its voxels at their original size.
        digest = cache.row_digests((planes if self._is_whole else pixels[0])[None])
        return self._case(pixels, digest, placement, spacing, [])

    def with_masks(self, case: Case, found: list[masks.Mask], name: str) -> Case:
        """Add a case's masks, each (slices, H, W), as one."""
        size = case.placement.native if self.delivers or self._is_whole else case.placement.inner
        if not (mask := masks.merged([one.resized(size) for one in found], name, self.legend)):
            return case
        said = [*case.remarks, *mask.remarks, *[file_warnings.MERGED] * (len(found) > 1)]
        return replace(case, mask=replace(mask, places=mask.places.reshape(-1, *size)), remarks=said)

    def _placements(self, placement: Placement) -> list[Placement]:
        """A scan that overflows the grid is also kept at the model's spacing, to be segmented in parts."""
        wide = placement.widened()
        is_kept = placement.overflows and self.segmented and self.delivers
        return [placement, *[wide] * (is_kept and math.prod(wide.grid) <= MAX_WINDOWED_VOXELS)]

    def _case(
        self,
        pixels: list[Array],
        digest: Array,
        placement: Placement,
        spacing: tuple[float, ...],
        said: list[str],
    ) -> Case:
        # Each slice's digest comes from its whole scan, so that blank slices do not tie two scans together.
        digests = digest + np.arange(len(pixels[0]), dtype=np.uint64)
        oversize = pixels[1] if len(pixels) > 1 else None
        is_shrunk = oversize is None and max(map(truediv, placement.unshrunk, placement.inner)) > 1.1
        return Case(
            pixels[0], digests, placement, spacing, oversize, None, said + [file_warnings.SHRUNK] * is_shrunk
        )

    def _of_pictures(
        self, paths: Sequence[str], spacing: tuple[float, ...], turn: int
    ) -> tuple[Case, images.Picture]:
        pictures = [
            images.read(path, 2 * max(self.grid.size), self.scale.declared, self.plainly).turned(turn)
            for path in paths
        ]
        size = len(pictures[0].pages), *pictures[0].size
        flat = size[1:] if self._is_whole else self.grid.place(size[1:], spacing).unshrunk
        channels, said = [], list[str]()
        for picture in pictures:
            pages = picture.pages
            if (numbers := picture.numbers) is not None:
                scaled, on_scale = self.scale.apply(numbers)
                pages, said = list(map(Image.fromarray, scaled)), said + on_scale
            shape = self.channels if len(paths) == 1 else 1, *flat
            channels.append(np.stack([images.fit(page, shape) for page in pages]))
            said += picture.remarks
        _one_size(channels, paths)
        case = self.of_bytes(np.concatenate(channels, axis=1), size, paths[0], spacing)
        return replace(case, remarks=said + case.remarks), pictures[0]

    def _mask_on(self, picture: images.Picture, path: str) -> masks.Mask:
        drawn = images.read(path, plainly=self.plainly)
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
        return replace(mask, places=places, remarks=tuple(said))

    def _require_channels(self, have: int, name: str, grey_will_do: bool) -> None:
        """Grey may stand for colour, but no scan for another."""
        if have != self.channels and not (grey_will_do and (have, self.channels) == (1, 3)):
            raise InputError(
                f"{name} gives {have} channels where {self.channels} are needed. Give each of them."
            )


def _mask_of_volume(path: str, volume: str, size: Shape, plainly: bool) -> masks.Mask:
    mask = volumes.read_mask(path, volume, plainly)
    if mask.places.shape != size:
        raise _misfit(path, mask.places.shape, size)
    return mask


def _one_size(channels: Sequence[Array], paths: Sequence[str]) -> Shape:
    if len({channel.shape for channel in channels}) > 1:
        raise InputError(f"The channels {', '.join(paths)} differ in size. Resample them to one grid.")
    return channels[0].shape


def _misfit(path: str, mask: Shape, image: Shape) -> InputError:
    drawn, shown = ("×".join(map(str, shape)) for shape in (mask, image))
    return InputError(f"The mask {path} is {drawn}, but its image is {shown}. Check that they are a pair.")
