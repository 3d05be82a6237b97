"""How one sample is laid out: as a row, a signal, a spectrogram, an image, a scan's slice or a volume.

Code that depends on the kind of sample asks its geometry. The spacing and orientation of a sample's file,
and the way back to that file's grid, are known at its site alone: see `feal.data.media.native`.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

Modality = Literal["image", "volume", "audio", "signal", "table"]


@dataclass(frozen=True)
class Geometry:
    """The layout of one sample as a model takes it."""

    shape: tuple[int, ...]

    modality: ClassVar[Modality]
    """The kind's name in settings, messages and stored files."""
    plural: ClassVar[str]
    """What several samples are called."""
    augmentations: ClassVar[tuple[str, ...]]
    """The kinds of `train.augment` that apply."""
    usual_augmentations: ClassVar[tuple[str, ...]] = ()
    is_picture: ClassVar[bool] = False
    """Whether it is stored as bytes, shown as a picture, and can be given to a frozen backbone."""
    has_pixels: ClassVar[bool] = False
    """Whether it holds shades from black to white at places in space, so that it can have a mask."""
    is_flat: ClassVar[bool] = False
    """Whether it is a 2-D image: one that can be mirrored into views, or segmented by a 2-D encoder."""
    is_large: ClassVar[bool] = False
    """Whether few fit in memory, so that batches are counted in voxels and masks are learnt from patches."""

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> tuple[int, ...]:
        """The shape without its channels, which is also the shape of a mask."""
        return self.shape[1:]

    @property
    def is_colour(self) -> bool:
        return self.is_flat and self.channels == 3

    def takes_channels(self, count: int) -> bool:
        """Whether samples with so many channels fit. A grey image may stand for one in colour."""
        return count == self.channels or (self.is_flat and count == 1)

    def counted(self, count: int) -> str:
        """So many samples in words, as in `1,200 images`."""
        return f"{count:,} {self.plural}"


class Row(Geometry):
    """A row of a table has the shape (features,)."""

    modality, plural = "table", "rows"
    augmentations = ("noise",)

    def counted(self, count: int) -> str:
        return f"{super().counted(count)} of {self.shape[0]:,} features"


class Signal(Geometry):
    """A time series has the shape (channels, length)."""

    modality, plural = "signal", "signals"
    augmentations = ("noise", "stretch", "roll")
    usual_augmentations = ("noise",)


class Spectrogram(Geometry):
    """A clip of a recording has the shape (1, mels, frames), with its lowest band first."""

    modality, plural = "audio", "clips"
    augmentations = ("noise", "stretch", "roll", "splice")
    usual_augmentations = ("roll",)
    is_picture = True


class _Pixels(Geometry):
    augmentations = ("mirror", "flip", "warp", "colour", "brightness", "noise", "grain")
    usual_augmentations = ("warp", "colour")
    is_picture = has_pixels = True


class Image(_Pixels):
    """An image has the shape (channels, height, width), and is upright as a viewer shows it."""

    modality, plural = "image", "images"
    is_flat = True


class Slice(Image):
    """One slice of a scan is an image to a model. Only its site knows the scan, and scores that whole."""

    plural = "slices"


class Volume(_Pixels):
    """A scan has the shape (channels, slices, height, width), and is turned as radiologists view it."""

    modality, plural = "volume", "volumes"
    is_large = True

    def counted(self, count: int) -> str:
        return f"{super().counted(count)} at {'×'.join(map(str, self.size))} voxels"


GEOMETRIES: dict[Modality, type[Geometry]] = {
    kind.modality: kind for kind in (Row, Signal, Spectrogram, Image, Volume)
}
