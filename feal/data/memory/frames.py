"""DataFrames as one table, whose columns say what the dict's keys and the indices did."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from feal.config.data import DataConfig
from feal.data.tables import roles
from feal.data.tables.reader import header_key

if TYPE_CHECKING:
    from feal.data.memory.pieces import Piece


def column_for(role: str, config: DataConfig) -> str:
    """The name under which the table reader will take a column for this role."""
    name = getattr(config, role)
    return name if isinstance(name, str) and name not in ("auto", "none") else role


def role_column(role: str, columns: Iterable[str], config: DataConfig) -> str | None:
    by_key = {header_key(column): column for column in columns}
    names = [name] if (name := column_for(role, config)) == getattr(config, role) else roles.USUAL[role]
    return next((by_key[key] for key in map(header_key, names) if key in by_key), None)


def joined(pieces: "list[Piece]", config: DataConfig) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The table, its columns of pandas' categorical type, and notes."""
    parts: list[pd.DataFrame] = []
    notes: list[str] = []
    for piece in pieces:
        assert piece.frame is not None
        frame = _with_index(piece.frame, piece, config, notes)
        for role, key in piece.known.items():
            replaced = [
                own for own in frame.columns if header_key(own) == header_key(column_for(role, config))
            ]
            frame = frame.drop(columns=replaced).assign(**{column_for(role, config): key})
        parts.append(frame)
    categorical = [name for part in parts for name, kind in part.dtypes.items() if kind == "category"]
    return pd.concat(parts, ignore_index=True), list(dict.fromkeys(map(str, categorical))), notes


def _with_index(frame: pd.DataFrame, piece: "Piece", config: DataConfig, notes: list[str]) -> pd.DataFrame:
    """Levels of the index that are named as a role become columns, and the others are the ids."""
    levels = {str(name): place for place, name in enumerate(frame.index.names) if name is not None}
    with_role = {name for role in roles.USUAL if (name := role_column(role, levels, config))}
    with_role |= {name for name in levels if re.search(r"(?i)(\b|_)id$", name) and not frame.index.is_unique}
    frame = frame.assign(
        **{name: frame.index.get_level_values(levels[name]) for name in with_role - {*frame}}
    )
    if role_column("id", frame.columns, config) or config.id != "auto":
        return frame
    ids = pd.Series(["/".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in frame.index])
    site = None if "site" in piece.known else role_column("site", frame.columns, config)
    if pd.DataFrame({"id": ids, "site": frame[site].to_numpy() if site else ""}).duplicated().any():
        notes.append(f"The index of {piece.name} repeats, so rows are named by their place, from 0.")
        ids = pd.Series(range(len(frame))).astype(str)
    split = piece.known.get("split")
    return frame.assign(id=(f"{split}/" + ids if split else ids).to_numpy())
