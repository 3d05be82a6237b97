"""Metrics as statistics that add up across sites, so that pooled figures need no pooled predictions."""

from collections.abc import Iterable

from feal.maths.arrays import Arrays


def total(tallies: Iterable[Arrays]) -> Arrays:
    summed: Arrays = {}
    for tally in tallies:
        for name, array in tally.items():
            summed[name] = summed[name] + array if name in summed else array
    return summed
