"""What the cycle loop and a site need of a way of fitting."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from feal.federation.federation import Federation
from feal.federation.messages import LastCycle
from feal.federation.statistic import SiteView, Statistic
from feal.maths.arrays import Arrays, part, prefixed
from feal.models import Network
from feal.storage import records, store
from feal.storage.records import CycleRecord

_PARTS = ("weights", "server", "best", "onward")


@dataclass
class State:
    """The server's state within a cycle, which is what a checkpoint holds."""

    record: CycleRecord
    weights: Arrays
    server: Arrays = field(default_factory=dict)
    """The aggregation rule's state."""
    best: Arrays = field(default_factory=dict)
    """With early stopping: the best model so far, its score, and the number of rounds behind it."""
    best_score: float | None = None
    best_rounds: int = 0
    onward: Arrays = field(default_factory=dict)
    """What the algorithm hands to the next cycle besides the model."""

    def __post_init__(self) -> None:
        self.saved_rounds = dict(self.record.last_rounds)
        """Each site's latest round as of the last checkpoint, which a resumed run would go on from."""

    def save(self, file: Path) -> None:
        arrays = {key: a for name in _PARTS for key, a in prefixed(name, getattr(self, name)).items()}
        header = {"record": self.record.model_dump(mode="json"), "best": [self.best_score, self.best_rounds]}
        store.write_arrays(file, arrays, header)
        self.saved_rounds = dict(self.record.last_rounds)

    @classmethod
    def load(cls, file: Path) -> "State":
        arrays, header = store.read_arrays(file)
        state = cls(records.parse(CycleRecord, header.get("record"), file), {})
        for name in _PARTS:
            setattr(state, name, part(arrays, name))
        state.best_score, state.best_rounds = header["best"]
        return state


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
    """A way of fitting a cycle's model, with its server half beside its site half."""

    validation_share = 0.0
    """The share of labels that the sites hold out for it."""

    @property
    @abstractmethod
    def statistics(self) -> Sequence[Statistic[Any]]:
        """These are all that it asks of the sites."""

    def start(self, record: CycleRecord, previous: Previous | None) -> State:
        """The server calls this once a cycle's labels are in."""
        return State(record, {})

    @abstractmethod
    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        """On the server: bring `state` to the cycle's global model and ω. It may be saved at each yield."""

    @abstractmethod
    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        """At a site that has labels: its "local", "local-only" or "student" model, for a query."""


class AlgorithmWrapper(Algorithm):
    """An algorithm that adds a step before or after each fit of another."""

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
