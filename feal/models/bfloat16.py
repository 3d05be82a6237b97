"""A CPU computes in bfloat16, but for the convolutions whose gradients torch then gets wrong.

In torch 2.14, those of 3-D convolutions, and of strided ones over maps one pixel wide, can hold stray memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook


@contextmanager
def on_cpu() -> Iterator[None]:
    spared: set[nn.Module] = set()

    def before(layer: nn.Module, inputs: tuple[Any, ...]) -> Any:
        if not (torch.is_autocast_enabled("cpu") and inputs and _is_unsound(layer, inputs[0])):
            return None
        spared.add(layer)
        torch.set_autocast_enabled("cpu", False)
        return inputs[0].float(), *inputs[1:]

    def after(layer: nn.Module, *_: object) -> None:
        if layer in spared:
            spared.remove(layer)
            torch.set_autocast_enabled("cpu", True)

    with (
        torch.autocast("cpu", torch.bfloat16),
        register_module_forward_pre_hook(before),
        register_module_forward_hook(after),
    ):
        yield


def _is_unsound(layer: nn.Module, maps: torch.Tensor) -> bool:
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        return layer.stride[-1] > 1 and maps.shape[-1] == 1
    return isinstance(layer, nn.Conv3d | nn.ConvTranspose3d)
