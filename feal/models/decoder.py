"""From an encoder's feature maps to features for each pixel."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from feal.models.layers import resized

Shape = tuple[int, ...]

WIDTH = 64
DROPPED = 0.1
"""The share of an encoder's channels that is hidden from each sample in training."""


def halvings(image: Shape, features: Shape) -> int:
    """How many times coarser than the image a map is, as a power of two."""
    return max(round(math.log2(max(image[1:]) / max(features[1:]))), 0)


class Decoder(nn.Module):
    """The rising half of a U-Net, with `width` channels at an eighth of the image's size and below.

    It adds two maps of its own, at a half and a quarter of that size. They hold the detail that a
    transformer, with one cell for each patch, has not.
    """

    def __init__(self, image: Shape, maps: Sequence[Shape], width: int = WIDTH) -> None:
        super().__init__()
        self.levels = [halvings(image, shape) for shape in maps]
        widths = {
            level: width if level > 2 else max(width >> (4 - level), 8) for level in (*self.levels, 1, 2)
        }
        self.rising = sorted(widths, reverse=True)
        falling = [widths[level] for level in self.rising]
        self.width = falling[-1]
        self.down = nn.ModuleList(_block(i, o, 2) for i, o in pairwise([image[0], widths[1], widths[2]]))
        self.skips = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(DROPPED), nn.Conv2d(channels, widths[level], 1))
            for (channels, *_), level in zip(maps, self.levels, strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(i, o, 1) for i, o in pairwise(falling))
        self.mix = nn.ModuleList(_block(size, size) for size in falling)
        self.mix[0] = nn.Sequential(self.mix[0], _block(falling[0], falling[0]))

    def forward(self, images: Tensor, maps: Sequence[Tensor]) -> Tensor:
        half = self.down[0](images)
        arriving = [(1, half), (2, self.down[1](half))]
        arriving += [(level, skip(m)) for level, skip, m in zip(self.levels, self.skips, maps, strict=True)]
        x = images
        for step, level in enumerate(self.rising):
            first, *others = [part for own, part in arriving if own == level]
            others += [self.narrow[step - 1](x)] if step else []
            x = self.mix[step](sum((resized(part, first.shape[2:]) for part in others), first))
        return resized(x, images.shape[2:])


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    # Not BatchNorm: that centres each site on its own images, which the averaged model then cannot do.
    norm = nn.GroupNorm(math.gcd(outputs, 4) if outputs > 4 else 1, outputs)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), norm, nn.ReLU(inplace=True))
