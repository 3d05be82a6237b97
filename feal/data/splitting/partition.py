"""These are the random draws that split a data set: samples to sites, a test set, and a thinned pool."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data.splitting import equal_sites
from feal.errors import InputError
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.schema import name_key

USUAL_SITES = 4
SHARDS_PER_SITE = 2
_ALIKE = 0.9
"""A class with this share of another's samples is as large."""


def unit_classes(units: Array, classes: Array) -> Array:
    rarest_last = np.lexsort((classes, -np.bincount(classes)[classes]))
    chosen = np.zeros(units.max() + 1, np.int64)
    chosen[units[rarest_last]] = classes[rarest_last]
    return chosen


def members(codes: Array) -> list[Array]:
    """Return the places of each code that occurs, in the codes' order."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []


def deal(
    units: Array, classes: Array, is_test: Array, config: DataConfig, seed: int
) -> tuple[list[str], Array]:
    """Deal samples to simulated sites. Return the sites' names, and each sample's site.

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
    sites, waiting = np.zeros(len(sizes), np.int64), members(2 * strata + in_pool)
    if config.partition == "dirichlet-equal":
        sites[in_pool] = equal_sites.deal(sizes[in_pool], strata[in_pool], count, config.concentration, rng)
        shares = _shares_held(sites, strata, sizes * in_pool, count)
        waiting = [alike for alike in waiting if not in_pool[alike[0]]]
    else:
        shares = _shares(np.bincount(strata, sizes * in_pool), count, config, rng)
    for alike in waiting:
        shuffled = rng.permutation(alike)
        middles = (np.cumsum(sizes[shuffled]) - sizes[shuffled] / 2) / sizes[shuffled].sum()
        sites[shuffled] = np.searchsorted(np.cumsum(shares[strata[alike[0]]]), middles).clip(max=count - 1)
    held = np.bincount(sites[in_pool], minlength=count)
    for empty in np.flatnonzero(held == 0):
        richest = held.argmax()
        sites[rng.choice(np.flatnonzero(in_pool & (sites == richest)))] = empty
        held[richest] -= 1
    return [f"site-{i + 1:0{len(str(count))}}" for i in range(count)], sites[units]


def _shares_held(sites: Array, classes: Array, sizes: Array, count: int) -> Array:
    """Return the share of each class that each site holds. A class that none holds is shared evenly."""
    held = np.full((classes.max() + 1, count), 1e-9)
    np.add.at(held, (classes, sites), sizes)
    return np.asarray(held / held.sum(axis=1, keepdims=True))


def deal_evenly(units: Array, classes: Array, count: int, rng: np.random.Generator) -> Array:
    """Give each sample one of `count` sites, so that all get as much of each class, in whole units."""
    units = pd.factorize(units)[0]
    shuffled = rng.permutation(units.max() + 1)
    order = np.lexsort((shuffled, np.bincount(units), unit_classes(units, classes)))
    return np.asarray((np.argsort(order) % count)[units])


def _shares(totals: Array, sites: int, config: DataConfig, rng: np.random.Generator) -> Array:
    """Draw the share of each class that goes to each site, as (classes, sites)."""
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


def draw_test(units: Array, classes: Array, eligible: Array, share: float, rng: np.random.Generator) -> Array:
    """Mark the samples to test on: about `share` of each class, in whole units that are all `eligible`.

    The last unit of a class stays in the pool, and where any unit can be spared, one is.
    """
    units = pd.factorize(units)[0]
    sizes, strata = np.bincount(units), unit_classes(units, classes)
    free = np.flatnonzero(np.bincount(units, ~eligible) == 0)
    chosen = np.zeros(len(sizes), bool)
    by_class = [rng.permutation(free[alike]) for alike in members(strata[free])]
    owed = 0.0
    for shuffled in sorted(by_class, key=lambda alike: sizes[alike].sum()):
        # What rounding leaves over is passed on to the next larger class, so the total comes out right.
        owed += share * sizes[shuffled].sum()
        taken = np.concatenate([[0], np.cumsum(sizes[shuffled[:-1]])])
        count = int(np.abs(taken - owed - 1e-9).argmin())
        chosen[shuffled[:count]] = True
        owed -= taken[count]
    if share and not chosen.any() and len(free) > 1:
        largest = max(by_class, key=len)
        chosen[largest[sizes[largest].argmin()]] = True
    return np.asarray(chosen[units])


def class_shares(imbalance: float | list[float], classes: list[str], seed: int | None) -> dict[str, float]:
    """Return the share of each class to keep. A seed decides which are the rare ones, or else their order."""
    if not isinstance(imbalance, list):
        imbalance = np.geomspace(1, 1 / imbalance, len(classes)).tolist()
    if len(imbalance) != len(classes):
        raise InputError(f"data.imbalance lists {len(imbalance)} shares for {len(classes)} classes.")
    return dict(zip(classes if seed is None else _by_seed(classes, seed), imbalance, strict=True))


def class_counts(ratio: float, sizes: Mapping[str, int], seed: int) -> dict[str, int]:
    """Count the samples of each class that give this largest:smallest ratio, in geometric steps.

    Large classes stay the large ones. Among those of about one size, the seed decides.
    """
    largest, smallest = max(sizes.values(), default=0), min(sizes.values(), default=0)
    if ratio == 1 and smallest >= _ALIKE * largest:
        return dict(sizes)
    if len(sizes) < 2 or largest < ratio:
        raise _unreachable(ratio, len(sizes), largest)
    ranked: list[str] = []
    while rest := {name: size for name, size in sizes.items() if name not in ranked}:
        least = max(_ALIKE * max(rest.values()), 0 if ranked else ratio)
        ranked += _by_seed([name for name in rest if rest[name] >= least], seed)
    low = min(smallest, math.floor(sizes[ranked[0]] / ratio))
    steps = np.geomspace(low * ratio, low, len(ranked)).tolist()
    return {name: min(sizes[name], round(step)) for name, step in zip(ranked, steps, strict=True)}


def long_tail(ratio: float, sizes: Mapping[str, int]) -> dict[str, int]:
    """Class c of C keeps ⌊n·ratio^(-c/(C-1))⌋ samples, where the largest has n (Cui et al., 2019)."""
    largest = max(sizes.values(), default=0)
    if len(sizes) < 2 or largest < ratio:
        raise _unreachable(ratio, len(sizes), largest)
    steps = np.geomspace(largest, largest / ratio, len(sizes)).tolist()
    return {name: math.floor(step + 1e-9) for name, step in zip(sizes, steps, strict=True)}


def _unreachable(ratio: float, classes: int, largest: int) -> InputError:
    return InputError(
        f"data.imbalance = {ratio:g} cannot be reached: the training pool has {classes} labelled "
        f"class{'es' * (classes != 1)}, and {largest} samples in the largest. Lower it, or unset it."
    )


def _by_seed(classes: list[str], seed: int) -> list[str]:
    return sorted(classes, key=lambda name: seeding.derive(seed, "imbalance", name_key(name)))


def thin(labels: Array, shares: dict[str, float], rng: np.random.Generator) -> Array:
    """Mark the samples to keep. No class vanishes."""
    keep = np.ones(len(labels), bool)
    for alike in members(pd.factorize(labels)[0]):
        count = max(1, round(shares.get(labels[alike[0]], 1) * len(alike)))
        keep[rng.permutation(alike)[count:]] = False
    return keep
