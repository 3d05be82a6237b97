"""A SQLite file carries its format as its `user_version`."""

import sqlite3
from pathlib import Path

from feal.errors import InputError
from feal.storage import store


def prepare(database: sqlite3.Connection, file: Path, tables: str) -> None:
    """Refuse a newer format, and run the script `tables` in a database that is still empty."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > store.FORMAT:
        raise InputError(f"{file} was written by a newer feal. Upgrade feal.")
    if version == 0:
        database.executescript(tables)
