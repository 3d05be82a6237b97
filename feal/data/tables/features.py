"""This module chooses which columns of some tables are features, and makes their coders."""

import re
from collections.abc import Mapping
from typing import Any

from feal.config.data import DataConfig
from feal.data.tables import columns, numbers
from feal.data.tables.columns import Coder
from feal.data.tables.reader import Table, header_key
from feal.errors import InputError, abridged, did_you_mean
from feal.schema import Schema, natural_order

_AT_MOST_ONE_POINT = re.compile(r"[^.,]*+(?:\.[^.,\0]*+(?:\0[^.,]*+|$))*+")


def choose(heads: list[Table], reserved: set[str], config: DataConfig) -> tuple[list[Coder], list[str]]:
    """Make coders for the features in these tables' first rows, and warn of what was left out."""
    names = {header_key(name): name for head in heads for name in head.header}
    notes = []
    for setting in ("features", "ignore", "categorical"):
        for name in getattr(config, setting) or ():
            if header_key(name) in names:
                continue
            fault = (
                f"has no column '{name}', which data.{setting} names. {did_you_mean(name, names.values())}"
            )
            if setting == "features":
                raise InputError(f"{heads[0].source} {fault}")
            # Centres share one experiment, and the column may be at another.
            notes.append(f"The data {fault}")
    categorical = set(map(header_key, config.categorical))
    coders = []
    for key in sorted(set(map(header_key, config.features or names)) - reserved, key=natural_order):
        cells = [head.column(key) for head in heads if key in head.keys]
        column, unasked = f"Column '{names[key]}'", config.features is None and key not in categorical
        reasons = (columns.why_not_feature(names[key], part) for part in cells)
        if unasked and (reason := next(filter(None, reasons), None)):
            notes.append(f"{column} seems to hold {reason}, and is left out unless data.features lists it.")
            continue
        if unasked and all(map(columns.is_serial, cells)):
            notes.append(f"{column} never repeats a value. If it is an id, list it in data.ignore.")
        if absent := len(heads) - len(cells):
            notes.append(f"{column} is missing from {absent} of {len(heads)} tables, and is imputed there.")
        coders.append(Coder(key, key in categorical or None, config.missing))
    if not coders:
        raise InputError(" ".join([f"{heads[0].source} has no column of features, nor of files.", *notes]))
    return coders, notes


def match(heads: list[Table], schema: Schema, config: DataConfig) -> list[Coder]:
    """Make coders for a trained model's columns."""
    for head in heads:
        if 2 * len(absent := _absent(head, schema)) > len(schema.columns):
            raise InputError(f"{head.source} lacks most of the model's columns: {abridged(absent)}.")
    return [Coder(c.name, c.categories is not None, config.missing) for c in schema.columns]


def lacking(heads: list[Table], schema: Schema, rows: Mapping[Any, int]) -> list[str]:
    """Warn of the model's columns that these tables lack. `rows` counts each one's, by its source."""
    return [
        f"{head.source} lacks the columns {abridged(absent)}, "
        f"which are imputed in all {rows[head.source]} rows."
        for head in heads
        if (absent := _absent(head, schema))
    ]


def _absent(head: Table, schema: Schema) -> list[str]:
    return [column.title for column in schema.columns if column.name not in head.keys]


def decimal_marks(head: Table, coders: list[Coder], config: DataConfig) -> set[str]:
    """Return the marks that a table may be using."""
    if config.decimal != "auto":
        return {config.decimal}
    shown: set[str] = set()
    for cells in (head.column(coder.key) for coder in coders if coder.key in head.keys):
        # Once the point is shown, only a comma, or a second point in a cell, could show the other mark.
        if "." not in shown or not _AT_MOST_ONE_POINT.fullmatch("\0".join(cells)):
            shown |= numbers.shown_marks(cells)
    # Semicolons come from countries in which 1.234 may be a thousand and more.
    return shown or ({".", ","} if head.separator == ";" else set())
