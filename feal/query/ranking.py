"""Scores become an order of samples here."""

import numpy as np

from feal.maths.arrays import Array


def ranked(scores: Array, rng: np.random.Generator) -> Array:
    """Indices by falling score, with ties in random order."""
    shuffled = rng.permutation(len(scores))
    return shuffled[np.argsort(-np.asarray(scores, dtype=np.float64)[shuffled], kind="stable")]


def in_turns(order: Array, groups: Array) -> Array:
    """Rearrange `order`: every group's first member, then every group's second, and so on."""
    by_group = np.argsort(groups[order], kind="stable")
    grouped = groups[order][by_group]
    turn = np.empty(len(order), np.int64)
    turn[by_group] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
    return order[np.argsort(turn, kind="stable")]


def filled(chosen: Array, order: Array, budget: int) -> Array:
    """`chosen`, followed by as many others from `order` as the budget has room for."""
    return np.concatenate([chosen, order[~np.isin(order, chosen)]])[:budget]
