"""A frozen encoder for segmentation. Its weights are no part of the model's, so they never travel."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from feal.config import plugins
from feal.data import cache
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.models import encoders, runtime, weights
from feal.models.segmenter import Shape, halvings
from feal.storage import store

FINEST = 3
"""Maps above an eighth of the image's size would be most of the cache, and hold little but edges."""
VERSION = 1
"""Raise this whenever the same weights would give other maps."""


class Frozen(nn.Module):
    """The encoder's coarser maps, always as in evaluation. Its weights are buffers that are not saved."""

    def __init__(self, name: str, pretrained: bool, shape: Shape) -> None:
        super().__init__()
        self.encoder = _create(name, pretrained, shape).eval()
        for module in self.encoder.modules():
            tensors = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
            for key, tensor in tensors:
                delattr(module, key)
                module.register_buffer(key, tensor.detach(), persistent=False)
        found = encoders.shapes_of(self.encoder, name, shape)
        levels = [halvings(shape, map_) for map_ in found]
        self.kept = [index for index, level in enumerate(levels) if level >= min(FINEST, max(levels))]
        self.shapes = [found[index] for index in self.kept]

    def train(self, mode: bool = True) -> "Frozen":
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.encoder(images)
        return [maps[index] for index in self.kept]


class Cached(nn.Module):
    """This replaces `Frozen` during a run. It encodes an image when it is first seen, and keeps its maps in a
    file named by its pixels, so every seed, site and process finds them. The encoder is loaded only then."""

    def __init__(self, name: str, pretrained: bool, shape: Shape, digest: str) -> None:
        super().__init__()
        code = plugins.fingerprint(name) if plugins.is_plugin(name) else name
        self._subject = ["maps", VERSION, code, digest, shape]
        self._encoder: Callable[[], Frozen] = partial(_loaded, name, pretrained, shape, code, digest)
        self.shapes = _shapes(name, shape, code)

    def forward(self, images: Tensor) -> list[Tensor]:
        folder = cache.slot([*self._subject, images.device.type])
        rows = torch.from_numpy(np.stack([self._row(image, folder) for image in images.detach()]))
        parts = rows.to(images.device).float().split([c * h * w for c, h, w in self.shapes], dim=1)
        return [
            part.reshape(-1, h, w, c).permute(0, 3, 1, 2)
            for part, (c, h, w) in zip(parts, self.shapes, strict=True)
        ]

    def _row(self, image: Tensor, folder: Path) -> Array:
        values = image.cpu().numpy()
        for kind in "u1", "u2":  # Images are stored in 8 bits, and scans in 16.
            white = np.float32(np.iinfo(kind).max)
            pixels = np.rint(white * values).astype(kind, order="C")
            if np.array_equal(pixels / white, values):
                break
        else:
            return self._encode(image)  # It is warped or blended at random, and will never come again.
        file = folder / f"{hashlib.sha256(pixels.data).hexdigest()[:32]}.maps"
        with suppress(FileNotFoundError):
            if len(row := np.fromfile(file, "<f2")) == sum(c * h * w for c, h, w in self.shapes):
                return row
        store.write_bytes(file, (row := self._encode(image)).tobytes())
        cache.Advances.count += 1
        return row

    @torch.no_grad()
    def _encode(self, image: Tensor) -> Array:
        """One image at a time, because kernels round differently at different batch sizes."""
        with torch.autocast(image.device.type, enabled=False):
            maps = self._encoder().to(image.device)(image[None].contiguous())
        row = torch.cat([m.permute(0, 2, 3, 1).flatten() for m in maps]).cpu().numpy()
        if not np.isfinite(row).all():
            raise InputError("The frozen backbone gave features that are not finite numbers.")
        return row.astype("<f2")


def weights_digest(name: str, pretrained: bool, shape: Shape) -> str:
    build = partial(_create, name, pretrained, shape)
    if plugins.is_plugin(name):
        return weights.digest(build())
    return weights.remembered(name, ["maps", VERSION, pretrained, shape[1:]], build)


def _create(name: str, pretrained: bool, shape: Shape) -> encoders.Maps:
    with runtime.seeded(0):
        return encoders.create(name, pretrained, shape)


@lru_cache(maxsize=1)
def _loaded(name: str, pretrained: bool, shape: Shape, code: str, digest: str) -> Frozen:
    """One for all networks of a process. `code` and `digest` keep one that has changed from being reused."""
    return Frozen(name, pretrained, shape)


@lru_cache(maxsize=8)
def _shapes(name: str, shape: Shape, code: str) -> list[Shape]:
    """A server needs these too, and downloads nothing for them."""
    return Frozen(name, False, shape).shapes
