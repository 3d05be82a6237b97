"""Hybrid-EDL's ω: a weight per class on α, found from counts that add up across sites."""

from collections.abc import Callable, Sequence

import numpy as np

from feal.maths.arrays import Array

GRID = 8
MAX_EXCHANGES = 5


def apply(alpha: Array, omega: Sequence[float] | Array | None, rescale: bool) -> Array:
    """α·ω along the class axis; with `rescale`, brought back to the original Σα."""
    if omega is None:
        return alpha
    weighted: Array = alpha * np.reshape(omega, (1, -1) + (1,) * (alpha.ndim - 2))
    if rescale:
        weighted *= alpha.sum(axis=1, keepdims=True) / weighted.sum(axis=1, keepdims=True)
    return weighted


def ceilings(training_counts: Array, validation_counts: Array, min_labels: int = 1) -> Array:
    """The upper end of each ω_c: N_max/N_c, or 1 for a class that there is nothing to judge by."""
    judged = (training_counts > 0) & (validation_counts >= min_labels)
    return np.where(judged, training_counts.max() / np.maximum(training_counts, 1), 1.0)


def search(score: Callable[[Array], Array], ceiling: Array, min_gain: float = 0) -> Array:
    """Greedy ascent from ω = 1 on a geometric grid. `score` rates a batch of candidates (C, K) at once.

    A call of `score` costs an exchange with every site, so each batch holds every change of one class, and
    also the changes that gained in the batch before, made together.
    """
    grid = ceiling[:, None] ** np.linspace(0, 1, GRID + 1)
    omega = np.ones(len(ceiling))
    promising: dict[int, float] = {}
    for _ in range(MAX_EXCHANGES):
        moves = [(int(c), float(w)) for c in np.flatnonzero(ceiling > 1) for w in grid[c] if w != omega[c]]
        if not moves:
            break
        singles = [_moved(omega, [move]) for move in moves]
        together = [_moved(omega, list(promising.items())[:n]) for n in range(2, len(promising) + 1)]
        candidates = np.array([omega, *singles, *together])
        # Rounding keeps a tie a tie, whatever the order of the sums behind it.
        scores = np.round(score(candidates), 12)
        ranking = np.lexsort((np.log(candidates).sum(axis=1), -scores))
        gains = [index for index in ranking if scores[index] > scores[0] + min_gain]
        if not gains:
            break
        omega, promising = candidates[gains[0]], {}
        for index in gains:
            if index <= len(moves):
                promising.setdefault(*moves[index - 1])
    return omega


def _moved(omega: Array, moves: list[tuple[int, float]]) -> Array:
    moved = omega.copy()
    for position, weight in moves:
        moved[position] = weight
    return moved
