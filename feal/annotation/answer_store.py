"""A site keeps every answer in one database, with each sample's settled label, the drafts and the leases."""

import hashlib
import io
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any, NamedTuple, get_args

import numpy as np

from feal.annotation import answers, masks
from feal.annotation.answers import Agreement, Given, State
from feal.annotation.ledger import Entry
from feal.config.data import UNKNOWN
from feal.data.media import images
from feal.errors import FealError
from feal.maths.arrays import Array
from feal.schema import Schema
from feal.storage import access, store
from feal.storage.database import prepare
from feal.storage.folders import SiteFolder
from feal.targets import target_for

DRAWING = "drawing-"
"""A mask from the page has a label that begins so, until a run has made a file of it."""
CHANGED = "label IS NOT taken_label AND (taken != 'open' OR cycle IS NULL)"
"""The samples whose label a run has taken and that has changed since, and new ones that nobody asked for."""
_TABLES = f"""
BEGIN;
CREATE TABLE samples (
    ticket TEXT PRIMARY KEY, id TEXT NOT NULL, cycle INTEGER, place INTEGER,
    shown INTEGER NOT NULL DEFAULT 0, path TEXT,
    state TEXT NOT NULL DEFAULT 'open', label TEXT, settled INTEGER,
    taken TEXT NOT NULL DEFAULT 'open', taken_label TEXT,
    first TEXT, second TEXT, agreed INTEGER
);
CREATE INDEX by_place ON samples (place);
CREATE INDEX by_state ON samples (state, place);
CREATE INDEX changed ON samples (ticket) WHERE {CHANGED};
CREATE INDEX unshown ON samples (ticket) WHERE NOT shown;
CREATE TABLE history (
    sequence INTEGER PRIMARY KEY, ticket TEXT NOT NULL, who TEXT NOT NULL, reader TEXT NOT NULL,
    source TEXT NOT NULL, label TEXT, settles INTEGER NOT NULL, time TEXT NOT NULL,
    taken INTEGER NOT NULL, mask BLOB
);
CREATE INDEX of_sample ON history (ticket);
CREATE INDEX of_reader ON history (who, ticket);
CREATE TABLE seen (ticket TEXT, origin TEXT, label TEXT, PRIMARY KEY (ticket, origin));
CREATE TABLE drafts (who TEXT, ticket TEXT, label TEXT, mask BLOB, PRIMARY KEY (who, ticket));
CREATE TABLE leases (ticket TEXT, who TEXT, reader TEXT, until REAL, PRIMARY KEY (ticket, who));
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {store.FORMAT};
COMMIT;
"""


class Sample(NamedTuple):
    """A sample as its answers leave it."""

    ticket: str
    id: str
    cycle: int | None
    place: int | None
    """The cycle and the order in which it was asked for. It has none until the ledger knows of it."""
    shown: bool
    """Whether it has a preview."""
    path: str | None
    """Its file, which is empty if it has none. It is None until a run has said so."""
    state: State
    label: str | None
    settled: int | None
    """The sequence number of the answer that stands for it."""
    taken: State
    taken_label: str | None
    """The state and the label that the ledger has."""

    @property
    def is_taken(self) -> bool:
        """Whether a run has read its answers, and nothing has changed since."""
        return self.state != "open" and (self.state, self.label) == (self.taken, self.taken_label)


