"""The built-in backbones. Each maps inputs to features (batch, D); the U-Net to (batch, D, H, W).

The CNN and the U-Net take images, or volumes with 3-D convolutions.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class MLP(nn.Sequential):
    """Two hidden layers, on inputs of any shape."""

    def __init__(self, shape: tuple[int, ...], width: int = 128) -> None:
        sizes = math.prod(shape), width, width
        layers = (nn.Sequential(nn.Linear(i, o), nn.ReLU(inplace=True)) for i, o in pairwise(sizes))
        super().__init__(nn.Flatten(), *layers)


def cnn(shape: tuple[int, ...], width: int = 24) -> nn.Module:
    """Three to five blocks that widen the features, and halve the image until about 4 × 4 is left."""
    halvings = min(round(math.log2(max(shape[1:]) / 4)), 5)
    strides = [1] * (3 - halvings) + [2] * halvings
    sizes = [shape[0], *(width * 2 ** min(level, 2) for level in range(len(strides)))]
    # Not BatchNorm: that centres each site on its own images, which the averaged model then cannot do.
    blocks = [
        _convolution(len(shape) - 1, i, o, stride, nn.GroupNorm(math.gcd(o, 4), o))
        for (i, o), stride in zip(pairwise(sizes), strides, strict=True)
    ]
    return nn.Sequential(*blocks, _Peaks() if len(shape) == 4 else nn.AdaptiveAvgPool2d(4), nn.Flatten())


def cnn4(shape: tuple[int, ...], width: int = 64) -> nn.Module:
    """LoGo's network (Kim et al., 2023) is four times a convolution, BatchNorm, ReLU and max pooling.

    Pooling before the ReLU gives the same values from a quarter of the work, and BatchNorm would cancel a
    convolution's bias. An image of under 16 pixels is halved only for as long as it can be.
    """
    blocks = [
        nn.Sequential(
            nn.Conv2d(channels, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.MaxPool2d(2) if min(shape[1:]) >> level > 1 else nn.Identity(),
            nn.ReLU(inplace=True),
        )
        for level, channels in enumerate((shape[0], width, width, width))
    ]
    return nn.Sequential(*blocks, nn.Flatten())


class _Peaks(nn.Module):
    """Each channel's mean and maximum. A few scans cannot teach a finding anew in each of 64 places."""

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps.mean(dim=(2, 3, 4)), maps.amax(dim=(2, 3, 4))], dim=1)


def fcn(shape: tuple[int, ...], width: int = 32) -> nn.Module:
    """A fully convolutional network for signals. Pooling to four segments keeps a coarse sense of time."""
    sizes = (shape[0], width, 2 * width, 2 * width, width)
    blocks = [
        nn.Sequential(nn.Conv1d(i, o, kernel, stride, kernel // 2, bias=False), nn.BatchNorm1d(o), nn.ReLU())
        for (i, o), kernel, stride in zip(pairwise(sizes), (7, 5, 5, 3), (2, 2, 2, 1), strict=True)
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool1d(4), nn.Flatten())


class UNet(nn.Module):
    """Up to four levels, from `width` channels to eight times as many. It takes any size."""

    def __init__(self, shape: tuple[int, ...], width: int = 8) -> None:
        super().__init__()
        axes = len(shape) - 1
        levels = 4 if axes == 2 else min(4, (max(shape[1:]) - 1).bit_length())  # Until two voxels are left.
        widths = [width * 2**level for level in range(levels)]
        self.down = nn.ModuleList(_twice(axes, i, o) for i, o in pairwise([shape[0], *widths]))
        self.up = nn.ModuleList(_twice(axes, i + o, o) for i, o in pairwise(widths[::-1]))
        self.halve = (nn.MaxPool3d if axes == 3 else nn.MaxPool2d)(2, ceil_mode=True)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(self.halve(skips[-1]) if skips else x))
        x = skips.pop()
        for block in self.up:
            skip = skips.pop()
            x = block(torch.cat([functional.interpolate(x, size=skip.shape[2:]), skip], dim=1))
        return x


def _convolution(axes: int, inputs: int, outputs: int, stride: int, norm: nn.Module) -> nn.Module:
    convolution = (nn.Conv3d if axes == 3 else nn.Conv2d)(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, norm, nn.ReLU(inplace=True))


def _twice(axes: int, inputs: int, outputs: int) -> nn.Module:
    def norm() -> nn.Module:
        """A batch holds too few volumes for statistics. Under wider groups, a small structure is lost."""
        return nn.GroupNorm(outputs, outputs) if axes == 3 else nn.BatchNorm2d(outputs)

    return nn.Sequential(*(_convolution(axes, i, outputs, 1, norm()) for i in (inputs, outputs)))


class Standardise(nn.Module):
    """It centres and scales each channel of an image or volume. Grey is repeated for a colour network."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 5:
            scaled = (x - self.mean[..., None]) / self.std[..., None]
            return scaled.contiguous(memory_format=torch.channels_last_3d)
        return ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class WholePatches:
    """A hook that enlarges a model's input to the next size that its patches divide."""

    def __init__(self, size: tuple[int, ...], patch: int) -> None:
        self.size = tuple(patch * math.ceil(side / patch) for side in size)

    def before(self, model: nn.Module) -> nn.Module:
        """A hook leaves the model's blocks and the names of its weights where they are."""
        model.register_forward_pre_hook(self)
        return model

    def __call__(self, model: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return resized(inputs[0], self.size)


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(maps.shape[2:]) == tuple(size):
        return maps
    larger: Tensor = functional.interpolate(maps, tuple(size), mode="bilinear")
    return larger
