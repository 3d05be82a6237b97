"""What the cycle loop and a site need of a way of fitting."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from feal.training.state import State
from feal.federation.federation import Federation
from feal.federation.messages import LastCycle
from feal.federation.statistic import SiteView, Statistic
from feal.maths.arrays import Arrays
from feal.models import Network
from feal.storage.records import CycleRecord


class Stage(NamedTuple):
    """How far a fit has come, from 0 to 1."""

    activity: str
    done: float


@dataclass(frozen=True)
class Previous:
    """What the server has of the cycle before."""

    record: CycleRecord
    weights: Arrays
    onward: Arrays


@dataclass(frozen=True)
class Fitted:
    """What a site is told of a finished cycle."""

    cycle: int
    weights: Arrays
    last: LastCycle


class Algorithm(ABC):
    validation_share = 0.0
    """The share of labels that the sites hold out for it."""

    @property
    @abstractmethod
    def statistics(self) -> Sequence[Statistic[Any]]:
        """All that it asks of the sites."""

    def start(self, record: CycleRecord, previous: Previous | None) -> State:
        """On the server, once a cycle's labels are in."""
        return State(record, {})

    @abstractmethod
    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        """On the server: bring `state` to the cycle's global model and ω. It may be saved at each yield."""

    @abstractmethod
    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        """At a site that has labels: its "local", "local-only" or "student" model, for a query."""


class AlgorithmWrapper(Algorithm):
    """Another algorithm, with a step of its own before or after each fit."""

    def __init__(self, inner: Algorithm, *statistics: Statistic[Any]) -> None:
        self._inner, self._statistics = inner, statistics
        self.validation_share = inner.validation_share

    @property
    def statistics(self) -> Sequence[Statistic[Any]]:
        return [*self._inner.statistics, *self._statistics]

    def start(self, record: CycleRecord, previous: Previous | None) -> State:
        return self._inner.start(record, previous)

    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        return self._inner.model(site, role, fitted)
