"""This module chooses which of a table's columns are features, and turns their cells into numbers."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feal.config.data import DataConfig
from feal.data.limits import MAX_CATEGORIES
from feal.data.tables import numbers
from feal.data.tables.reader import Table, header_key
from feal.errors import InputError, abridged, did_you_mean
from feal.maths.arrays import Array
from feal.schema import Schema, name_key, natural_order

ENOUGH_ROWS = 20
NAMES = "people's names"
_ID_WORDS = {"id", "index", "idx", "uid", "uuid", "mrn", "identifier", "name"}
_ID_KEYS = {"no", "nr", "#", "row", "rownumber", "recordnumber", "serial", "patientid", "sampleid", "level0"}
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])(\d\d?|[^\W\d]{3,9})\2\d{2,4}\b|\d\d?:\d\d")
_WHOLE = re.compile(r"[0-9]{1,18}")
_PEOPLE = (
    "patient|pat|pt|subject|participant|person|client|customer|passenger|student|employee|donor|mother|father|"
    "doctor|dr|physician|surgeon|nurse|clinician|radiologist|pathologist|operator|annotator|reader|gp"
)
_NAME_HEADER = re.compile(
    rf"(\w*({_PEOPLE})('?s)?)?((first|last|full|given|family|middle|maiden|sur|fore|nick|user|vor|nach|[fl])?"
    r"name|initials|nom|pr[ée]nom|nombre|apellidos?|cognome)"
)
_FULL_NAME = re.compile(r"[^\W\d][^\d,]*[ ,.^]+[^\W\d][^\d,]*")
_TITLED_NAME = re.compile(r"(Dr|Prof|Mrs?|Ms|Miss)\.? [^\W\d]|[^@\s]+@[^@\s]+\.\w+$")
_AT_MOST_ONE_POINT = re.compile(r"[^.,]*+(?:\.[^.,\0]*+(?:\0[^.,]*+|$))*+")


def why_not_feature(name: str, cells: Sequence[str]) -> str | None:
    """Return what a column seems to hold, if that is nothing to learn from."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())
    values, is_plain = _present(cells)
    if not is_plain and _names_people(header_key(name), values):
        return NAMES
    if header_key(name) in _ID_KEYS or (_ID_WORDS.intersection(words[-1:]) and _names_things(words, values)):
        return "ids"
    if {"date", "dob", "timestamp"}.intersection(words) or (not is_plain and _mostly(_DATE.match, values)):
        return "dates"
    if len(values) < ENOUGH_ROWS or len(set(values)) <= len(values) / 2:
        return None
    if not is_plain and not _mostly(numbers.marks_of, values):
        return "ids or free text"
    if is_serial(cells):
        steps = np.diff([int(value) for value in values])
        spread = int(max(values, key=int)) - int(min(values, key=int))
        if spread < len(values) or (steps > 0).all() or any(re.match(r"0\d", value) for value in values):
            return "ids"
    return None


def _present(cells: Sequence[str]) -> tuple[list[str], bool]:
    """Return the cells that are not gaps, and whether all of those are bare numbers."""
    if numbers.plain_mark(cells):
        return list(cells), True
    values = [cell for cell in cells if not numbers.is_missing(cell)]
    return values, bool(numbers.plain_mark(values))


def _names_people(key: str, values: list[str]) -> bool:
    """Names count however often they repeat, as with several visits: categories go to the server."""
    if _NAME_HEADER.fullmatch(key) or _mostly(_TITLED_NAME.match, values):
        return True
    is_person = re.fullmatch(rf"(attending|referring|treating)?({_PEOPLE})", key)
    return bool(is_person) and _mostly(_FULL_NAME.fullmatch, values)


