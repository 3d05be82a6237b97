"""What a reader derives from a data set as a whole. A study keeps it, so that new samples change nothing."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from feal.schema import Levels, TaskName


class Derived(BaseModel):
    model_config = ConfigDict(frozen=True)

    task: TaskName
    shape: tuple[int, ...] = ()
    """The shape in which images, volumes or signals are stored."""
    intensity: Levels | None = None
    categorical: tuple[str, ...] = ()
    """The columns of a table that hold text."""
    decimal: Literal["auto", ".", ","] = "auto"
    guesses: dict[str, bool] = Field(default_factory=dict)
    """As `Dataset.guesses`."""
