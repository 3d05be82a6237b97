"""Adam, with moments that are plain arrays between rounds.

torch's optimiser class imports its compiler, which takes seconds, and spends more on bookkeeping than a small
network's update costs. Its functional form runs the same fused kernel.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from feal.maths.arrays import Array, Arrays

MOMENTS = ("exp_avg", "exp_avg_sq", "step")
USUAL: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}

Tensors = list[Tensor]


def adam_step(
    values: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensors,
    rate: float,
    decay: float,
) -> None:
    adam(values, gradients, means, squares, [], steps, lr=rate, weight_decay=decay, fused=True, **USUAL)


class Adam:
    """An optimiser that goes on from saved moments, or from none."""

    def __init__(self, parameters: Mapping[str, Tensor], moments: Arrays, rate: float, decay: float) -> None:
        self._rate, self._decay = rate, decay
        self._states = {
            name: (parameter, *(_moment(kind, parameter, moments.get(f"{kind}/{name}")) for kind in MOMENTS))
            for name, parameter in parameters.items()
        }

    def step(self) -> None:
        """Update the parameters that have a gradient, and clear it."""
        moved = [
            (*state, gradient) for state in self._states.values() if (gradient := state[0].grad) is not None
        ]
        parameters, means, squares, steps, gradients = map(list, zip(*moved, strict=True))
        with torch.no_grad():
            adam_step(parameters, gradients, means, squares, steps, self._rate, self._decay)
        for parameter in parameters:
            parameter.grad = None

    def moments(self) -> Arrays:
        return {
            f"{kind}/{name}": moment.cpu().numpy()
            for name, (_, *moments) in self._states.items()
            for kind, moment in zip(MOMENTS, moments, strict=True)
        }


def _moment(kind: str, parameter: Tensor, saved: Array | None) -> Tensor:
    """A moment has its parameter's memory layout, which the fused kernel takes for granted."""
    if saved is not None and parameter.is_cpu and (kind == "step" or parameter.is_contiguous()):
        return torch.from_numpy(saved.copy())
    blank = parameter.new_empty((), dtype=torch.float32) if kind == "step" else torch.empty_like(parameter)
    return blank.zero_() if saved is None else blank.copy_(torch.from_numpy(saved))
