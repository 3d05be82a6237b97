"""A backbone to copy: `feal run --set model.backbone=strategies/backbone.py:group_norm_cnn`."""

from torch import nn


def group_norm_cnn(shape: tuple[int, ...]) -> nn.Module:
    """For images of `shape` (channels, height, width). GroupNorm has no statistics to average."""
    channels, _, _ = shape
    return nn.Sequential(
        _block(channels, 16, stride=1),
        _block(16, 32, stride=2),
        _block(32, 64, stride=2),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
    )


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.GroupNorm(4, outputs), nn.ReLU()
    )
