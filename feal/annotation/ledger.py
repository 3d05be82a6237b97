"""The ledger records what a site asked for and was told."""

import csv
import io
import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from feal.errors import FealError
from feal.storage import access, outputs, store
from feal.storage.database import prepare
from feal.storage.folders import SiteFolder

TRAIN, VALIDATION, AUDIT = "train", "validation", "audit"
DISPUTED = "(readers disagree)"
"""The source of the entry that takes a sample out of training until it is reviewed."""
_COLUMNS = "id", "label", "cycle", "role"

_TABLES = f"""
BEGIN;
CREATE TABLE events (
    sequence INTEGER PRIMARY KEY,
    cycle INTEGER NOT NULL,
    action TEXT NOT NULL CHECK (action IN ('drawn', 'asked', 'answered')),
    id TEXT NOT NULL,
    value TEXT,
    source TEXT NOT NULL
);
CREATE UNIQUE INDEX asked_once ON events (id) WHERE action = 'asked';
CREATE UNIQUE INDEX drawn_once ON events (cycle) WHERE action = 'drawn';
CREATE TRIGGER no_update BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER no_delete BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;
PRAGMA user_version = {store.FORMAT};
COMMIT;
"""

_Event = tuple[int, str, str, str | None, str]


class Answer(NamedTuple):
    """A sample's label, or None if it was skipped. `source` names the file that said so."""

    id: str
    label: str | None
    source: str = ""


@dataclass
class Entry:
    """A sample that was asked for, with its current role and label."""

    id: str
    cycle: int
    role: str
    answered: bool = False
    label: str | None = None


class Ledger:
    """A site's log of questions and answers. Rows are only added, unless a sample is erased."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def ask(self, cycle: int, roles: dict[str, str], moved: dict[str, str] | None = None) -> None:
        """Record a cycle's whole batch, even an empty one, as sample ids and what each is for.

        `moved` has the earlier samples whose role changes from this cycle on.
        """
        drawn = (cycle, "drawn", "", json.dumps(moved) if moved else None, "")
        self._append([drawn, *((cycle, "asked", sample, role, "") for sample, role in roles.items())])

    def add(self, roles: dict[str, str]) -> None:
        """Record samples that join the latest batch without having been chosen."""
        if roles:
            self._append([(self.latest_cycle(), "asked", sample, role, "") for sample, role in roles.items()])

    def erase(self, samples: Collection[str]) -> None:
        """Remove every trace of these samples from the file."""
        if not self.path.exists():
            return
        with self._open() as database:
            database.execute("PRAGMA secure_delete = ON")
            with database:
                database.execute("BEGIN")
                triggers = database.execute(
                    "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
                ).fetchall()
                for name, _ in triggers:
                    database.execute(f"DROP TRIGGER {name}")
                database.executemany("DELETE FROM events WHERE id = ? AND action != 'drawn'", zip(samples))
                moves = database.execute(
                    "SELECT sequence, value FROM events WHERE action = 'drawn' AND value != ''"
                )
                for sequence, value in moves.fetchall():
                    kept = {s: role for s, role in json.loads(value).items() if s not in samples}
                    database.execute(
                        "UPDATE events SET value = ? WHERE sequence = ?", [json.dumps(kept), sequence]
                    )
                for _, definition in triggers:
                    database.execute(definition)
            database.execute("VACUUM")  # Earlier writes may have left copies in free space.

    def export(self, is_unused: Callable[[Entry], bool] = lambda _: False) -> None:
        """Write `labels.csv`, the copy for people. One that somebody has edited is set aside."""
        if (file := SiteFolder(self.path.parent).labels).exists() and not self._could_have_written(file):
            outputs.set_aside(file)
        known = self.entries(self.latest_cycle())
        labelled = (
            (e.id, e.label, e.cycle, "unused" if is_unused(e) else e.role)
            for e in known
            if e.label is not None
        )
        store.write_csv(file, _COLUMNS, labelled)

    def _could_have_written(self, file: Path) -> bool:
        rows = csv.reader(io.StringIO(file.read_bytes().decode(errors="replace"), newline=""))
        given = {(answer.id, answer.label) for answer in self.answers()}
        try:
            header = tuple(next(rows, _COLUMNS))
            return header in (_COLUMNS, (*_COLUMNS, "row")) and all(
                len(row) == len(header) and tuple(map(store.unguard, row[:2])) in given for row in rows
            )
        except csv.Error:
            return False

    def record(self, answers: Iterable[Answer]) -> None:
        """Answers count from the latest cycle on; a later one corrects an earlier one."""
        latest = self.latest_cycle()
        if events := [(latest, "answered", *answer) for answer in answers]:
            self._append(events)

    def latest_cycle(self) -> int:
        return max(self.drawn(), default=0)

    def drawn(self) -> set[int]:
        """The cycles whose batches have been chosen."""
        return {cycle for cycle, *_ in self._events("action = 'drawn'")}

    def entries(self, until: int) -> list[Entry]:
        """Every sample asked for, in order, as things stood in cycle `until`."""
        entries: dict[str, Entry] = {}
        for cycle, action, sample, value, _ in self._events("cycle <= ?", until):
            if action == "asked":
                entries[sample] = Entry(sample, cycle, role=str(value))
            elif action == "answered":
                entries[sample].answered, entries[sample].label = True, value
            elif value:
                for moved, role in json.loads(value).items():
                    entries[moved].role = role
        return list(entries.values())

    def answers(self) -> list[Answer]:
        """Every answer ever recorded, in order."""
        return [Answer(*event[2:]) for event in self._events("action = 'answered'")]

    def disputed(self) -> set[str]:
        last = {answer.id: answer.source for answer in self.answers()}
        return {sample for sample, source in last.items() if source == DISPUTED}

    def lost(self, why: str) -> store.DamagedFile:
        return store.DamagedFile(
            f"The label ledger {self.path} is damaged: {why}. Restore it from a backup. "
            "labels.csv beside it is a copy of the labels."
        )

    def _events(self, condition: str, *values: int) -> list[_Event]:
        if not self.path.exists():
            return []
        with self._open() as database:
            query = f"SELECT cycle, action, id, value, source FROM events WHERE {condition} ORDER BY sequence"
            return database.execute(query, values).fetchall()

    def _append(self, events: Iterable[_Event]) -> None:
        with self._open() as database, database:
            database.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", events)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(access.touch(self.path))) as database:
                prepare(database, self.path, _TABLES)
                yield database
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (
                sqlite3.SQLITE_CORRUPT,
                sqlite3.SQLITE_NOTADB,
            ):
                raise self.lost(str(error)) from error
            raise FealError(
                f"Could not use the label ledger {self.path}: {error}. Labels recorded earlier are kept; "
                "mend this and run the same command again."
            ) from error
