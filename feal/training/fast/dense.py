"""Backpropagation by hand through the built-in MLP or a lone head, with the products that autograd makes."""

from typing import Self

import torch
from torch import nn

from feal.models.layers import MLP, Standardise
from feal.models.network import Batch, Network, Step
from feal.training.fast.closed_form import ClosedFormHead, Terms


class _Layer:
    """Views of a linear layer's weights that autograd does not watch."""

    def __init__(self, linear: nn.Linear) -> None:
        self.parameters = linear.weight, linear.bias
        self.weight, self.bias = linear.weight.detach(), linear.bias.detach()
        self.transposed = self.weight.T


class Dense:
    """A chain of linear layers with a ReLU between each two. Calling it sets every parameter's gradient."""

    def __init__(self, network: Network, evidence: str) -> None:
        self._scaling = next((m for m in network.modules() if isinstance(m, Standardise)), nn.Identity())
        self._layers = [_Layer(m) for m in network.modules() if isinstance(m, nn.Linear)]
        self._evidence = evidence

    @classmethod
    def of(cls, network: Network) -> Self | None:
        """None unless it is such a chain on the CPU. A user's module never is: it may have hooks."""
        head, backbone = network.head, network.backbone
        if type(network) is not Network or type(head) is not ClosedFormHead or network.dropout.p:
            return None
        is_chain = type(backbone) is nn.Flatten or MLP in map(type, backbone.children())
        return cls(network, head.evidence) if is_chain and head.linear.weight.is_cpu else None

    def __call__(self, network: Network, batch: Batch, step: Step) -> None:
        *hidden, last = self._layers
        inputs = [self._scaling.forward(batch.inputs).flatten(1)]
        for layer in hidden:
            inputs.append(torch.addmm(layer.bias, inputs[-1], layer.transposed).relu_())
        logits = torch.addmm(last.bias, inputs[-1], last.transposed)
        upstream = torch.from_numpy(Terms(logits, batch.targets, step, self._evidence).gradient())
        for layer in reversed(self._layers):
            below, (weight, bias) = inputs.pop(), layer.parameters
            weight.grad, bias.grad = upstream.t().mm(below), upstream.sum(0)
            if inputs:
                upstream = upstream.mm(layer.weight).mul_(below.sign_())
