"""`model.views`: over which flips and turns of an image a frozen backbone's features are averaged."""

import numpy as np
import torch
from torch import Tensor, nn

from feal.config import ModelConfig
from feal.maths.arrays import Arrays
from feal.schema import Encoded
from feal.schema.geometry import GEOMETRIES, Modality

CANDIDATES = ("none", "mirror", "all")
"""What `auto` and `hits` choose from. A sample then holds the features of each, side by side."""
_CHOICE = "backbone.chosen_views"


def settings(config: ModelConfig, modality: Modality) -> tuple[str, ...]:
    if not GEOMETRIES[modality].is_flat:
        return ("none",)
    return CANDIDATES if config.views in ("auto", "hits") else (config.views,)


def backbone(config: ModelConfig, encoded: Encoded | None) -> nn.Module:
    """What stands before the head where the inputs are features already."""
    return Chooser() if encoded and settings(config, encoded.modality) == CANDIDATES else nn.Flatten()


class Chooser(nn.Module):
    """It passes on one candidate's features. The choice is among the weights, and travels with them."""

    chosen_views: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("chosen_views", torch.eye(len(CANDIDATES))[0].clone())

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.unflatten(inputs, 1, (len(CANDIDATES), -1))[:, self.chosen_views.argmax()]


def candidates_of(backbone: nn.Module) -> int:
    return len(CANDIDATES) if isinstance(backbone, Chooser) else 1


def chosen_by(network: nn.Module) -> int:
    """The candidate that a network reads."""
    choosers = (module for module in network.modules() if isinstance(module, Chooser))
    return next((int(chooser.chosen_views.argmax()) for chooser in choosers), 0)


def choice(backbone: nn.Module, candidate: int) -> Arrays:
    """The weights that make the backbone pass on this candidate."""
    flags = np.eye(len(CANDIDATES), dtype=np.float32)[candidate]
    return {_CHOICE: flags} if isinstance(backbone, Chooser) else {}


def chosen(weights: Arrays) -> int:
    return int(weights[_CHOICE].argmax()) if _CHOICE in weights else 0


def choice_in(weights: Arrays) -> Arrays:
    return {name: array for name, array in weights.items() if name == _CHOICE}