def _mostly(holds: Callable[[str], object], values: Sequence[str]) -> bool:
    spaced = values[:: 1 + len(values) // 100]
    return 2 * sum(bool(holds(value)) for value in spaced) > len(spaced)


def _are_words(values: list[str]) -> bool:
    # "None" is a gap among numbers, but a category among words.
    values = [value for value in values if value.casefold() != "none"] or values
    return _mostly(lambda value: not numbers.marks_of(value), values)


def _names_things(words: list[str], values: list[str]) -> bool:
    """A body mass index and a drug's name are features; an index and a patient's name are not."""
    if words[-1] == "name":
        return 2 * len(set(values)) > len(values)
    if words[-1] == "index":
        return len(words) == 1
    return not numbers.has_fractions(values)


def is_serial(cells: Sequence[str]) -> bool:
    """Tell whether a column holds whole numbers of which none repeats, as ids would."""
    whole = all(map(_WHOLE.fullmatch, cells))
    return len(cells) >= ENOUGH_ROWS and whole and len(set(cells)) == len(cells)


class Coder:
    """A coder turns one column into float32, chunk after chunk and table after table. Text becomes codes."""

    def __init__(self, key: str, is_text: bool | None, missing: Sequence[float | str]) -> None:
        self.key, self.is_text, self._missing = key, is_text, missing
        self._declared = is_text is not None
        self._decided_by = ""
        self.marks: dict[str, str] = {}
        self.codes: dict[str, int] = {}
        self.typed: dict[str, str] = {}
        """Each category's first spelling."""

    def encode(self, table: Table, marks: set[str]) -> Array:
        """`marks` are the decimal marks that the table as a whole is known to use."""
        cells = table.column(self.key) if self.key in table.keys else ()
        if self._missing and (self.is_text or not numbers.plain_mark(cells)):
            cells = self._blanked(cells)
        if not self._declared and self._decided_by != table.source:
            self._decide(table, cells)
        if not cells or self.is_text is None:
            return np.full(len(table), np.nan, np.float32)
        return self._categories(table, cells) if self.is_text else self._amounts(table, cells, marks)

    def _blanked(self, cells: Sequence[str]) -> list[str]:
        codes = {name_key(str(code)) for code in self._missing}
        gaps = {cell for cell in set(cells) if name_key(cell) in codes}
        return ["" if cell in gaps else cell for cell in cells]

    def _decide(self, table: Table, cells: Sequence[str]) -> None:
        values, is_plain = _present(cells)
        if not values:
            return
        is_text = not is_plain and _are_words(values[:1000])
        if self.is_text not in (None, is_text):
            with_text, with_numbers = (table.source, self._decided_by)[:: 1 if is_text else -1]
            raise InputError(
                f"Column '{table.find(self.key)}' holds numbers in {with_numbers} but text in {with_text}. "
                "Write it alike in both, or list it in data.categorical or data.ignore."
            )
        self.is_text, self._decided_by = is_text, table.source

    def _categories(self, table: Table, cells: Sequence[str]) -> Array:
        known: dict[str, float] = {}
        for cell in dict.fromkeys(cells):
            key = name_key(cell)
            known[cell] = np.nan if numbers.is_missing(cell) else self.codes.setdefault(key, len(self.codes))
            if key in self.codes:
                self.typed.setdefault(key, cell)
        if len(self.codes) > MAX_CATEGORIES:
            raise InputError(
                f"{table.source}: column '{table.find(self.key)}' holds over {MAX_CATEGORIES:,} different "
                "words, too many for categories. List it in data.ignore."
            )
        return np.array([known[cell] for cell in cells], np.float32)

    def _amounts(self, table: Table, cells: Sequence[str], marks: set[str]) -> Array:
        values, wrong = numbers.parse(cells, self._decimal_mark(table, cells, marks))
        with np.errstate(over="ignore"):
            values = values.astype(np.float32) + np.float32(0)  # -0.0 and 0.0 are one value
        values = numbers.without(values, self._missing)
        if wrong := wrong or np.isinf(values).nonzero()[0].tolist():
            raise InputError(
                f"{table.where(wrong[0])}: '{cells[wrong[0]][:60]}' in column '{table.find(self.key)}' is "
                "not a finite number like the others. Mend or empty the cell, list it in data.missing, or "
                "list the column in data.categorical or data.ignore."
            )
        return values

    def _decimal_mark(self, table: Table, cells: Sequence[str], marks: set[str]) -> str:
        if table.source in self.marks:
            return self.marks[table.source]
        text = "".join(cells)
        if "," not in text and not ("," in marks and "." in text):
            return "."
        shown = numbers.shown_marks(cells) or marks
        if len(shown) == 1:
            return self.marks.setdefault(table.source, next(iter(shown)))
        place = next(i for i, cell in enumerate(cells) if ("," if "," in text else ".") in cell)
        raise InputError(
            f"{table.where(place)}: cannot tell the decimal mark from '{cells[place][:60]}' and the rest of "
            f"column '{table.find(self.key)}'. Write its numbers alike, or set data.decimal to '.' or ','."
        )


def choose(heads: list[Table], reserved: set[str], config: DataConfig) -> tuple[list[Coder], list[str]]:
    """Make coders for the features in these tables' first rows, and warn of what was left out."""
    names = {header_key(name): name for head in heads for name in head.header}
    notes = []
    for setting in ("features", "ignore", "categorical"):
        for name in getattr(config, setting) or ():
            if header_key(name) in names:
                continue
            hint = did_you_mean(name, names.values())
            fault = f"has no column '{name}', which data.{setting} names. {hint}"
            if setting == "features":
                raise InputError(f"{heads[0].source} {fault}")
            # Centres share one experiment, and the column may be at another.
            notes.append(f"The data {fault}")
    categorical = set(map(header_key, config.categorical))
    coders = []
    for key in sorted(set(map(header_key, config.features or names)) - reserved, key=natural_order):
        cells = [head.column(key) for head in heads if key in head.keys]
        column, unasked = f"Column '{names[key]}'", config.features is None and key not in categorical
        reasons = (why_not_feature(names[key], part) for part in cells)
        if unasked and (reason := next(filter(None, reasons), None)):
            notes.append(f"{column} seems to hold {reason}, and is left out unless data.features lists it.")
            continue
        if unasked and all(map(is_serial, cells)):
            notes.append(f"{column} never repeats a value. If it is an id, list it in data.ignore.")
        if absent := len(heads) - len(cells):
            notes.append(f"{column} is missing from {absent} of {len(heads)} tables, and is imputed there.")
        coders.append(Coder(key, key in categorical or None, config.missing))
    if not coders:
        raise InputError(" ".join([f"{heads[0].source} has no column of features, nor of files.", *notes]))
    return coders, notes


def match(heads: list[Table], schema: Schema, config: DataConfig) -> list[Coder]:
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
    if config.decimal != "auto":
        return {config.decimal}
    shown: set[str] = set()
    for cells in (head.column(coder.key) for coder in coders if coder.key in head.keys):
        # Once the point is shown, only a comma, or a second point in a cell, could show the other mark.
        if "." not in shown or not _AT_MOST_ONE_POINT.fullmatch("\0".join(cells)):
            shown |= numbers.shown_marks(cells)
    # Semicolons come from countries in which 1.234 may be a thousand and more.
    return shown or ({".", ","} if head.separator == ";" else set())
