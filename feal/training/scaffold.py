"""SCAFFOLD (Karimireddy et al., 2020) corrects each local step for the site's drift from the federation.

A step uses g − c_k + c, where c_k is the site's control and c the mean of all sites' controls. After T steps
at the rate η from x to y, the paper sets c_k ← c_k − c + (x − y)/(Tη). Under plain SGD that is the mean of
the T gradients g, which is what is computed here. Under a momentum m, the paper's form would multiply
c_k − c by about −m/(1 − m) in every round, and so diverge at the usual 0.9. The mean gradient does not.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from feal.maths.arrays import Arrays, part, prefixed

CONTROL = "control"
"""The prefix of controls, and of their changes, among a message's or a state's arrays."""


class Correction:
    """It corrects the gradients of one local update, and finds the site's next control from them."""

    def __init__(self, shared: Arrays, local: Arrays) -> None:
        self._before = {name: local.get(name, np.zeros_like(control)) for name, control in shared.items()}
        self._shifts = {name: torch.tensor(control - self._before[name]) for name, control in shared.items()}
        self._totals: dict[str, Tensor] = {}
        self._steps = dict.fromkeys(shared, 0)

    @torch.no_grad()
    def apply(self, parameters: Mapping[str, Tensor], decay: float) -> None:
        """Call this between the backward pass and the step. The weight decay is a part of g."""
        for name, parameter in parameters.items():
            if parameter.grad is None:
                continue
            if name not in self._totals:
                self._totals[name] = torch.zeros_like(parameter)
                self._shifts[name] = torch.empty_like(parameter).copy_(self._shifts[name])
            self._totals[name].add_(parameter.grad).add_(parameter, alpha=decay)
            self._steps[name] += 1
            parameter.grad += self._shifts[name]

    def control(self) -> Arrays:
        means = {name: total / self._steps[name] for name, total in self._totals.items()}
        return self._before | {name: mean.numpy(force=True).copy() for name, mean in means.items()}

    def change(self) -> Arrays:
        return {name: np.asarray(after - self._before[name]) for name, after in self.control().items()}


def mean_control(server: Arrays, parameters: Arrays, sites: int) -> Arrays:
    """Give c. The server keeps the sum of the controls, which stays true when another site joins."""
    totals = part(server, CONTROL)
    return {
        name: np.asarray(totals.get(name, np.zeros_like(array)) / sites, array.dtype)
        for name, array in parameters.items()
    }


def add_changes(server: Arrays, changes: Arrays) -> None:
    """Add the changes of some sites' controls to the server's sum."""
    totals = part(server, CONTROL)
    added = {name: np.asarray(totals.get(name, 0) + c.astype(np.float64)) for name, c in changes.items()}
    server.update(prefixed(CONTROL, added))


def without_controls(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if not name.startswith(f"{CONTROL}/")}
