"""Arrays, and dicts of named arrays, which every layer passes around."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def part(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays named `prefix/NAME`, by NAME."""
    start = prefix + "/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `part`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def add_to(total: Arrays, tally: Arrays) -> None:
    """Add `tally` to `total` in place. The two share no memory afterwards."""
    for name, array in tally.items():
        if name in total:
            total[name] += array
        else:
            total[name] = array.copy()


def summed(tallies: Iterable[Arrays]) -> Arrays:
    total: Arrays = {}
    for tally in tallies:
        add_to(total, tally)
    return total
