"""The optimisers of local updates, whose states are plain arrays between rounds.

torch's optimiser classes import its compiler, which takes seconds, and spend more on bookkeeping than a small
network's update costs. So the built-in ones call the same fused kernels by their functional forms.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from feal.config import plugins
from feal.config.fields import Section
from feal.errors import InputError
from feal.maths.arrays import Array, Arrays
from feal.training import options

Tensors = list[Tensor]
Parameters = Mapping[str, Tensor]
Decay = Annotated[float, Field(ge=0, lt=1)]


class Optimiser(ABC):
    """An optimiser serves one local update, and goes on from a saved state or from none."""

    @abstractmethod
    def step(self) -> None:
        """Update the parameters that have a gradient, and clear it."""

    @abstractmethod
    def moments(self) -> Arrays:
        """Give the state from which the next round's optimiser goes on."""


Factory = Callable[[Parameters, Arrays, float, float], Optimiser]
"""It makes an optimiser from the parameters, the saved moments, the learning rate and the weight decay."""


class _BuiltIn(Optimiser):
    """It keeps one tensor of each of `kinds` for each parameter."""

    kinds: tuple[str, ...]

    def __init__(self, parameters: Parameters, moments: Arrays, rate: float, decay: float) -> None:
        self._rate, self._decay = rate, decay
        self._states = {
            name: (parameter, *(_moment(k, parameter, moments.get(f"{k}/{name}")) for k in self.kinds))
            for name, parameter in parameters.items()
        }

    def step(self) -> None:
        moved = [(p, p.grad, *moments) for p, *moments in self._states.values() if p.grad is not None]
        with torch.no_grad():
            self._update(*map(list, zip(*moved, strict=True)))
        for parameter, *_ in moved:
            parameter.grad = None

    @abstractmethod
    def _update(self, values: Tensors, gradients: Tensors, *moments: Tensors) -> None: ...

    def moments(self) -> Arrays:
        return {
            f"{kind}/{name}": moment.cpu().numpy()
            for name, (_, *moments) in self._states.items()
            for kind, moment in zip(self.kinds, moments, strict=True)
        }


def _moment(kind: str, parameter: Tensor, saved: Array | None) -> Tensor:
    """A moment has its parameter's memory layout, which the fused kernels take for granted."""
    if saved is not None and parameter.is_cpu and (kind == "step" or parameter.is_contiguous()):
        return torch.from_numpy(saved.copy())
    blank = parameter.new_empty((), dtype=torch.float32) if kind == "step" else torch.empty_like(parameter)
    return blank.zero_() if saved is None else blank.copy_(torch.from_numpy(saved))


class AdamOptions(Section):
    """These are torch's. `momentum` is the first of `betas`, so that a sweep can hold it for SGD too."""

    momentum: Decay | None = None
    betas: Annotated[list[Decay], Field(min_length=2, max_length=2)] = Field(default=[0.9, 0.999])
    eps: Annotated[float, Field(gt=0)] = 1e-8

    @field_validator("betas")
    @classmethod
    def _agreeing(cls, betas: list[float], info: ValidationInfo) -> list[float]:
        if info.data.get("momentum") not in (None, betas[0]):
            raise ValueError("should begin with the momentum, which is another name for the first of them")
        return betas


USUAL = AdamOptions()


def adam_step(
    values: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensors,
    rate: float,
    decay: float,
    chosen: AdamOptions = USUAL,
    decoupled: bool = False,
) -> None:
    adam(
        *(values, gradients, means, squares, [], steps),
        lr=rate,
        weight_decay=decay,
        decoupled_weight_decay=decoupled,
        beta1=chosen.betas[0] if chosen.momentum is None else chosen.momentum,
        beta2=chosen.betas[1],
        eps=chosen.eps,
        amsgrad=False,
        maximize=False,
        fused=True,
    )


class Adam(_BuiltIn):
    """Adam adds the weight decay to the gradient. If that is `decoupled`, this is AdamW."""

    kinds = ("exp_avg", "exp_avg_sq", "step")

    def __init__(self, *update: Any, chosen: AdamOptions = USUAL, decoupled: bool = False) -> None:
        super().__init__(*update)
        self._chosen, self._decoupled = chosen, decoupled

    def _update(self, values: Tensors, gradients: Tensors, *moments: Tensors) -> None:
        means, squares, steps = moments
        adam_step(
            values, gradients, means, squares, steps, self._rate, self._decay, self._chosen, self._decoupled
        )


