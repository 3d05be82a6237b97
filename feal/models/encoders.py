"""Pretrained networks as encoders for segmentation: from images to feature maps at several depths."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from feal.config import plugins
from feal.errors import InputError, did_you_mean
from feal.models import backbones, dinov2, layers

DEPTHS = (0.5, 0.75, 1.0)
"""How far through a transformer its maps are read. They all have one cell for each patch."""


class Maps(nn.Module):
    """An encoder that gives a list of maps (batch, channels, h, w), each of mean 0 and variance 1."""

    def __init__(self, scaling: nn.Module | None, body: nn.Module) -> None:
        super().__init__()
        self.scaling, self.body = scaling, body
        self.channels_last = getattr(body, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        channels = images.shape[1]
        # Two or four channels are scans of one place, and a colour network looks at each as a grey image.
        scans = channels if self.scaling and channels != 3 else 1
        images = images.reshape(-1, channels // scans, *images.shape[2:])
        found = self.body(self.scaling(images) if self.scaling else images)
        maps = [found] if isinstance(found, Tensor) else list(found)
        maps = [m.permute(0, 3, 1, 2) if self.channels_last else m for m in maps]
        return [functional.group_norm(m, 1).reshape(-1, scans * m.shape[1], *m.shape[2:]) for m in maps]


def create(name: str, pretrained: bool, shape: tuple[int, ...]) -> Maps:
    """A plug-in takes images as they are, and returns one map or several."""
    if plugins.is_plugin(name):
        return Maps(None, backbones.from_plugin(name, shape))
    if name not in dinov2.ARCHITECTURES and not name.startswith("timm:"):
        raise InputError(
            f"model.backbone '{name}' is no pretrained encoder for segmentation. Name \"dinov2-small\", or a "
            f'timm model such as "timm:resnet18.a1_in1k". {did_you_mean(name, dinov2.ARCHITECTURES)}'
        )
    with backbones.loading(name, pretrained):
        if name in dinov2.ARCHITECTURES:
            whole = layers.WholePatches(shape[1:], dinov2.PATCH)
            model = dinov2.transformer(name, pretrained, whole.size)
            body = whole.before(_blocks_of(model))
        else:
            model = body = backbones.for_whole_patches(partial(_timm, name, pretrained), shape[1:])
        return Maps(layers.Standardise(*backbones.expected_by(model)), body)


@torch.no_grad()
def shapes_of(encoder: nn.Module, name: str, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    wanted = "An encoder returns one map (batch, channels, h, w), or a list of them."
    try:
        shapes = [tuple(m.shape[1:]) for m in encoder.eval()(torch.zeros(1, *shape))]
    except Exception as error:
        raise InputError(f"model.backbone '{name}' cannot take inputs of shape {shape}: {error}") from error
    if not shapes or any(len(map_) != 3 for map_ in shapes):
        raise InputError(f"model.backbone '{name}' gives features of shape {shapes}. {wanted}")
    return shapes


def _blocks_of(transformer: Any) -> nn.Module:
    from timm.models._features import FeatureGetterNet

    return FeatureGetterNet(transformer, tuple(_spread(transformer.blocks)), norm=True)


def _timm(name: str, pretrained: bool, size: tuple[int, ...]) -> nn.Module:
    build = partial(backbones.from_timm, name, size, pretrained=pretrained, features_only=True)
    model: Any = build()
    stages = model.feature_info.info
    if len({stage["reduction"] for stage in stages}) > 1:
        staged: nn.Module = model
        return staged
    return build(out_indices=_spread(stages))


def _spread(blocks: Sequence[object]) -> list[int]:
    return sorted({max(round(depth * len(blocks)) - 1, 0) for depth in DEPTHS})
