"""LoGo's partition (Kim et al., 2023) gives sites of one size, whose classes follow a Dirichlet draw."""

import numpy as np

from feal.maths.arrays import Array

TOLERANCE = 1e-3
MOST_SCALINGS = 10_000


def mixes(sites: int, classes: int, concentration: float, rng: np.random.Generator) -> Array:
    """Draw a row for each site, and scale until rows sum to 1 and columns to sites / classes."""
    # A small concentration draws exact zeros, which no scaling could raise.
    mix = rng.dirichlet(np.full(classes, concentration), sites).clip(min=1e-30)
    for _ in range(MOST_SCALINGS):
        mix /= mix.sum(axis=0)
        mix /= mix.sum(axis=1, keepdims=True)
        if np.abs(mix.sum(axis=0) * classes / sites - 1).max() < TOLERANCE:
            break
    return mix


def deal(sizes: Array, classes: Array, count: int, concentration: float, rng: np.random.Generator) -> Array:
    """Return the site of each unit, which holds `sizes` samples and counts as one of `classes`.

    Sites take their quotas in turn, again and again, until they are full or nothing moves. The short ones are
    then filled from what is left. Sites differ by one sample at most, unless whole units do not fit so well.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    totals = np.bincount(classes, sizes)
    quotas = np.rint(mixes(count, len(totals), concentration, rng) * totals)
    room = (sizes.sum() + np.arange(count)[::-1]) // count
    piles = [rng.permutation(np.flatnonzero(classes == c)).tolist() for c in range(len(totals))]
    sites = np.zeros(len(sizes), np.int64)

    def take(site: int, pile: list[int], quota: float) -> bool:
        before = len(pile)
        while pile and (size := sizes[pile[-1]]) <= min(room[site], 2 * quota):
            sites[pile.pop()] = site
            room[site] -= size
            quota -= size
        return len(pile) < before

    turns = np.argwhere(quotas).tolist()
    while turns:
        turns = [[site, c] for site, c in turns if take(site, piles[c], quotas[site, c])]
    for site in range(count):
        for pile in piles:
            take(site, pile, np.inf)
    for unit in sorted((unit for pile in piles for unit in pile), key=lambda unit: -sizes[unit]):
        sites[unit] = room.argmax()
        room[sites[unit]] -= sizes[unit]
    return sites
