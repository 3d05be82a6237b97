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


@dataclass(frozen=True)
class Schedule:
    rounds: int
    epochs: int
    rate: float
    shape: str
    restart: bool

    def lesson(self, cycle: int, round_: int) -> Lesson:
        return Lesson(rate=self._rate(round_ / self.rounds), epochs=self.epochs, age=round_)

    def _rate(self, elapsed: float) -> float:
        if self.shape == "cosine":
            return self.rate * (1 + math.cos(math.pi * elapsed)) / 2
        return self.rate / 10 if self.shape == "step" and elapsed >= 0.5 else self.rate
