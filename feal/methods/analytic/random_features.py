"""`model.random_features`: random Fourier features before the analytic head.

The mean of φ(x)·φ(x′) over the features tends to exp(−γ·‖x − x′‖²/d), where d counts a table's columns or a
signal's values. So ridge regression on φ tends to kernel ridge regression, and still needs only sums.
"""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feal.maths import seeding
from feal.maths.arrays import Array, Arrays
from feal.models.network import BaseHead
from feal.schema import Schema
from feal.storage.records import Decision

COUNT = 512
"""The number of features under `auto`."""
GAMMAS = (0.125, 0.5, 2.0)
"""The kernels that the labels choose from, the widest first. The inputs are standardised."""
LINEAR = 0.0
"""In place of a γ, this stands for the inputs as they are."""
REVEALED = "the server can work out most labelled records from sums of their random features"
"""A sum of φ·φᵀ over fewer records than features spans their φ, and hardly any other input's φ lies there."""
_NAME = "random_features"


class RandomFeatures(nn.Module):
    """It passes on one candidate's features, padded with zeros to the width of the widest.

    The choice and the random draw are among the weights, so a saved model needs no seed.
    """

    gamma: Tensor
    frequencies: Tensor
    phases: Tensor

    def __init__(self, setting: int | Literal["auto"], schema: Schema) -> None:
        super().__init__()
        self.inputs = math.prod(schema.shape)
        self.columns = len(schema.columns) or self.inputs  # A category's flags count as one column.
        self.count = COUNT if setting == "auto" else setting
        self.gammas: tuple[float, ...] = (LINEAR, *GAMMAS) if setting == "auto" else GAMMAS
        self.widths = [self.count if gamma else self.inputs for gamma in self.gammas]
        pairs = math.ceil(self.count / 2)
        self.register_buffer("gamma", torch.tensor(self.gammas[0]))
        self.register_buffer("frequencies", torch.zeros(self.inputs, pairs))
        self.register_buffer("phases", torch.zeros(pairs))

    def forward(self, inputs: Tensor) -> Tensor:
        width = max(self.widths)
        features = functional.pad(
            _fourier(inputs, self.frequencies, self.phases, self.count), (0, width - self.count)
        )
        if not self.is_optional:
            return features
        return torch.where(self.gamma > LINEAR, features, functional.pad(inputs, (0, width - self.inputs)))

    def before(self, head: BaseHead) -> BaseHead:
        """Put it inside the head, so that strategies and the check for unfamiliar samples see the inputs."""
        head.add_module(_NAME, self)
        head.register_forward_pre_hook(_mapped)
        return head

    def features(self, inputs: Tensor, seed: int, candidate: int) -> Array:
        """One candidate's features, without padding."""
        if self.gammas[candidate] == LINEAR:
            return inputs.numpy()
        frequencies, phases = (torch.from_numpy(array).double() for array in self._draw(seed, candidate))
        return _fourier(inputs.double(), frequencies, phases, self.count).numpy()

    def choice(self, seed: int, candidate: int) -> Arrays:
        """The weights that make it pass on this candidate."""
        frequencies, phases = self._draw(seed, candidate)
        gamma = np.array(self.gammas[candidate], np.float32)
        arrays = {"gamma": gamma, "frequencies": frequencies, "phases": phases}
        return {f"head.{_NAME}.{name}": array for name, array in arrays.items()}

    def chosen(self, weights: Arrays) -> int:
        return self.gammas.index(float(weights[f"head.{_NAME}.gamma"]))

    @property
    def is_optional(self) -> bool:
        return LINEAR in self.gammas

    def allowed(self, guarded: bool) -> range:
        """The candidates that may be tried. At real centres, `auto` stays linear: see `REVEALED`."""
        return range(1 if guarded and self.is_optional else len(self.gammas))

    def shown_axes(self, candidate: int) -> float:
        """The share of the sums' axes that a model may hold. All of them would reveal what the sums do."""
        return 1.0 if self.gammas[candidate] == LINEAR else 0.25

    def decision(self, errors: dict[int, float], candidate: int) -> Decision:
        """What to report, given the leave-one-out error of each candidate that was tried."""
        names = [f"the kernel with γ = {gamma:g}" if gamma else "the linear head" for gamma in self.gammas]
        if others := [
            f"{error:.3f} for {names[place]}" for place, error in errors.items() if place != candidate
        ]:
            reason = (
                f"On labels that were left out, {names[candidate]} has the least squared error: "
                f"{errors[candidate]:.3f}, against {', '.join(others)}."
            )
        else:
            reason = f"At real centres the head stays linear unless a number is set, because {REVEALED}."
        return Decision(
            setting="model.random_features",
            choice=self.count if self.gammas[candidate] else 0,
            reason=reason,
            evidence={
                f"gamma={self.gammas[p]:g}" if self.gammas[p] else "linear": e for p, e in errors.items()
            },
        )

    def _draw(self, seed: int, candidate: int) -> tuple[Array, Array]:
        """Every kernel scales the same frequencies, so that chance favours none of them."""
        rng = seeding.generator(seed, _NAME)
        frequencies = rng.standard_normal(self.frequencies.shape, np.float32)
        phases = 2 * math.pi * rng.random(self.phases.shape, np.float32)
        return frequencies * math.sqrt(2 * self.gammas[candidate] / self.columns), phases


def of(head: BaseHead) -> RandomFeatures | None:
    return getattr(head, _NAME, None)


def _fourier(inputs: Tensor, frequencies: Tensor, phases: Tensor, count: int) -> Tensor:
    """A cosine and a sine of each frequency. Their mean square is 1, as that of a standardised column is."""
    angles = inputs @ frequencies + phases
    return math.sqrt(2) * torch.cat([angles.cos(), angles.sin()], dim=1)[:, :count]


def _mapped(head: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    features: Tensor = head.get_submodule(_NAME)(*arguments)
    return features
