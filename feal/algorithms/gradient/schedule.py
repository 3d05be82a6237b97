"""What the sites are to do in each round."""

import math
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict


class Lesson(BaseModel):
    """One local update."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    rate: float
    epochs: int
    age: int
    """The rounds since the initial weights, by which the KL term and KAFAL's distillation set in."""
    all_labels: bool
    """Whether the validation labels are trained on too."""


@dataclass(frozen=True)
class Schedule:
    rounds: int
    epochs: int
    rate: float
    shape: str
    restart: bool
    finish: float
    """The further training on all labels that follows the search for ω, as a share of the first."""

    @property
    def finishing_rounds(self) -> int:
        return _whole(self.finish * self.rounds)

    def lesson(self, cycle: int, round_: int) -> Lesson:
        """The rounds from `rounds` on are the finishing ones, over which the rate falls once more."""
        age = self._age(cycle, round_)
        if round_ < self.rounds:
            return Lesson(
                rate=self._rate(round_ / self.rounds), epochs=self.epochs, age=age, all_labels=False
            )
        rate = self._rate((round_ - self.rounds) / self.finishing_rounds)
        epochs = _whole(self.finish * self.rounds * self.epochs / self.finishing_rounds)
        return Lesson(rate=rate, epochs=epochs, age=age, all_labels=True)

    def afterwards(self, cycle: int, all_labels: bool) -> Lesson:
        """The update that makes a site's local model. The schedule's last rate may be all but 0."""
        return Lesson(
            rate=self.rate, epochs=self.epochs, age=self._age(cycle, self.rounds), all_labels=all_labels
        )

    def _age(self, cycle: int, round_: int) -> int:
        return round_ if self.restart else (cycle - 1) * self.rounds + round_

    def _rate(self, elapsed: float) -> float:
        if self.shape == "cosine":
            return self.rate * (1 + math.cos(math.pi * elapsed)) / 2
        return self.rate / 10 if self.shape == "step" and elapsed >= 0.5 else self.rate


def _whole(amount: float) -> int:
    """Rounded up, unless it is only a rounding error above a whole number."""
    return math.ceil(round(amount, 9))
