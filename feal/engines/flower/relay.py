"""What passes between `simulate` and the ServerApp that it starts, as files in Flower's scratch home."""

from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from feal.errors import FealError
from feal.progress import Event


class SimulationBroken(FealError):
    """The simulation can serve no more requests. A new one can resume the run."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} Run the same command again to resume. If this recurs, memory may be short."


class Order(BaseModel):
    FILE: ClassVar[str] = "order.json"

    experiment: str
    out: Path
    until: int | None


class Ending(BaseModel):
    """`error` names the kind of `FealError` that ended the run, if one did."""

    error: str | None = None
    message: str = ""

    @classmethod
    def of(cls, error: FealError) -> "Ending":
        return cls(error=type(error).__name__, message=str(error.args[0]))

    def conclude(self) -> None:
        if self.error is not None:
            raise _kinds(FealError).get(self.error, FealError)(self.message)


class Line(BaseModel):
    """The ServerApp appends one for each event, and a last one for the ending."""

    FILE: ClassVar[str] = "events.jsonl"

    event: Event | None = None
    ending: Ending | None = None


def _kinds(base: type[FealError]) -> dict[str, type[FealError]]:
    return {base.__name__: base} | {k: v for kind in base.__subclasses__() for k, v in _kinds(kind).items()}
