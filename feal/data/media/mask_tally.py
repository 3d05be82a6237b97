"""This module works out a data set's classes from the values in all of its masks."""

import zlib
from collections import defaultdict
from typing import Any

import numpy as np

from feal.data import cache
from feal.data.limits import MAX_MASK_VALUES
from feal.data.media.masks import REMEDY, Legend, Mask, background_of, border_counts, listed_values
from feal.errors import InputError
from feal.maths.arrays import Array, Arrays
from feal.schema import mask_classes, natural_order

_VOID = "If it marks pixels to leave out, set data.ignore_value = 255."


class Tally:
    """A tally lists the mask values found so far. A stored mask holds places in this list."""

    def __init__(self, legend: Legend) -> None:
        self._legend = legend
        self._values: list[str] = []
        self._border = np.zeros(256, np.int64)
        self._indices: defaultdict[str, set[str]] = defaultdict(set)
        self._trimmed = self._one_beside_255 = False

    def encode(self, mask: Mask, name: str) -> Array:
        self._values += [value for value in mask.values if value not in self._values]
        if self._legend.classes and (unknown := set(mask.values) - set(self._legend.values)):
            advice = f" {_VOID}" if "255" in {mask.indices.get(value, value) for value in unknown} else ""
            raise InputError(
                f"The mask {name} holds {listed_values(mask.values)}, not all in data.mask_values.{advice}"
            )
        if len(self._values) > MAX_MASK_VALUES:
            raise InputError(
                f"Up to {name}, the masks hold {listed_values(self._values)}: too many. {REMEDY}"
            )
        for value, index in mask.indices.items():
            self._indices[value].add(index)
        self._trimmed |= mask.trimmed
        self._one_beside_255 |= {"1", "255"} <= set(mask.values)
        places = np.array([self._values.index(value) for value in mask.values], np.uint8)[mask.places]
        self._border += border_counts(places)
        return np.asarray(places)

    def digests(self, places: Array) -> Arrays:
        """Hash each encoded mask by its places in this list, and by its values, whatever others hold."""
        codes = np.array([zlib.crc32(value.encode()) % 256 for value in self._values or [""]], np.uint8)
        return {"mask_digests": cache.row_digests(places), "value_digests": cache.row_digests(codes[places])}

    def facts(self) -> dict[str, Any]:
        classes = self._classes()
        guessed = not self._legend.classes and not self._legend.ignored
        numbers = {int(value) for same in classes for value in same if not value.startswith("#")}
        notes, rest = [], max(numbers - {255}, default=0)
        if guessed and len(classes) > 2 and 255 in numbers and 0 < rest < 64:
            notes = [f"The masks hold 255 beside small values, and it is taken for a class. {_VOID}"]
        return {"values": self._values, "classes": classes, "mask_notes": notes}

    def _classes(self) -> list[list[str]]:
        counted = [value != self._legend.ignored for value in self._values]
        values = [value for value, counts in zip(self._values, counted, strict=True) if counts]
        if self._legend.classes or not values:
            return self._legend.classes or []
        by_value = mask_classes(values, background_of(values, self._border[: len(counted)][counted]))
        if self._one_beside_255 and ["1", "255"] in by_value:
            raise InputError(f"A mask holds both 1 and 255 beside 0, which is unclear. {_VOID} {REMEDY}")
        return self._by_index(values, by_value) or by_value

    def _by_index(self, values: list[str], by_value: list[list[str]]) -> list[list[str]] | None:
        """Return each class's colours and then its index, or None if the palettes' indices mean nothing."""
        index_of = {value: min(self._indices.get(value, {value})) for value in values}
        indices = set(index_of.values())
        unsteady = any(len(seen) > 1 for seen in self._indices.values())
        reused = self._trimmed and len({index_of.get(value) for value in self._indices}) < len(self._indices)
        clashing = any(value in indices and index != value for value, index in index_of.items())
        unindexed = any(index.startswith("#") for index in indices)
        if unsteady or reused or clashing or unindexed or index_of[by_value[0][0]] != "0":
            return None
        classes = {
            index: [value for value in values if index_of[value] == index]
            for index in sorted(indices, key=natural_order)
        }
        grey = not any(value.startswith("#") for value in values)
        if grey and (len(by_value) == 2 or list(classes.values()) == by_value):
            return None
        return [list(dict.fromkeys([*same, index])) for index, same in classes.items()]
