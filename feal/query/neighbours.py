"""Lengths and neighbours of feature vectors, in memory that is linear in the pool."""

import math

import numpy as np

from feal.maths.arrays import Array

ROWS = 256
WIDEST_TILE = 8192


def squared_lengths(points: Array) -> Array:
    """Summed in float64, which cannot overflow, without a float64 copy."""
    return np.asarray(np.einsum("ij,ij->i", points, points, dtype=np.float64))


def unit(features: Array) -> Array:
    """Rows of length 1, in float32. A row of zeros stays, and is similar to nothing."""
    lengths = np.sqrt(squared_lengths(features))[:, None]
    return np.asarray(
        np.divide(features, lengths, out=np.zeros(features.shape, np.float32), where=lengths > 0)
    )


def rescaled(features: Array, largest: float | None = None) -> Array:
    """A float32 copy within ±1, whose products cannot overflow. Scaling by a power of two loses nothing."""
    largest = largest or max(-float(features.min()), float(features.max()))
    return np.asarray(np.ldexp(features, -math.frexp(largest)[1]), dtype=np.float32)


def nth_neighbour(points: Array, rows: Array, n: int, enough: Array) -> Array:
    """For each of `rows`, the index of its n-th most similar other point. `points` are of unit length.

    The search for a row ends early, with the n-th best so far, once that is as similar as the row's `enough`.
    """
    best = np.full((len(rows), n), -np.inf, np.float32)
    index = np.zeros((len(rows), n), np.int64)
    searching, start = np.arange(len(rows)), 0
    while len(searching) and start < len(points):
        stop = min(len(points), start + min(max(start, ROWS), WIDEST_TILE))
        similar = points[rows[searching]] @ points[start:stop].T
        inside = np.flatnonzero((rows[searching] >= start) & (rows[searching] < stop))
        similar[inside, rows[searching[inside]] - start] = -np.inf
        gains = similar.max(axis=1) > best[searching].min(axis=1)
        changed = searching[gains]
        merged = np.hstack([best[changed], similar[gains]])
        kept = np.argpartition(merged, -n, axis=1)[:, -n:]
        earlier = np.take_along_axis(index[changed], np.minimum(kept, n - 1), axis=1)
        index[changed] = np.where(kept < n, earlier, kept - n + start)
        best[changed] = np.take_along_axis(merged, kept, axis=1)
        searching, start = searching[best[searching].min(axis=1) < enough[searching]], stop
    return np.asarray(index[np.arange(len(rows)), best.argmin(axis=1)])
