"""Dealing samples to simulated sites."""

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.errors import InputError
from feal.maths import seeding
from feal.maths.arrays import Array

USUAL_SITES = 4
SHARDS_PER_SITE = 2


def unit_classes(units: Array, classes: Array) -> Array:
    """For units numbered from 0, the rarest class in each."""
    rarest_last = np.lexsort((classes, -np.bincount(classes)[classes]))
    chosen = np.zeros(units.max() + 1, np.int64)
    chosen[units[rarest_last]] = classes[rarest_last]
    return chosen


def members(codes: Array) -> list[Array]:
    """The places of each code that occurs, in the codes' order."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []


def deal(
    units: Array, classes: Array, is_test: Array, config: DataConfig, seed: int
) -> tuple[list[str], Array]:
    """The sites' names, and each sample's site.

    Units stay whole, every site gets some of the pool, and a site's test set has its pool's mix of classes.
    """
    units = pd.factorize(units)[0]
    sizes, in_pool = np.bincount(units), np.bincount(units, ~is_test) > 0
    count = config.sites or min(USUAL_SITES, int(in_pool.sum()))
    if count > in_pool.sum():
        raise InputError(
            f"data.sites is {count}, but the training pool has only {in_pool.sum()} samples or groups that "
            "can be told apart, and no site may be empty. Lower data.sites."
        )
    rng = seeding.generator(seed, "partition")
    strata = np.zeros(len(sizes), np.int64) if config.partition == "iid" else unit_classes(units, classes)
    shares = _shares(np.bincount(strata, sizes * in_pool), count, config, rng)
    sites = np.zeros(len(sizes), np.int64)
    for alike in members(2 * strata + in_pool):
        shuffled = rng.permutation(alike)
        middles = (np.cumsum(sizes[shuffled]) - sizes[shuffled] / 2) / sizes[shuffled].sum()
        sites[shuffled] = np.searchsorted(np.cumsum(shares[strata[alike[0]]]), middles).clip(max=count - 1)
    held = np.bincount(sites[in_pool], minlength=count)
    for empty in np.flatnonzero(held == 0):
        richest = held.argmax()
        sites[rng.choice(np.flatnonzero(in_pool & (sites == richest)))] = empty
        held[richest] -= 1
    return [f"site-{i + 1:0{len(str(count))}}" for i in range(count)], sites[units]


def _shares(totals: Array, sites: int, config: DataConfig, rng: np.random.Generator) -> Array:
    """(classes, sites): where each class goes."""
    if config.partition == "dirichlet":
        return rng.dirichlet(np.full(sites, config.concentration), len(totals))
    if config.partition == "iid":
        return np.full((len(totals), sites), 1 / sites)
    # The pool, sorted by class, is cut into equal shards, and each site draws two.
    totals = np.maximum(totals, 1e-6)
    cuts = np.linspace(0, totals.sum(), SHARDS_PER_SITE * sites + 1)
    covered = ((cuts - (np.cumsum(totals) - totals)[:, None]) / totals[:, None]).clip(0, 1)
    drawn = rng.permutation(SHARDS_PER_SITE * sites).reshape(sites, SHARDS_PER_SITE)
    return np.asarray(np.diff(covered)[:, drawn].sum(axis=2))