class SgdOptions(Section):
    momentum: Decay = 0.0
    nesterov: bool = False

    @field_validator("nesterov")
    @classmethod
    def _with_momentum(cls, nesterov: bool, info: ValidationInfo) -> bool:
        if nesterov and info.data.get("momentum") == 0:
            raise ValueError("should be false without a momentum")
        return nesterov


class Sgd(_BuiltIn):
    """SGD as torch has it. A velocity that starts at zero makes the first step the gradient alone."""

    def __init__(self, *update: Any, chosen: SgdOptions) -> None:
        self.kinds, self._chosen = ("momentum_buffer",) if chosen.momentum else (), chosen
        super().__init__(*update)

    def _update(self, values: Tensors, gradients: Tensors, *moments: Tensors) -> None:
        velocities: list[Tensor | None] = [*moments[0]] if moments else []
        sgd(
            *(values, gradients, velocities),
            lr=self._rate,
            weight_decay=self._decay,
            momentum=self._chosen.momentum,
            nesterov=self._chosen.nesterov,
            dampening=0,
            maximize=False,
            fused=True,
        )


class Plugged(Optimiser):
    """A user's torch optimiser. Its `state_dict` is kept as its tensors, and the rest as JSON."""

    def __init__(
        self, parameters: Parameters, moments: Arrays, rate: float, decay: float, make: Callable[..., Any]
    ) -> None:
        self._inner = make(list(parameters.values()), lr=rate, weight_decay=decay)
        if not isinstance(self._inner, torch.optim.Optimizer):
            raise TypeError(f"it makes a {type(self._inner).__name__}")
        if moments:
            saved = _restored(json.loads(moments["outline"].tobytes()), moments)
            for group, fresh in zip(saved["param_groups"], self._inner.param_groups, strict=True):
                group["lr"] = fresh["lr"]
            self._inner.load_state_dict(saved)

    def step(self) -> None:
        self._inner.step()
        self._inner.zero_grad()

    def moments(self) -> Arrays:
        arrays: Arrays = {}
        outline = json.dumps(_outlined(self._inner.state_dict(), arrays))
        return arrays | {"outline": np.frombuffer(outline.encode(), np.uint8)}


def _outlined(value: Any, arrays: Arrays) -> Any:
    """Move a state's tensors into `arrays`, and return the rest in a form that JSON keeps."""
    if isinstance(value, Tensor):
        name = f"tensor/{len(arrays)}"
        arrays[name] = value.numpy(force=True).copy()
        return {"tensor": name, "strides": torch.empty_like(value).stride()}
    if isinstance(value, Mapping):
        return {"items": [[key, _outlined(entry, arrays)] for key, entry in value.items()]}
    return [_outlined(entry, arrays) for entry in value] if isinstance(value, list | tuple) else value


def _restored(outline: Any, arrays: Arrays) -> Any:
    if isinstance(outline, list):
        return [_restored(entry, arrays) for entry in outline]
    if not isinstance(outline, dict):
        return outline
    if "items" in outline:
        return {key: _restored(entry, arrays) for key, entry in outline["items"]}
    saved = torch.tensor(arrays[outline["tensor"]])
    return saved.new_empty_strided(saved.shape, outline["strides"]).copy_(saved)


def factory(name: str, given: Mapping[str, Any]) -> Factory:
    """Check `train.optimiser_options`, and return what makes the optimiser of this name with them."""
    key = "train.optimiser_options"
    if plugins.is_plugin(name):
        ours = {"lr": "learning_rate", "weight_decay": "weight_decay"}
        for option in ours.keys() & given.keys():
            raise InputError(f"{key}.{option} belongs in train.{ours[option]}.")
        return partial(Plugged, make=options.bound(name, given, key, positional=1, named=ours))
    if name == "sgd":
        return partial(Sgd, chosen=options.of_built_in(SgdOptions, given, key, name))
    chosen = options.of_built_in(AdamOptions, given, key, name)
    if name == "adam" and chosen == USUAL:
        return Adam
    return partial(Adam, chosen=chosen, decoupled=name == "adamw")
