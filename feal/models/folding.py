"""A frozen network is rewritten to give the same features sooner, and is checked against the original."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import product

import torch
from torch import Tensor, nn

TOLERANCE = 1e-4
"""A rewritten network's features may differ by this share of the largest, which rounding does not reach."""


@torch.no_grad()
def fastest(
    network: nn.Module, probe: Tensor, run: Callable[[nn.Module, Tensor], Tensor]
) -> nn.Module | None:
    """Give the fastest copy that agrees with the network on the probe, or None if no copy does."""
    # A hook may note things outside its module, where the copies' threads would overwrite each other.
    if any(module._forward_hooks or module._forward_pre_hooks for module in network.modules()):
        return None
    for channels_last, fold in product([True, False] if probe.is_cpu else [False], [True, False]):
        with suppress(Exception):  # A plug-in may hold what cannot be copied, or `view` its maps.
            changed = replica(network)
            if fold:
                _fold_batch_norm(changed, lambda net: run(net, probe))
            if channels_last:
                _store_channels_last(changed)
            found, expected = run(changed, probe), run(network, probe)
            if (found - expected).abs().max() <= TOLERANCE * expected.abs().max():
                return changed
    return None


def replica(network: nn.Module) -> nn.Module:
    """Copy a network's modules, but share its weights."""
    return copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})


def _fold_batch_norm(network: nn.Module, run: Callable[[nn.Module], object]) -> None:
    """Merge each BatchNorm into the convolution whose output it takes. A trial run shows the pairs."""
    outputs: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: dict[nn.Module, nn.Conv2d] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            outputs.append((module, output))
        else:
            pairs.update((module, convolution) for convolution, made in outputs if made is inputs[0])

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
                hooks.enter_context(module.register_forward_hook(note))
        run(network)
    for name, norm in list(network.named_modules()):
        if norm in pairs:
            fused = nn.utils.fuse_conv_bn_eval(pairs[norm], norm)
            pairs[norm].weight, pairs[norm].bias = fused.weight, fused.bias
            # timm's BatchNormAct2d holds the activation that follows it.
            network.set_submodule(name, nn.Sequential(*norm.children()) or nn.Identity())


def _store_channels_last(network: nn.Module) -> None:
    """`Module.to` would change the weights in place, and the original shares them."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight = nn.Parameter(module.weight.to(memory_format=torch.channels_last), False)
