"""`simulate` and the ServerApp that it starts talk through two files in Flower's scratch home."""

import os
from pathlib import Path
from typing import ClassVar, Self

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
    """The run that the ServerApp is to do."""

    FILE: ClassVar[str] = "order.json"

    experiment: str
    sites: list[str]
    out: Path
    until: int | None


class Update(BaseModel):
    """The ServerApp appends a line for each event. The line without an event ends the run."""

    FILE: ClassVar[str] = "events.jsonl"

    event: Event | None = None
    error: str | None = None
    """The kind of `FealError` that ended the run, if one did."""
    message: str = ""

    @classmethod
    def failure(cls, error: FealError) -> Self:
        return cls(error=type(error).__name__, message=str(error.args[0]))

    def send(self) -> None:
        """Append it in one write, since the actors append too."""
        with (Path(os.environ["FLWR_HOME"]) / self.FILE).open("ab", buffering=0) as file:
            file.write(self.model_dump_json().encode() + b"\n")

    def raise_error(self) -> None:
        if self.error is not None:
            raise _kinds(FealError).get(self.error, FealError)(self.message)


def _kinds(base: type[FealError]) -> dict[str, type[FealError]]:
    return {base.__name__: base} | {k: v for kind in base.__subclasses__() for k, v in _kinds(kind).items()}
