"""What a task must supply. Targets are labels (samples,) or masks (samples, H, W)."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor

from feal.config import Experiment
from feal.maths.arrays import Array, Arrays
from feal.models.heads import Head
from feal.schema import Schema


class Task(ABC):
    headline: ClassVar[str]
    """The metric that ω maximises and that a run is judged by."""
    per_pixel: ClassVar[bool]

    def __init__(self, experiment: Experiment, schema: Schema) -> None:
        self.experiment, self.classes = experiment, list(schema.classes)

    @abstractmethod
    def check(self) -> None:
        """Refuse settings that have no meaning for this task."""

    @abstractmethod
    def strata(self, counts: Array) -> Array:
        """The class by which each sample is oversampled, from its count of each class (samples, K)."""

    @abstractmethod
    def loss(self, head: Head, logits: Tensor, targets: Tensor, shares: Tensor, round_: int) -> Tensor:
        """`shares` is the share of each class in the site's epoch."""

    @abstractmethod
    def validation_counts(self, alpha: Array, targets: Array, candidates: Array) -> Arrays:
        """What a batch adds to the statistics by which candidates for ω (C, K) are judged."""

    @abstractmethod
    def validation_score(self, counts: Arrays, metric: str) -> Array:
        """A metric for each candidate, signed so that higher is better."""

    @abstractmethod
    def tally(self, batches: Iterable[tuple[Array, Array]], volumes: Array | None) -> Arrays:
        """Test statistics of batches of (α, targets). `volumes` says which samples are scored together."""

    @abstractmethod
    def scores(self, tally: Arrays, training_counts: Array) -> dict[str, float]:
        """The metrics of one site's tally, or of the sum of several."""

    def _regulariser(self, default: float) -> float:
        chosen = self.experiment.train.regulariser
        return default if chosen is None else chosen
