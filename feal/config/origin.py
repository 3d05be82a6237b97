"""An experiment remembers whether each value came from the user, a preset or the defaults."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

REVISION = 3
"""Rises when a value comes to mean something else. `storage/migrate.py` says what the earlier ones meant."""


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True)

    given: tuple[str, ...] | None = ()
    """The keys that the user set, such as `query.budget`. None where that was not recorded."""
    preset: str | None = None
    revision: int = REVISION

    def gives(self, key: str) -> bool:
        return self.given is None or key in self.given


class Source(BaseModel):
    """An experiment's file, and the settings that a command or a program laid over it."""

    file: Path
    settings: dict[str, Any]
