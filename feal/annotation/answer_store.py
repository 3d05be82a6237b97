"""The page saves each answer in a database, with its annotator and time. A run reads it like a file."""

import io
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feal.annotation.answers import REVIEW, Submission
from feal.errors import FealError
from feal.maths.arrays import Array
from feal.storage import access
from feal.storage.folders import SiteFolder

FILE = SiteFolder.answers.name
_TABLE = """CREATE TABLE IF NOT EXISTS answers (
    sequence INTEGER PRIMARY KEY, ticket TEXT NOT NULL, annotator TEXT NOT NULL, time TEXT NOT NULL,
    label TEXT, mask BLOB, settles INTEGER NOT NULL
)"""
_LATEST = """SELECT sequence, ticket, annotator, label, mask IS NOT NULL, settles FROM answers
    WHERE sequence IN (SELECT max(sequence) FROM answers GROUP BY ticket, annotator, settles) ORDER BY
    sequence"""


class PageAnswer(NamedTuple):
    """An answer that was given on the page. With neither a label nor a mask, it is a skip."""

    sequence: int
    ticket: str
    annotator: str
    label: str | None
    has_mask: bool
    settles: bool
    """Whether it was given in a review."""


class AnswerStore:
    """The answers that were given on the page for one site's queue."""

    def __init__(self, queue: Path) -> None:
        self.path = queue / FILE

    def add(self, ticket: str, annotator: str, label: str | None, mask: Array | None, settles: bool) -> None:
        """The answer is on the disk when this returns."""
        packed = io.BytesIO()
        if mask is not None:
            np.savez_compressed(packed, mask=mask)
        row = (
            ticket,
            annotator,
            datetime.now(UTC).isoformat(timespec="seconds"),
            label,
            packed.getvalue() or None,
        )
        with self._open() as database:
            database.execute("INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*row, settles))

    def latest(self) -> list[PageAnswer]:
        """Each annotator's last answer for each sample."""
        if not self.path.exists():
            return []
        with self._open() as database:
            return [PageAnswer(*row) for row in database.execute(_LATEST)]

    def mask(self, given: PageAnswer) -> Array:
        with self._open() as database:
            (packed,) = database.execute(
                "SELECT mask FROM answers WHERE sequence = ?", [given.sequence]
            ).fetchone()
        return np.asarray(np.load(io.BytesIO(packed))["mask"])

    def submissions(self, skip: str) -> Iterator[Submission]:
        for given in self.latest():
            yield Submission(
                REVIEW if given.settles else FILE,
                f"{given.annotator}'s answer in the browser",
                given.ticket,
                text=given.label or skip,
                drawing=partial(self.mask, given) if given.has_mask else None,
                reader=given.annotator,
            )

    def erase(self, tickets: Iterable[str]) -> None:
        if self.path.exists():
            with self._open() as database:
                database.execute("PRAGMA secure_delete = ON")
                database.executemany("DELETE FROM answers WHERE ticket = ?", zip(tickets))
                database.commit()
                database.execute("VACUUM")  # Earlier writes may have left copies in free space.

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(access.touch(self.path), timeout=30)) as database, database:
                database.execute(_TABLE)
                yield database
        except sqlite3.Error as error:
            raise FealError(f"Could not use {self.path}: {error}. Answers saved earlier are kept.") from error
