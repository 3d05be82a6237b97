"""A network is a backbone joined to a head. The head's loss is given a batch and the state of training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feal.config.fields import Section
from feal.errors import InputError
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics import novelty
from feal.models import losses, runtime
from feal.targets import Target

POOLED_GRID = 4


class Batch(NamedTuple):
    """Augmented inputs, and their class indices, masks, or flags for each label."""

    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Step:
    """Where training stands at a site."""

    round: int
    """The number of rounds since the initial weights."""
    shares: Tensor
    """The share of each class in this epoch, after any oversampling. In multi-label data, (2, labels)."""
    label_shares: Tensor
    """The same among the site's labels as they are."""
    global_network: Callable[[], "Network"]
    """The network as the server sent it for this round."""
    unlabelled: Callable[[int], Tensor]
    """Up to so many inputs, drawn at random from the site's pool."""
    rng: np.random.Generator
    regulariser: float | None
    """`train.regulariser`."""
    _target: Target
    _options: Section | None = None
    """The options of the head's own loss, where they are not the defaults."""


class BaseHead(nn.Module):
    """A head turns features into logits, logits into α, and those into a loss. This one uses a softmax."""

    evidential = False
    """False says that `alpha` gives probabilities, which carry no epistemic uncertainty."""

    def alpha(self, logits: Tensor) -> Tensor:
        return torch.softmax(logits, dim=1)

    def loss(self, logits: Tensor, targets: Tensor, step: Step) -> Tensor:
        if step._target.loss == "cross-entropy":
            smoothing = step._options.smoothing if isinstance(step._options, losses.SoftmaxOptions) else 0.0
            return functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        p = logits.contiguous().softmax(dim=1)
        return losses.dice(p, losses.one_hot(targets, p))

    def set_class_counts(self, counts: Tensor) -> None:
        """The server calls this at the start of each cycle, with the federation's labels by class."""


class Network(nn.Module):
    """A backbone and a head, whose weights come and go as plain arrays."""

    precision = "auto"
    """The number format in which the backbone trains."""

    def __init__(self, backbone: nn.Module, head: BaseHead, dropout: float, target: Target) -> None:
        super().__init__()
        self.backbone, self.dropout, self.head = backbone, nn.Dropout(dropout), head
        self.target = target

    def features(self, inputs: Tensor) -> Tensor:
        return run_backbone(self.backbone, inputs, not self.target.per_pixel, self.precision)

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits: (batch, K), or (batch, K, H, W)."""
        features = self.features(inputs)
        logits: Tensor = self.head(self.dropout(features) if self.dropout.p else features)
        return logits

    def probabilities(self, inputs: Tensor) -> Tensor:
        alpha = self.head.alpha(self(inputs))
        return alpha / alpha.sum(dim=1, keepdim=True)

    def under_dropout(self, inputs: Tensor, passes: int, rate: float | None = None) -> Tensor:
        """Probabilities (passes, batch, K, ...) under random dropout, with the backbone run once."""
        sampled: list[Tensor] = []
        for member in self.members():
            features, dropped = member.features(inputs), rate or member.dropout.p
            logits = (member.head(functional.dropout(features, dropped)) for _ in range(passes))
            sampled += map(member.head.alpha, logits)
        return torch.stack([alpha / alpha.sum(dim=1, keepdim=True) for alpha in sampled])

    def members(self) -> list["Network"]:
        """The networks that are trained apart from one another."""
        return [self]

    def exits(self, inputs: Tensor) -> list[Tensor]:
        """Every set of logits that has a loss."""
        return [self(inputs)]

    def finish(self, examples: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Called after training, for what is estimated rather than learnt by gradient."""

    def uncertainty(self, alpha: Array, features: Array) -> Array:
        """The score by which unfamiliar inputs are told from familiar ones; a mean over labels or pixels."""
        each = dirichlet.epistemic(alpha) if self.head.evidential else dirichlet.entropy(alpha)
        return np.asarray(each.mean(axis=tuple(range(1, each.ndim))))

    def uncertainty_scale(self, classes: int) -> novelty.Scale:
        return novelty.differential_entropy(classes) if self.head.evidential else novelty.entropy(classes)

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """α in float64, and one feature vector per sample."""
        features = self.features(inputs)
        return self.head.alpha(self.head(features).double()), _vectors(features)

    def tensors(self) -> dict[str, Tensor]:
        """What `state_dict` holds, without the walk over all modules, which every round would repeat."""
        return {name: getattr(module, attribute) for name, (module, attribute) in self._places.items()}

    def weights(self) -> Arrays:
        return {name: tensor.numpy(force=True).copy() for name, tensor in self.tensors().items()}

    @torch.no_grad()
    def load(self, weights: Arrays) -> None:
        if self._places.keys() != weights.keys():
            raise InputError("These weights belong to another network. Has the backbone's code changed?")
        for name, tensor in self.tensors().items():
            array = weights[name]
            tensor.copy_(torch.from_numpy(array if array.flags.writeable else array.copy()))

    @cached_property
    def _places(self) -> dict[str, tuple[nn.Module, str]]:
        paths = {name: name.rpartition(".") for name in self.state_dict()}
        return {name: (self.get_submodule(owner), attribute) for name, (owner, _, attribute) in paths.items()}


Objective = Callable[[Network, Batch, Step], Tensor]
"""What a site minimises."""


def run_backbone(backbone: nn.Module, inputs: Tensor, pooled: bool = True, precision: str = "auto") -> Tensor:
    """The features in float32. If `pooled`, any maps are averaged over space or time."""
    with runtime.precision(inputs.device, precision if backbone.training else "float32"):
        features: Tensor = backbone(inputs)
    return (features.flatten(2).mean(dim=2) if pooled and features.ndim > 2 else features).float()


def _vectors(features: Tensor) -> Tensor:
    """Maps of features are pooled to a coarse grid."""
    if features.ndim == 2:
        return features
    pool = functional.adaptive_avg_pool3d if features.ndim == 5 else functional.adaptive_avg_pool2d
    return pool(features, POOLED_GRID).flatten(1)
