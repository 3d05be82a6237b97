"""What the sites are to do in each round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict


class RoundConfig(BaseModel):
    """The settings of one local update."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    rate: float
    epochs: int
    age: int
    """The rounds since the initial weights, by which the KL term and KAFAL's distillation set in."""
    all_labels: bool
    """Whether the validation labels are trained on too."""


@dataclass(frozen=True)
class Schedule:
    """A cycle's rounds, with the learning rate and the epochs of each."""

    rounds: int
    epochs: int
    rate: float
    shape: str
    restart: bool
    finish: float
    """The training that is added to a cycle where ω is searched within it, as a share of the rest."""
    milestones: Sequence[float]

    @property
    def total(self) -> int:
        return self.rounds + _whole(self.finish * self.rounds)

    @property
    def before_omega(self) -> int:
        """The rounds without the validation labels. Half leaves those labels time to be learnt.

        Without a restart the next cycle goes on from this point, so it must come after all of `rounds`.
        """
        return math.ceil(self.total / 2) if self.finish and self.restart else self.rounds

    def round_config(self, cycle: int, round_: int) -> RoundConfig:
        """The rate falls until the search for ω, and once more over the finishing rounds after it."""
        finishing = round_ >= self.before_omega
        first, last = (self.before_omega, self.total) if finishing else (0, self.before_omega)
        added = self.finish * self.rounds * self.epochs
        return RoundConfig(
            rate=self._rate((round_ - first) / (last - first)),
            epochs=self.epochs if round_ < self.rounds else _whole(added / (self.total - self.rounds)),
            age=self._age(cycle, round_),
            all_labels=finishing,
        )

    def afterwards(self, cycle: int, all_labels: bool) -> RoundConfig:
        """The update that makes a site's local model. The schedule's last rate may be all but 0."""
        return RoundConfig(
            rate=self.rate, epochs=self.epochs, age=self._age(cycle, self.rounds), all_labels=all_labels
        )

    def _age(self, cycle: int, round_: int) -> int:
        return round_ if self.restart else (cycle - 1) * self.rounds + round_

    def _rate(self, elapsed: float) -> float:
        if self.shape == "cosine":
            return self.rate * (1 + math.cos(math.pi * elapsed)) / 2
        falls = sum(elapsed >= share for share in self.milestones) if self.shape == "step" else 0
        return self.rate / math.pow(10, falls)


def _whole(amount: float) -> int:
    """Rounded up, unless it is only a rounding error above a whole number."""
    return math.ceil(round(amount, 9))
