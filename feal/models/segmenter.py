"""Segmentation by a pretrained encoder: a decoder turns its feature maps into features for each pixel."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from feal.models import runtime
from feal.models.layers import Standardise, resized
from feal.models.network import Network
from feal.schema import Schema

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
            first, *others = [part for source, part in arriving if source == level]
            others += [self.narrow[step - 1](x)] if step else []
            x = self.mix[step](sum((resized(part, first.shape[2:]) for part in others), first))
        return resized(x, images.shape[2:])


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    # Not BatchNorm: that centres each site on its own images, which the averaged model then cannot do.
    norm = nn.GroupNorm(math.gcd(outputs, 4) if outputs > 4 else 1, outputs)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), norm, nn.ReLU(inplace=True))


class EncoderDecoder(nn.Module):
    """A backbone that gives `width` features for each pixel."""

    def __init__(self, encoder: nn.Module, maps: Sequence[Shape], schema: Schema, width: int | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.scaling = Standardise(list(schema.mean), list(schema.std))
        self.decoder = Decoder(schema.shape, maps, width or WIDTH)
        self.width = self.decoder.width

    def forward(self, images: Tensor) -> Tensor:
        return self.with_maps(images)[0]

    def with_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.encoder(images)
        return self.decoder(self.scaling(images), maps), maps


class Segmenter(Network):
    """A network whose backbone is an encoder with a decoder."""

    backbone: EncoderDecoder

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """An image's vector is the mean of the encoder's last map, beside its mean over the foreground.

        The decoder's last features hold little but the mask, and could not tell unlike images apart.
        """
        with runtime.precision(inputs.device, self.precision if self.training else "float32"):
            features, maps = self.backbone.with_maps(inputs)
        alpha, deepest = self.head.alpha(self.head(features.float()).double()), maps[-1].float()
        foreground = 1 - alpha[:, :1] / alpha.sum(dim=1, keepdim=True)
        weight = resized(foreground.float(), deepest.shape[2:]) + 1e-6
        inside = (weight * deepest).sum(dim=(2, 3)) / weight.sum(dim=(2, 3))
        return alpha, torch.cat([deepest.mean(dim=(2, 3)), inside], dim=1)
