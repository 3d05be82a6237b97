"""Augmentation of a whole batch on its device, with other random values for each sample.

torchvision's transforms draw once per call, so they would need a call for every image.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Batch = tuple[Tensor, Tensor]

DEGREES, ZOOM, SHIFT = 10, 0.1, 0.1
LIGHT = 0.15
STRETCH = (0.015, *[0.06] * 6, 0.015)
"""How far evenly spaced points of a signal may move, as shares of its length."""


def augment(inputs: Tensor, targets: Tensor, kinds: Sequence[str], noise: float = 1) -> Batch:
    """`noise` is the deviation of the kind of that name."""
    if "warp" in kinds:  # It reflects at no extra cost.
        reflected_axes = 2 if "flip" in kinds else int("mirror" in kinds)
        inputs, targets = _warp(inputs, targets, reflected_axes)
        kinds = [kind for kind in kinds if kind not in ("mirror", "flip", "warp")]
    for kind in kinds:
        change = partial(_noise, deviation=noise) if kind == "noise" else _KINDS[kind]
        inputs, targets = change(inputs, targets)
    return inputs, targets


def _uniform(inputs: Tensor, low: float, high: float) -> Tensor:
    """One value per sample, shaped to broadcast over it."""
    return inputs.new_empty(len(inputs), *[1] * (inputs.ndim - 1)).uniform_(low, high)


def _are_masks(targets: Tensor) -> bool:
    return targets.ndim > 2


def _reflect(inputs: Tensor, targets: Tensor, axis: int = -1) -> Batch:
    chosen = _uniform(inputs, 0, 1) < 0.5
    if _are_masks(targets):
        targets = torch.where(chosen[:, 0], targets.flip(axis), targets)
    return torch.where(chosen, inputs.flip(axis), inputs), targets


def _flip(inputs: Tensor, targets: Tensor) -> Batch:
    return _reflect(*_reflect(inputs, targets), axis=-2)


def _warp(inputs: Tensor, targets: Tensor, reflected_axes: int = 0) -> Batch:
    """A small rotation, zoom and shift, alike in all slices of a volume. A mask follows its image."""
    angle, zoom, x, y = inputs.new_empty(4, len(inputs)).uniform_(-1, 1)
    angle, zoom = angle * math.radians(DEGREES), 1 + ZOOM * zoom
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    matrices = torch.stack([cos, -sin, SHIFT * x, sin, cos, SHIFT * y], dim=1).view(-1, 2, 3)
    matrices[:, :reflected_axes] *= 2 * inputs.new_empty(len(inputs), reflected_axes, 1).bernoulli_() - 1
    grid = _grid(matrices, *inputs.shape[-2:])

    def moved(planes: Tensor, mode: str) -> Tensor:
        stacked = planes.reshape(len(planes), -1, *planes.shape[-2:])
        return functional.grid_sample(stacked, grid, mode, "border", False).view(planes.shape)

    if _are_masks(targets):
        targets = moved(targets.float(), "nearest").long()
    return moved(inputs, "bilinear"), targets


def _grid(matrices: Tensor, height: int, width: int) -> Tensor:
    """torch's `affine_grid` as a sum of rows and columns, which is many times faster on a CPU."""
    y, x = ((2 * torch.arange(size, device=matrices.device) + 1) / size - 1 for size in (height, width))
    across, down, shift = matrices[..., None, None].unbind(dim=2)
    return (across * x + (down * y[:, None] + shift)).permute(0, 2, 3, 1)


def _colour(inputs: Tensor, targets: Tensor) -> Batch:
    """Brightness and contrast."""
    grey = inputs.mean(dim=tuple(range(1, inputs.ndim)), keepdim=True)
    contrast, brightness = (_uniform(inputs, 1 - LIGHT, 1 + LIGHT) for _ in range(2))
    changed = torch.addcmul(grey * (1 - contrast) * brightness, inputs, contrast * brightness)
    return changed.clamp_(0, 1), targets


def _brightness(inputs: Tensor, targets: Tensor) -> Batch:
    """Hybrid-EDL's gain and offset for skin images, on half of the samples."""
    changed = inputs * _uniform(inputs, 0.9, 0.95) + _uniform(inputs, 0.05, 0.1)
    return torch.where(_uniform(inputs, 0, 1) < 0.5, changed.clamp_(0, 1), inputs), targets


def _noise(inputs: Tensor, targets: Tensor, deviation: float = 1) -> Batch:
    return inputs.add(torch.randn_like(inputs), alpha=deviation), targets


def _grain(inputs: Tensor, targets: Tensor) -> Batch:
    """Noise of a random size, from none up to each channel's own deviation, so that it suits any contrast."""
    planes = inputs.flatten(2)
    deviation = (planes - planes.mean(dim=2, keepdim=True)).square_().mean(dim=2, keepdim=True).sqrt_()
    noisy = planes.addcmul(torch.randn_like(planes), deviation * _uniform(planes, 0, 1))
    return noisy.view(inputs.shape), targets


def _stretch(inputs: Tensor, targets: Tensor) -> Batch:
    """Play some parts of a signal faster, and others slower."""
    length = inputs.shape[-1]
    moves = inputs.new_empty(len(inputs), 1, len(STRETCH)).uniform_(-1, 1) * inputs.new_tensor(STRETCH)
    drift = functional.interpolate(length * moves, length, mode="linear", align_corners=True)
    time = (torch.arange(length, device=inputs.device) + drift).clamp(0, length - 1).expand_as(inputs)
    before, after = inputs.gather(-1, time.floor().long()), inputs.gather(-1, time.ceil().long())
    return torch.lerp(before, after, time.frac()), targets


def _roll(inputs: Tensor, targets: Tensor) -> Batch:
    """Start anywhere in time, and wrap around."""
    length = inputs.shape[-1]
    time = torch.arange(length, device=inputs.device) + _uniform(inputs, 0, length).long()
    return inputs.gather(-1, (time % length).expand_as(inputs)), targets


def _splice(inputs: Tensor, targets: Tensor) -> Batch:
    """Join each clip's start to the end of a random clip of its class from the same batch."""
    same = (targets[:, None] == targets[None, :]).reshape(len(targets), len(targets), -1).all(dim=2)
    partner = (same + torch.rand(same.shape, device=inputs.device)).argmax(dim=1)
    time = torch.linspace(0, 1, inputs.shape[-1], device=inputs.device)
    return torch.where(time < _uniform(inputs, 0.25, 0.75), inputs, inputs[partner]), targets


_KINDS: dict[str, Callable[[Tensor, Tensor], Batch]] = {
    "mirror": _reflect,
    "flip": _flip,
    "colour": _colour,
    "brightness": _brightness,
    "grain": _grain,
    "stretch": _stretch,
    "roll": _roll,
    "splice": _splice,
}
