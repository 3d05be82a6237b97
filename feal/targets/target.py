"""What a task must supply.

Targets are labels (samples,), flags (samples, labels) or masks (samples, H, W). α has an axis of outcomes
after the first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

import numpy as np
from torch import Tensor

from feal.maths import calibration
from feal.maths.arrays import Array, Arrays
from feal.maths.calibration import Candidates
from feal.metrics import Metric
from feal.metrics.plugins import OfLabels
from feal.schema import Schema
from feal.targets.losses import Evidence

Values = TypeVar("Values", Array, Tensor)


class Target(ABC):
    headline: ClassVar[str]
    """The metric that a run is judged by."""
    headline_title: ClassVar[str]
    per_pixel: ClassVar[bool]
    """Whether α has a value for each pixel. Such maps are never kept, and no model abstains on them."""
    regulariser: ClassVar[float]
    """FEAL's λ."""
    choices: ClassVar[Mapping[str, tuple[object, ...]]]
    """The built-in values that a setting may have, where not all of them make sense."""

    multilabel = False
    first_logit = 0.0
    """About which the evidential head's logits start."""
    shown = 200
    """How many of the chosen samples, and of the others, the report shows of a query."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.classes = schema, list(schema.classes)

    def blank(self, samples: int = 1) -> tuple[Array, Array]:
        """Made-up α and targets, from which the form of a tally can be read."""
        shape = [min(side, 8) for side in self.target_shape]
        targets = np.arange(samples * np.prod(shape, dtype=int)).reshape(samples, *shape) % self.outcomes
        return np.ones((samples, self.outcomes, *shape)), targets

    @property
    def outcomes(self) -> int:
        """Of one Dirichlet distribution."""
        return len(self.classes)

    def by_class(self, probabilities: Values) -> Values:
        """Of the outcomes' probabilities, those of the classes."""
        return probabilities

    def factors(self, omega: Sequence[float]) -> Array:
        """By which ω multiplies α, from its second axis on."""
        return np.asarray(omega)

    def shares(self, strata: Array) -> Array:
        """The share of each outcome among some samples."""
        return np.bincount(strata, minlength=self.outcomes) / len(strata)

    def search_omega(
        self,
        score: Callable[[Candidates], Array],
        fitted: Array,
        judging: Array,
        min_labels: int,
        min_gain: float,
    ) -> Array:
        """`fitted` and `judging` are the summed `class_counts` of the labels that train and that judge."""
        return calibration.search(score, calibration.ceilings(fitted, judging, min_labels), min_gain)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one training example."""
        return self.schema.shape

    def examples(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What is trained on of a batch of samples."""
        return inputs, targets

    @property
    @abstractmethod
    def target_shape(self) -> tuple[int, ...]:
        """Of one training example's target."""

    @property
    @abstractmethod
    def backbone(self) -> str:
        """The built-in backbone that suits the data."""

    @abstractmethod
    def head_inputs(self, features: Tensor) -> Tensor:
        """What the head is given of a backbone's output."""

    @abstractmethod
    def vectors(self, features: Tensor) -> Tensor:
        """One vector for each sample, from the head's inputs."""

    @abstractmethod
    def class_counts(self, targets: Array) -> Array:
        """How much of each class each sample holds, as (samples, K)."""

    @abstractmethod
    def strata(self, targets: Array) -> Array:
        """The class, or the labels, by which each sample is oversampled."""

    @abstractmethod
    def evidential_loss(
        self, logits: Tensor, evidence: Evidence, targets: Tensor, shares: Tensor, round_: int, weight: float
    ) -> Tensor:
        """FEAL's loss. `shares` is the share of each class in the site's epoch, and `weight` is λ."""

    @abstractmethod
    def softmax_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The usual loss of a network without evidence."""

    @abstractmethod
    def omega_tally(self, alpha: Array, targets: Array, candidates: Candidates, sizes: Array) -> Arrays:
        """What a batch adds to the sums that judge candidates. `sizes` counts all sites' judging labels."""

    @abstractmethod
    def omega_scores(self, total: Arrays) -> Array:
        """UAR or Dice under each candidate."""

    @abstractmethod
    def validation_tally(self, alpha: Array, targets: Array, metric: str) -> Arrays:
        """What a batch adds to the sums behind a metric for early stopping."""

    @abstractmethod
    def validation_score(self, total: Arrays, metric: str) -> float:
        """That metric, signed so that higher is better."""

    @abstractmethod
    def metrics(self) -> list[Metric]:
        """Those that every run reports."""

    @abstractmethod
    def metric_from(self, name: str, function: OfLabels) -> Metric:
        """A metric from a user's function of the true and the predicted labels."""
