"""What every part is given, and how it reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from feal import Experiment, FealError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Bench:
    data: str
    settings: dict[str, Any]
    quick: bool
    scratch: Path
    against: Path | None

    def size(self, full: Value, quick: Value) -> Value:
        return quick if self.quick else full

    def settings_for(self, part: dict[str, Any]) -> dict[str, Any]:
        return {"device": "cpu", "data.source": self.data} | part | self.settings

    def experiment(self, part: dict[str, Any]) -> Experiment:
        return Experiment.load(None, self.settings_for(part))


def timed(work: Callable[[], Value]) -> tuple[float, Value]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def show(name: str, value: str) -> None:
    print(f"  {name:<44}{value}", flush=True)


def require_same(what: str, first: object, second: object) -> None:
    """A ratio means nothing unless both sides did the same work."""
    if first != second:
        raise FealError(f"The two sides differ in their {what}, so their times cannot be compared.")
    show(f"same {what}", "yes")