class AnswerStore:
    """One transaction on a site's answers. The table `seen` holds what each file last said of each sample."""

    def __init__(self, database: sqlite3.Connection, folder: SiteFolder, schema: Schema) -> None:
        self.folder, self.schema, self.execute = folder, schema, database.execute
        self.commit = database.commit
        self.masks = masks.MaskStore(folder, schema) if target_for(schema).control == "brush" else None

    def samples(self, condition: str = "1", *values: object) -> list[Sample]:
        query = f"SELECT {', '.join(Sample._fields)} FROM samples WHERE {condition}"
        return list(map(Sample._make, self.execute(query, values)))

    def sample(self, ticket: str) -> Sample:
        return self.samples("ticket = ?", ticket)[0]

    def count(self, condition: str = "1", *values: object) -> int:
        return int(self.execute(f"SELECT count(*) FROM samples WHERE {condition}", values).fetchone()[0])

    def tally(self) -> Counter[State]:
        """Count the samples that have a preview, by their state."""
        return Counter({state: self.count("state = ?", state) for state in get_args(State)}) - Counter(
            state for (state,) in self.execute("SELECT state FROM samples WHERE NOT shown")
        )

    def history(self, ticket: str) -> list[Given]:
        query = "SELECT reader, source, label, settles, time, sequence FROM history WHERE ticket = ?"
        return [
            Given(reader, source, label, bool(settles), self._is_mask(label), *rest)
            for reader, source, label, settles, *rest in self.execute(f"{query} ORDER BY sequence", [ticket])
        ]

    def add(self, ticket: str, given: Given, mask: Array | None = None, taken: bool = False) -> None:
        """Add an answer to a sample's history, and settle the sample anew. `mask` was drawn on the page."""
        label, drawing = given.label, packed(mask)
        if drawing and not label:
            same = self.execute("SELECT label FROM history WHERE ticket = ? AND mask = ?", [ticket, drawing])
            (label,) = same.fetchone() or [DRAWING + hashlib.sha256(drawing).hexdigest()[:16]]
        time = given.time if taken else given.time or datetime.now(UTC).isoformat(timespec="seconds")
        self.execute(
            "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [ticket, given.who, given.reader, given.source, label, given.settles, time, taken, drawing],
        )
        self.settle(ticket)

    def rename(self, ticket: str, drawing: str, label: str) -> None:
        """Give a drawing the label of the file that has been made of it."""
        for table in "history", "samples":
            self.execute(
                f"UPDATE {table} SET label = ? WHERE ticket = ? AND label = ?", [label, ticket, drawing]
            )

    def mask(self, sample: Sample, given: Given, grid: tuple[int, ...] = ()) -> Array:
        """Give an answer's mask on a grid, or else at the size at which it was drawn."""
        (drawing,) = self.execute("SELECT mask FROM history WHERE sequence = ?", [given.sequence]).fetchone()
        mask = (
            self.masks.read(str(given.label), sample.id) if self.masks and not drawing else unpacked(drawing)
        )
        return images.resize(mask, grid or mask.shape, nearest=True)

    def changed_since(self, entries: Iterable[Entry]) -> int:
        """Count the labels that differ from these entries of the ledger, and those that were volunteered."""
        used = {entry.id: entry.label for entry in entries}
        return sum(s.label != used.get(s.id) for s in self.samples() if s.id in used or s.cycle is None)

    def agreement(self) -> Agreement:
        pairs = self.execute("SELECT first, second, agreed FROM samples WHERE agreed IS NOT NULL").fetchall()
        return answers.agreement(pairs, with_kappa=not self.masks)

    def note(self, name: str, default: Any = None) -> Any:
        found = self.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return json.loads(found[0]) if found else default

    def set_note(self, name: str, value: Any) -> None:
        if value != self.note(name):
            self.execute("REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])

    def settle(self, ticket: str) -> None:
        """Work out a sample's label, and its first two readers' agreement, from its history."""
        sample, history = self.sample(ticket), self.history(ticket)

        def alike(first: Given, second: Given) -> bool:
            if not (first.has_mask and second.has_mask):
                return False
            return masks.alike(self.mask(sample, first), self.mask(sample, second), len(self.schema.classes))

        state, given = answers.settle(history, alike)
        outcome = (state, given.label, given.sequence) if given else (state, None, None)
        match answers.first_two(history):
            case [first, second]:
                pair: tuple[object, ...] = first.label, second.label, answers.agree(first, second, alike)
            case _:
                pair = None, None, None
        self.execute(
            "UPDATE samples SET (state, label, settled, first, second, agreed) = (?, ?, ?, ?, ?, ?) "
            "WHERE ticket = ?",
            [*outcome, *pair, ticket],
        )

    def _is_mask(self, label: str | None) -> bool:
        return bool(self.masks and label and label != UNKNOWN)


@contextmanager
def opened(folder: SiteFolder, schema: Schema, copy: bool = False) -> Iterator[AnswerStore]:
    """Work on a site's answers alone. All changes are on the disk afterwards, or none, or only in a `copy`.

    An erasure takes the same lock, so an answer is either erased with its sample or refused.
    """
    with (
        nullcontext() if copy else store.exclusive(folder.queue, wait=-1),
        _database(folder, copy) as database,
    ):
        yield AnswerStore(database, folder, schema)


def labels(folder: SiteFolder) -> list[tuple[str, str]]:
    """List every label that was ever given, with its sample's ticket."""
    with _database(folder, copy=True) as database:
        return database.execute("SELECT ticket, label FROM history WHERE label IS NOT NULL").fetchall()


def erase(folder: SiteFolder, tickets: Iterable[str]) -> None:
    """Remove every trace of these samples from the file. The notes that may quote one go too."""
    gone = [(ticket,) for ticket in tickets]
    with _database(folder) as database:
        database.execute("PRAGMA secure_delete = ON")
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'notes'")
        for (table,) in tables.fetchall():
            database.executemany(f"DELETE FROM {table} WHERE ticket = ?", gone)
        database.execute("DELETE FROM notes WHERE name IN ('stamps', 'problems', 'readers')")
        database.commit()
        database.execute("VACUUM")  # Earlier writes may have left copies in free space.


def packed(mask: Array | None) -> bytes | None:
    if mask is None:
        return None
    np.savez_compressed(content := io.BytesIO(), mask=mask)
    return content.getvalue()


def unpacked(content: bytes) -> Array:
    return np.asarray(np.load(io.BytesIO(content))["mask"])


@contextmanager
def _database(folder: SiteFolder, copy: bool = False) -> Iterator[sqlite3.Connection]:
    file = folder.answers
    try:
        # An empty name makes a temporary database, which stays in memory while it is small.
        with closing(sqlite3.connect("" if copy else access.touch(file), timeout=30)) as database, database:
            if copy and file.exists():
                with closing(sqlite3.connect(file, timeout=30)) as original:
                    original.backup(database)
            prepare(database, file, _TABLES)
            yield database
    except sqlite3.Error as error:
        raise FealError(f"Could not use {file}: {error}. Answers saved earlier are kept.") from error
