"""The sample table says in text all that is known of each sample, whatever layout it was read from."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from feal.config.data import MAX_SITES
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import MAX_CLASSES, merged_names, name_key

UNLABELLED_WORDS = ("unlabelled", "unlabeled")
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "pool", *UNLABELLED_WORDS], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def sample_table(**columns: Sequence[Any] | Array | None) -> pd.DataFrame:
    """Make a table with a row for each sample, whose index is its place in the decoded arrays.

    Columns hold text, "" where nothing is known. Only `id` is needed. The others are `label`, `site`,
    `split`, `group`, `path`, `mask` and `volume`; `start` and `end`, in seconds, for part of a `recording`;
    `more_paths` and `more_masks`, tuples of further channels and of masks to merge with the first;
    `origin`, the site as typed, within which ids are unique; `patient`, the group as typed; and `file` and
    `row`, for messages.
    """
    return pd.DataFrame({name: cells for name, cells in columns.items() if cells is not None}, dtype=object)


def name_digests(names: Sequence[str] | Array) -> Array:
    """Hash each name to 64 bits, and a blank to 0."""
    codes, distinct = pd.factorize(np.asarray(names, object))
    digests = (hashlib.sha256(name.encode()).digest()[:8] if name else bytes(8) for name in distinct)
    return np.asarray(np.frombuffer(b"".join(digests), "<u8")[codes])


def where(table: pd.DataFrame, chosen: "int | Array | pd.Series[bool]") -> str:
    """Name a sample for the start of a message: the one at this place, or the first that is marked."""
    sample = table.iloc[np.flatnonzero(chosen)[0] if np.ndim(chosen) else chosen]
    return f"{sample['file']}, row {sample['row']}" if "row" in table else f"Sample '{sample['id']}'"


def repeated_ids(table: pd.DataFrame, *others: str) -> "pd.Series[bool]":
    """Mark the samples that repeat an earlier one's id at its site, and its values in these `others`."""
    return table.duplicated([name for name in ("origin", "id", *others) if name in table])


def put(table: pd.DataFrame, role: str, cells: str | Sequence[str] | Array) -> None:
    """Set a column, without letting pandas choose a type for it."""
    table[role] = pd.Series(cells, table.index, object)


def respell(table: pd.DataFrame, role: str, known: list[str] | None, notes: list[str]) -> list[str]:
    """Give each name one spelling, and return the names."""
    codes, typed = pd.factorize(table[role].to_numpy(object))
    limit = MAX_CLASSES if role == "label" else MAX_SITES
    chosen = merged_names(typed[: 20 * limit])
    if len(chosen.keys() - {""}) > limit or len(typed) > 20 * limit:
        raise InputError(
            f"The data has over {limit:,} different values of '{role}', which is the limit. "
            f"Check that data.{role} names the right column."
        )
    chosen |= {name_key(name): name for name in known or ()}
    names = [chosen[name_key(text)] for text in typed]
    spellings: dict[str, list[str]] = {}
    for name, text in zip(names, typed, strict=True):
        spellings.setdefault(name, []).append(text)
    for name, texts in sorted(spellings.items()):
        if len(texts) > 1 and name:
            variants = " and ".join(f"'{text}'" for text in sorted(texts))
            notes.append(f"The {role}s {variants} are merged as '{name}'.")
    put(table, role, np.array(names, object)[codes])
    return list(spellings)
