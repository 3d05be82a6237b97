"""A whole local update of the built-in MLP, or of a lone head, by hand.

It calls the kernels that autograd and Adam would call, on the same values, and so gives the same weights.
"""

from collections.abc import Container, Iterable
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from feal.maths.arrays import Array, Arrays
from feal.models.feature_augmentation import Chooser
from feal.models.layers import MLP, Standardise
from feal.models.network import Batch, Network, Step
from feal.training.fast.closed_form import ClosedFormHead, Terms
from feal.training.optimisers import adam_step

LANES = 16
"""The most values that a CPU takes at once. Adam's kernel rounds those that are left over in another way."""
_PREFIXES = "", "exp_avg/", "exp_avg_sq/"


class Dense:
    """A chain of linear layers with a ReLU between each two.

    Its weights, Adam's two moments and the gradient are the rows of one table, so that a step of Adam is one
    call of its kernel, and the end of an update one copy.
    """

    def __init__(self, network: Network, evidence: str) -> None:
        self._evidence, self._buffers = evidence, dict(network.named_buffers())
        first = (module for module in network.modules() if isinstance(module, Standardise | Chooser))
        self._first = next(first, nn.Identity())
        self._places: dict[str, tuple[slice, torch.Size]] = {}
        runs: dict[int, int] = {}
        start = end = 0
        for name, parameter in network.named_parameters():
            if end % LANES:
                start = end = end + -end % LANES
            self._places[name] = slice(end, end := end + parameter.numel()), parameter.shape
            runs[start] = end
        self._table = table = torch.zeros(len(_PREFIXES) + 1, end + -end % LANES)
        self._runs = [[row[start:end] for start, end in runs.items()] for row in table]
        self._named = self._by_name(table.numpy())
        weights, gradients = (
            [row[place].view(shape) for place, shape in self._places.values()]
            for row in (table[0], table[-1])
        )
        self._forward = [(w.T, bias) for w, bias in zip(weights[::2], weights[1::2], strict=True)]
        self._backward = list(zip(weights[::2], gradients[::2], gradients[1::2], strict=True))[::-1]

    @classmethod
    def of(cls, network: Network) -> Self | None:
        """None unless it is such a chain on the CPU. A user's module never is: it may have hooks."""
        head, backbone = network.head, network.backbone
        if type(network) is not Network or type(head) is not ClosedFormHead or network.dropout.p:
            return None
        if network.precision == "bfloat16":
            return None
        is_chain = type(backbone) in (nn.Flatten, Chooser) or MLP in map(type, backbone.children())
        return cls(network, head.evidence) if is_chain and head.linear.weight.is_cpu else None

    @torch.inference_mode()
    def fit(
        self,
        weights: Arrays,
        moments: Arrays,
        steps: Iterable[tuple[Batch, Step]],
        rate: float,
        decay: float,
        only: Container[str] | None,
    ) -> tuple[Arrays, Arrays]:
        """Take the steps, and return the new weights and moments as `Trainer.fit` does."""
        given = weights | moments
        for name, view in self._named.items():
            view[...] = given.get(name, 0)
        for name, buffer in self._buffers.items():
            buffer.numpy()[...] = weights[name]
        before = moments.get(f"step/{next(iter(self._places))}", 0)
        values, means, squares, gradients = self._runs if only is None else self._columns(only)
        counts = [torch.from_numpy(np.array(before, np.float32)) for _ in values]
        for batch, step in steps:
            self._differentiate(batch, step)
            adam_step(values, gradients, means, squares, counts, rate, decay)
        after = self._by_name(self._table.numpy()[: len(_PREFIXES)].copy())
        learnt = {name: after.pop(name) for name in self._places}
        return weights | learnt, after | dict.fromkeys((f"step/{name}" for name in learnt), counts[0].numpy())

    def _differentiate(self, batch: Batch, step: Step) -> None:
        *hidden, (last, last_bias) = self._forward
        inputs: list[Tensor] = [self._first.forward(batch.inputs).flatten(1)]
        for transposed, bias in hidden:
            inputs.append(torch.addmm(bias, inputs[-1], transposed).relu_())
        logits = torch.addmm(last_bias, inputs[-1], last)
        upstream = torch.from_numpy(Terms(logits, batch.targets, step, self._evidence).gradient())
        for weight, by_weight, by_bias in self._backward:
            torch.mm(upstream.T, below := inputs.pop(), out=by_weight)
            torch.sum(upstream, 0, out=by_bias)
            if inputs:
                upstream = upstream.mm(weight).mul_(below.sign_())

    def _columns(self, names: Container[str]) -> list[list[Tensor]]:
        places = [place for name, (place, _) in self._places.items() if name in names]
        return [[row[place] for place in places] for row in self._table]

    def _by_name(self, table: Array) -> Arrays:
        return {
            prefix + name: row[place].reshape(shape)
            for prefix, row in zip(_PREFIXES, table, strict=False)
            for name, (place, shape) in self._places.items()
        }
