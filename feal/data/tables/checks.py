"""These checks warn about a table's features. Warnings go to the server, so they hold no cell's value."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from feal.data.inputs import Features, blocks
from feal.errors import listed
from feal.maths.arrays import Array

ROWS_COMPARED = 5000
FEWEST_ROWS = 10
_LARGE_CODES = [99, 888, 998, 999, 999.9, 999.99, 7777, 8888, 9998, 9999, 9999.9, 99999, 999999, 9999999]
_CODES = np.array(
    [-1, -7, -8, -9, 9, -77, -88, -98, -200, -32768, *_LARGE_CODES, *np.negative(_LARGE_CODES)], "f4"
)


def warnings(features: Features, table: pd.DataFrame) -> list[str]:
    notes = []
    if leaks := _giving_away(features, table["label"], np.arange(len(features.names))):
        notes.append(
            f"{_columns(features, leaks)} all but give{'s' * (len(leaks) == 1)} the label away, so scores "
            "would flatter the model. List in data.ignore what is not known before the label is."
        )
    words = np.flatnonzero([name in features.categories for name in features.names])
    if "split" in table and (copies := _giving_away(features, table["split"], words)):
        notes.append(f"{_columns(features, copies)} can tell test from training samples. See data.ignore.")
    if coded := dict(_coded_gaps(features)):
        notes.append(
            f"{_columns(features, list(coded))}: {sum(coded.values())} cells lie far from the rest, at a "
            "usual code for a missing number. If they are gaps, list the code, as in data.missing=[-9999]."
        )
    return notes


def _columns(features: Features, places: list[int]) -> str:
    names = listed((f"'{features.headers[place]}'" for place in places), 10)
    return f"Column{'s' * (len(places) > 1)} {names}"


def _giving_away(features: Features, labels: "pd.Series[str]", columns: Array) -> list[int]:
    labelled = np.asarray(labels.index[labels != ""])
    # Shuffled, as equal values in a table that is sorted by label would otherwise seem to sort it.
    rows = np.random.default_rng(0).permutation(labelled)[:ROWS_COMPARED]
    classes, names = pd.factorize(labels[rows].to_numpy(object))
    if len(names) < 2:
        return []
    found: list[int] = []
    for block in blocks(columns, len(rows)):
        values = np.nan_to_num(features.values[np.ix_(rows, block)], nan=np.inf)
        found += block[_sorts_classes(values, classes) | _flags_a_class(values, classes)].tolist()
    return found


def _sorts_classes(values: Array, classes: Array) -> Array:
    """Mark the columns in whose order neighbours hardly ever differ in class.

    A measurement must be right for about 99% of rows, as good ones come close; a code for about 95%.
    """
    sizes, order = np.bincount(classes), np.argsort(values, axis=0, kind="stable")
    by_chance = len(classes) - (sizes**2).sum() / len(classes)
    ordered = np.take_along_axis(values, order, axis=0)
    is_code = (ordered[1:] != ordered[:-1]).sum(axis=0) < 2 * len(sizes) + 6
    changes = np.count_nonzero(np.diff(classes[order], axis=0), axis=0) - (len(sizes) - 1)
    avoidable = by_chance - (len(sizes) - 1)
    allowed = np.where(is_code, 0.2, 0.05) * avoidable
    return np.asarray((changes <= allowed) & (avoidable >= 1.5 * FEWEST_ROWS))


def _flags_a_class(values: Array, classes: Array) -> Array:
    """Mark the columns whose highest value or gaps flag one class, as in a one-hot copy."""
    sizes = np.bincount(classes)[:, None]
    flags = (values == values.max(axis=0)).astype(np.float32)
    members = (classes == np.arange(len(sizes))[:, None]).astype(np.float32)
    wrong = sizes + flags.sum(axis=0) - 2 * members @ flags
    smaller = np.minimum(sizes, len(classes) - sizes)
    agrees = np.minimum(wrong, len(classes) - wrong) <= 0.02 * smaller
    return np.asarray((agrees & (smaller >= FEWEST_ROWS)).any(axis=0))


def _coded_gaps(features: Features) -> Iterator[tuple[int, int]]:
    """Yield columns whose extreme is a usual code, far from their other values, and its count."""
    values = features.values
    suspect = np.isin(np.fmin.reduce(values), _CODES) | np.isin(np.fmax.reduce(values), _CODES)
    for place in np.flatnonzero(suspect):
        if features.names[place] in features.categories:
            continue
        found, counts = np.unique(values[:, place], return_counts=True)
        is_code = np.isin(found, _CODES)
        is_value = ~is_code & ~np.isnan(found)
        rest, codes, counts = found[is_value], found[is_code], counts[is_code]
        if len(rest) < 2:
            continue
        gap = np.maximum(codes - rest[-1], rest[0] - codes)
        is_far = gap > (rest[-1] - rest[0]) * np.where(np.abs(codes) > 900, 1, 2)
        is_impossible = (codes < 0) & (rest[0] >= 0) & (len(rest) > FEWEST_ROWS) & (gap > 2)
        if count := counts[(is_far | is_impossible) & ((counts >= 3) | (np.abs(codes) > 900))].sum():
            yield int(place), int(count)
