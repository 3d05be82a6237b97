"""FEAL's loss on a chain of linear layers, differentiated by hand with the kernels that autograd would call.

For an MLP, or a head on frozen features, building and walking the graph costs more than the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from feal.maths.evidential import SLOPES, Slope, Terms
from feal.models import Network, heads
from feal.models.objective import Batch, Step
from feal.tasks.losses import ANNEALING_ROUNDS


@dataclass(frozen=True)
class Dense:
    layers: Sequence[tuple[Tensor, Tensor]]
    """Weights and biases, with a ReLU between each two."""
    slope: Slope

    @classmethod
    def of(cls, network: Network) -> Self | None:
        """None unless it is exactly such a network, on the CPU, with no code of a user's in it."""
        head, modules = network.head, network.backbone.named_modules(remove_duplicate=False)
        parts = [module for _, module in modules if type(module) not in (nn.Sequential, nn.Identity)]
        if type(network) is not Network or type(head) is not heads.Evidential or head.evidence not in SLOPES:
            return None
        is_chain = list(map(type, parts)) == [nn.Flatten, *[nn.Linear, nn.ReLU] * (len(parts) // 2)]
        is_chain = is_chain and parts[0].start_dim == 1 and len(set(parts)) == len(parts)
        layers = [(m.weight, m.bias) for m in (*parts, head.linear) if isinstance(m, nn.Linear)]
        is_plain = all(p is not None and p.is_cpu and p.requires_grad for layer in layers for p in layer)
        is_watched = any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())
        fits = is_chain and is_plain and not (is_watched or network.dropout.p or network.task.per_pixel)
        return cls(layers, SLOPES[head.evidence]) if fits else None

    @torch.no_grad()
    def __call__(self, network: Network, batch: Batch, step: Step) -> None:
        """Sets every parameter's gradient."""
        inputs = [batch.inputs.flatten(1)]
        for weight, bias in self.layers[:-1]:
            inputs.append(torch.addmm(bias, inputs[-1], weight.T).relu_())
        logits = torch.addmm(self.layers[-1][1], inputs[-1], self.layers[-1][0].T).numpy()
        regulariser = network.task.regulariser if step.regulariser is None else step.regulariser
        weights = regulariser * min(1, step.round / ANNEALING_ROUNDS), regulariser
        terms = Terms(logits, self.slope, batch.targets.numpy(), step.shares.numpy(), *weights)
        upstream = torch.from_numpy(terms.gradient())
        for weight, bias in reversed(self.layers):
            below = inputs.pop()
            weight.grad, bias.grad = upstream.T.mm(below), upstream.sum(0)
            if inputs:
                upstream = torch.ops.aten.threshold_backward.default(upstream.mm(weight), below, 0)
