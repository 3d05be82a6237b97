"""FEAL's loss on a chain of linear layers, differentiated by hand with the kernels that autograd would call.

For an MLP, or a head on frozen features, building and walking the graph costs more than the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from feal.maths.evidential import SLOPES, Slope, Terms
from feal.models import Network, heads
from feal.models.layers import Standardise
from feal.models.objective import Batch, Step
from feal.targets.losses import ANNEALING_ROUNDS

_through_relu = torch.ops.aten.threshold_backward.default


class _Layer:
    """Views of a linear layer's weights that autograd does not watch."""

    def __init__(self, linear: nn.Linear) -> None:
        self.parameters = linear.weight, linear.bias
        self.weight, self.bias = linear.weight.detach(), linear.bias.detach()
        self.transposed = self.weight.T


@dataclass(frozen=True)
class Dense:
    scaling: Sequence[nn.Module]
    layers: Sequence[_Layer]
    """With a ReLU between each two."""
    slope: Slope

    @classmethod
    def of(cls, network: Network) -> Self | None:
        """None unless it is exactly such a network, on the CPU, with no code of a user's in it."""
        head, modules = network.head, network.backbone.named_modules(remove_duplicate=False)
        if type(network) is not Network or type(head) is not heads.Evidential or head.evidence not in SLOPES:
            return None
        parts = [module for _, module in modules if type(module) not in (nn.Sequential, nn.Identity)]
        scaling = [parts.pop(0)] if parts and type(parts[0]) is Standardise else []
        is_chain = list(map(type, parts)) == [nn.Flatten, *[nn.Linear, nn.ReLU] * (len(parts) // 2)]
        is_chain = is_chain and parts[0].start_dim == 1 and len(set(parts)) == len(parts)
        linear = [module for module in (*parts, head.linear) if isinstance(module, nn.Linear)]
        is_plain = all(
            p is not None and p.is_cpu and p.requires_grad for m in linear for p in (m.weight, m.bias)
        )
        is_watched = any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())
        fits = is_chain and is_plain and not (is_watched or network.dropout.p or network.target.per_pixel)
        return cls(scaling, list(map(_Layer, linear)), SLOPES[head.evidence]) if fits else None

    def __call__(self, network: Network, batch: Batch, step: Step) -> None:
        """Sets every parameter's gradient."""
        *hidden, last = self.layers
        inputs = [(self.scaling[0].forward(batch.inputs) if self.scaling else batch.inputs).flatten(1)]
        for layer in hidden:
            inputs.append(torch.addmm(layer.bias, inputs[-1], layer.transposed).relu_())
        logits = torch.addmm(last.bias, inputs[-1], last.transposed).numpy()
        regulariser = network.target.regulariser if step.regulariser is None else step.regulariser
        weights = regulariser * min(1, step.round / ANNEALING_ROUNDS), regulariser
        terms = Terms(logits, self.slope, batch.targets.numpy(), step.shares.numpy(), *weights)
        upstream = torch.from_numpy(terms.gradient())
        for layer in reversed(self.layers):
            below, (weight, bias) = inputs.pop(), layer.parameters
            weight.grad, bias.grad = upstream.t().mm(below), upstream.sum(0)
            if inputs:
                upstream = _through_relu(upstream.mm(layer.weight), below, 0)
