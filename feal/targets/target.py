"""`Target` says all that depends on the form of a sample's label.

Encoded labels, called targets, are (samples,) classes, (samples, labels) flags or (samples, H, W) masks.
α has the same axes, with one of outcomes after the first.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, TypeVar

import numpy as np

from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array, Arrays
from feal.metrics import Metric, ScoreKind
from feal.metrics.metric import likeliest
from feal.metrics.plugins import OfLabels
from feal.schema import Schema, TaskName, name_key

if TYPE_CHECKING:
    from torch import Tensor

Values = TypeVar("Values", Array, "Tensor")
Control = Literal["choice", "choices", "brush"]


class Coding:
    """A coding turns a label as people write it into a target, and back. Here that is a class's index."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self._index = {name_key(name): index for index, name in enumerate(classes)}

    def target(self, text: str, *others: str) -> Array:
        """`others` are further words that a mistyped one may have meant."""
        if (index := self._index.get(name_key(text))) is None:
            raise InputError(f"'{text}' is not a class. {did_you_mean(text, [*self.classes, *others])}")
        return np.array(index, np.int64)

    def targets(self, texts: Iterable[str]) -> Array:
        return np.array([self.target(text) for text in texts], np.int64)

    def text(self, target: Array) -> str:
        return self.classes[int(target)]


class Target(ABC):
    """A kind of label: how it is written, asked for, learnt, decided, scored and reported."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.classes = schema, list(schema.classes)

    # The label's form

    stored_as: ClassVar[TaskName]
    """The task whose layouts of files and columns the data's readers look for."""
    one_class: ClassVar[bool] = False
    """Whether a sample has exactly one class, as prediction sets and the thinning of classes need."""
    multilabel: ClassVar[bool] = False
    """Whether α has a Beta distribution for each label."""
    per_pixel: ClassVar[bool] = False
    """Whether α has a Dirichlet for each pixel. Such maps are never kept, and no model abstains on them."""

    @cached_property
    def coding(self) -> Coding:
        return Coding(self.classes)

    @property
    def outcomes(self) -> int:
        """The number of outcomes of one Dirichlet distribution."""
        return len(self.classes)

    @property
    @abstractmethod
    def target_shape(self) -> tuple[int, ...]:
        """The shape of one training example's target."""

    @abstractmethod
    def class_counts(self, targets: Array) -> Array:
        """Count how much of each class each sample holds, as (samples, K)."""

    def blank(self, samples: int = 1) -> tuple[Array, Array]:
        """Make up α and targets, from which the layout of a tally can be read."""
        shape = [min(side, 8) for side in self.target_shape]
        targets = np.arange(samples * np.prod(shape, dtype=int)).reshape(samples, *shape) % self.outcomes
        return np.ones((samples, self.outcomes, *shape)), targets

    # Annotation

    control: ClassVar[Control]
    """The part of the labelling page, and of Label Studio's, that takes an answer."""

    @property
    def options(self) -> list[str]:
        """The words that the control offers."""
        return self.classes

    @property
    @abstractmethod
    def instructions(self) -> str:
        """What the queue's README says about filling in the column `label`."""

    def require_room_for(self, name: str) -> None:  # noqa: B027
        """Refuse a class that is new to a running study, if the earlier answers would then be incomplete."""

    # Training

    loss: ClassVar[Literal["cross-entropy", "dice"]]
    """The measure of fit. A softmax head minimises it, and an evidential one its expectation."""
    regulariser: ClassVar[float]
    """FEAL's λ."""
    first_logit: ClassVar[float] = 0.0
    """The value about which the evidential head's logits start."""
    penalty_step = 1
    """FEAL's regulariser is taken at every so many rows and columns of a mask."""
    allowed: ClassVar[Mapping[str, tuple[object, ...]]]
    """The built-in values that a setting may have, where not all of them make sense."""

    @property
    @abstractmethod
    def backbone(self) -> str:
        """The built-in backbone that suits the data."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one training example's input."""
        return self.schema.shape

    @abstractmethod
    def strata(self, targets: Array) -> Array:
        """Give the class, or the labels, by which each sample is oversampled."""

    def shares(self, strata: Array) -> Array:
        """Give the share of each outcome among some samples."""
        return np.bincount(strata, minlength=self.outcomes) / len(strata)

    @abstractmethod
    def validation_tally(self, alpha: Array, targets: Array, metric: str) -> Arrays:
        """Give what a batch adds to the sums behind `train.stop_on`'s score, or the headline that ω seeks."""

    @abstractmethod
    def validation_score(self, total: Arrays, metric: str) -> float:
        """Compute that score, signed so that higher is better."""

    # The decision, and the ω that moves it

    decide = staticmethod(likeliest)
    """The rule that turns α into the predicted target."""

    def by_class(self, probabilities: Values) -> Values:
        """Pick the classes' probabilities from those of the outcomes."""
        return probabilities

    def alpha_columns(self, alpha: Array) -> Arrays:
        """Name the parts of α for a table with a row for each sample."""
        return {f"alpha_{name}": alpha[:, c] for c, name in enumerate(self.classes)}

    def is_wrong(self, alpha: Array, targets: Array) -> Array:
        """Say of each sample whether its prediction is wrong."""
        return np.asarray(self.decide(alpha) != targets)

    def factors(self, omega: Sequence[float]) -> Array:
        """Give the factors by which ω multiplies α, from its second axis on."""
        return np.asarray(omega)

    # Scores and the report

    scores: ClassVar[tuple[ScoreKind, ...]]
    """The kinds of score that its metrics give."""
    headline: ClassVar[str]
    """The score that a run is judged by."""
    meaning: ClassVar[str]
    """What the main scores are, for the caption of the table of sites."""
    class_scores: ClassVar[tuple[str, ...]]
    """The scores that are also stored for each class, as SCORE_CLASS."""
    inline: ClassVar[range] = range(0)
    """With this many classes, their scores stand beside the others. Otherwise they have a table."""
    counted: ClassVar[str] = "labels"
    """What a site's class counts count."""
    shown: ClassVar[int] = 200
    """How many of the chosen samples, and of the others, the report shows of a query."""
    outputs: ClassVar[str] = (
        "The outputs are `probabilities` and the Dirichlet's `alpha`, with the classes along the second axis."
    )
    """What a model card says of an exported model's outputs."""

    @abstractmethod
    def metrics(self) -> list[Metric]:
        """Make the metrics that every run reports."""

    @abstractmethod
    def metric_from(self, name: str, function: OfLabels) -> Metric:
        """Make a metric of a user's function of the true and the predicted labels."""


def indented(names: Iterable[str]) -> str:
    """Indent names for the queue's README, one on each line."""
    return "\n".join(f"    {name}" for name in names)
