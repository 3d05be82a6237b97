"""One answer, as it was given and before it is believed."""

from collections.abc import Callable
from typing import NamedTuple

from feal.maths.arrays import Array

REVIEW = "review.csv"
"""The list of samples on which readers disagree. What is said there settles it."""


class Statement(NamedTuple):
    file: str
    """Its name in the queue folder."""
    where: str
    ticket: str
    id: str = ""
    text: str = ""
    drawing: Callable[[], Array] | None = None
    """In place of a text: gives a mask of class indices."""
    reader: str = ""
    row: str = ""
    """Its cell in the column `row`, which a queue has once the rows of a table without ids have moved."""

    @property
    def source(self) -> str:
        return f"{self.file}: {self.reader}" if self.reader else self.file
