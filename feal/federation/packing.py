"""Counts that are mostly zero, as fine histograms are, travel as the places and values of the others.

The receiver gets back the very array, so a reply's layout and what it reveals do not depend on its packing.
"""

import math

import numpy as np

from feal.maths.arrays import Array, Arrays

MARK = "(packed) "
FEWEST_CELLS, MOST_CELLS = 1 << 10, 1 << 26


def packed(arrays: Arrays) -> Arrays:
    """A packed array holds the number of axes, the shape, the places and the values, one after another."""
    result = {}
    for name, array in arrays.items():
        if _is_sparse(array):
            places = np.flatnonzero(array != 0)
            parts = [array.ndim], array.shape, places, array.take(places)
            name, array = MARK + name, np.concatenate(parts, dtype=array.dtype)
        result[name] = array
    return result


def unpacked(arrays: Arrays) -> Arrays:
    """Undo `packed`, and raise `ValueError` for anything that it cannot have made."""
    return {name.removeprefix(MARK): _whole(a) if name.startswith(MARK) else a for name, a in arrays.items()}


def _is_sparse(array: Array) -> bool:
    are_counts = array.dtype in (np.int32, np.int64) and FEWEST_CELLS <= array.size <= MOST_CELLS
    return are_counts and 3 * int(np.count_nonzero(array)) < array.size


def _whole(array: Array) -> Array:
    try:
        shape, cells = np.split(array[1:], array[:1])
        places, values = cells.reshape(2, -1)
        if math.prod(shape.tolist()) > MOST_CELLS:
            raise ValueError("a packed array is too large")
        whole = np.zeros(shape, array.dtype)
        whole.put(places, values)
    except (IndexError, TypeError) as error:
        raise ValueError(f"a packed array is malformed: {error}") from None
    return whole
