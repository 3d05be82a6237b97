"""A pretrained encoder, a decoder and a head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from feal.models import decoder, layers, runtime
from feal.models.decoder import Decoder, Shape
from feal.models.network import Network
from feal.schema import Schema


class EncoderDecoder(nn.Module):
    """A backbone that gives `width` features for each pixel."""

    def __init__(self, encoder: nn.Module, maps: Sequence[Shape], schema: Schema, width: int | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.scaling = layers.Standardise(list(schema.mean), list(schema.std))
        self.decoder = Decoder(schema.shape, maps, width or decoder.WIDTH)
        self.width = self.decoder.width

    def forward(self, images: Tensor) -> Tensor:
        return self.with_maps(images)[0]

    def with_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.encoder(images)
        return self.decoder(self.scaling(images), maps), maps


class Segmenter(Network):
    backbone: EncoderDecoder

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """An image's vector is the mean of the encoder's last map, beside its mean over the foreground.

        The decoder's last features hold little but the mask, and could not tell unlike images apart.
        """
        with runtime.precision(inputs.device, self.training):
            features, maps = self.backbone.with_maps(inputs)
        alpha, deepest = self.head.alpha(self.head(features.float()).double()), maps[-1].float()
        foreground = 1 - alpha[:, :1] / alpha.sum(dim=1, keepdim=True)
        weight = layers.resized(foreground.float(), deepest.shape[2:]) + 1e-6
        inside = (weight * deepest).sum(dim=(2, 3)) / weight.sum(dim=(2, 3))
        return alpha, torch.cat([deepest.mean(dim=(2, 3)), inside], dim=1)
