"""This module splits a data set into the sites of a federation, each with a pool and a test set."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.labels import labels_of, open_set
from feal.data.splitting import partition
from feal.data.splitting.site_data import SiteData, site_data
from feal.errors import InputError, did_you_mean
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.schema import name_key
from feal.targets import TARGETS

CENTRAL = "central"
RESPLIT = "set data.split=none to draw a split that keeps them together"
RESTART = "the split was drawn before that was known, and a new run would keep them together"


def federate(dataset: Dataset, config: DataConfig, seed: int) -> dict[str, SiteData]:
    """Split the data into the sites that it names, or else into simulated ones, in name order."""
    open_set.require_in(dataset)
    if "site" not in dataset.table or config.site == "none":
        whole = _Splitter(dataset, config, seed, {"": np.arange(len(dataset))})
        whole.deal()
        sites = whole.sites()
        return checked({name: sites[name] for name in _chosen(list(sites), config)}, config)
    if config.only_sites or config.hold_out is not None:
        chosen = _chosen(sorted(filter(None, pd.unique(dataset.column("site")))), config)
        dataset = replace(dataset, table=dataset.table[dataset.table["site"].isin([*chosen, ""])])
    codes, names = pd.factorize(dataset.column("site"), sort=True)
    places = dict(zip(names, partition.members(codes), strict=True))
    homeless = places.pop("", np.empty(0, np.intp))
    named = _Splitter(dataset, config, seed, places)
    named.share_test_set(list(places), homeless)
    return checked(named.sites(), config)


def shares_test_set(dataset: Dataset, config: DataConfig) -> bool:
    """Tell whether any test samples belong to the federation, and not to the site that scores them."""
    return config.test_set == "shared" or ("site" in dataset.table and (dataset.column("site") == "").any())


def _chosen(names: list[str], config: DataConfig) -> list[str]:
    known, held = set(map(name_key, names)), [] if config.hold_out is None else [str(config.hold_out)]
    listed = [str(name) for name in config.only_sites or names]
    for key, wanted in {"only_sites": listed, "hold_out": held}.items():
        if unknown := [name for name in wanted if name_key(name) not in known]:
            hint = did_you_mean(unknown[0], names)
            raise InputError(f"data.{key} names '{unknown[0]}', which is not a site. {hint}")
    keys = set(map(name_key, listed + held))
    if held and len(keys) == 1:
        raise InputError(f"data.hold_out names '{held[0]}', and no other site is left to train on.")
    return [name for name in names if name_key(name) in keys]


def as_one_site(dataset: Dataset, config: DataConfig, seed: int, name: str) -> SiteData:
    """Split all of a real centre's data as a simulation would split the site of this name."""
    return checked(_Splitter(dataset, config, seed, {name: np.arange(len(dataset))}).sites(), config)[name]


class _Splitter:
    """A splitter treats each site separately, so that a site gets the same split when loaded alone."""

    def __init__(self, dataset: Dataset, config: DataConfig, seed: int, places: dict[str, Array]) -> None:
        self._dataset = dataset = replace(dataset, duplicates=config.duplicates)
        self._config, self._seed, self._places = config, seed, places
        self._labels = dataset.column("label")
        self._kind = labels_of(dataset)
        self._notes = list(dataset.warnings)
        is_given = "split" in dataset.table and config.split != "none"
        self._is_test = dataset.column("split") == "test" if is_given else self._draw()
        self._hold_out()
        self._kept = ~self._is_test | (self._labels != "")
        if dropped := int((~self._kept).sum()):
            self._notes.append(f"{dropped} test samples have no label, and are left out.")
        self._thin()
        for name, members in self._training_places().items():
            if self._is_test[members].all():
                subject = f"Site '{name}'" if name else "The data"
                remedy = ", or name it in data.hold_out" if name else ""
                raise InputError(
                    f"{subject} has only test samples. Set data.split=none to draw a new split{remedy}."
                )

    def _training_places(self) -> dict[str, Array]:
        return {name: members for name, members in self._places.items() if not self._config.holds_out(name)}

    def _hold_out(self) -> None:
        for name in filter(self._config.holds_out, self._places):
            self._is_test[self._places[name]] = True

    def _draw(self) -> Array:
        units = self._dataset.units
        # A unit that spans sites goes wherever the first of them puts it.
        is_test, is_open = np.zeros(len(units), bool), np.bincount(units, self._labels == "") == 0
        for name, members in self._training_places().items():
            rng = seeding.generator(self._seed, name, "split")
            here, classes = units[members], pd.factorize(self._kind.strata(members))[0]
            is_test[here[partition.draw_test(here, classes, is_open[here], self._config.test, rng)]] = True
            is_open[here] = False
            if is_test[here].all():
                is_test[here[0]] = False
        return np.asarray(is_test[units])

    def _thin(self) -> None:
        config, dataset = self._config, self._dataset
        imbalance = config.imbalance or dataset.imbalance
        is_ordered = config.thinning == "ordered"
        is_ratio = is_ordered or (config.imbalance and config.thinning == "ratio")
        is_ratio = is_ratio and TARGETS[dataset.task].one_class
        if imbalance is None or (imbalance == 1 and not is_ratio):
            return
        if not TARGETS[task := dataset.task].one_class:
            raise InputError(f"data.imbalance thins classes of samples, which {task} data has not. Unset it.")
        pools = {name: places[~self._is_test[places]] for name, places in self._training_places().items()}
        if is_ratio and not isinstance(imbalance, list):
            self._thin_to(imbalance, pools)
            return
        shares = partition.class_shares(imbalance, self._kind.names(), None if is_ordered else self._seed)
        for name, pool in pools.items():
            rng = seeding.generator(self._seed, name, "imbalance")
            self._kept[pool] = partition.thin(self._labels[pool], shares, rng)

    def _thin_to(self, ratio: float, pools: dict[str, Array]) -> None:
        """The pools are thinned as one, so that they have the ratio together and still differ as they did."""
        pool = np.concatenate([np.empty(0, np.intp), *pools.values()])
        if not len(pool):
            return
        sizes = Counter(filter(None, self._labels[pool]))
        if self._config.thinning == "ordered":
            counts = self._long_tail(ratio, sizes)
        else:
            counts = partition.class_counts(ratio, sizes, self._seed)
        shares = {label: counts[label] / size for label, size in sizes.items()}
        rng = seeding.generator(self._seed, "/".join(pools), "imbalance")
        self._kept[pool] = partition.thin(self._labels[pool], shares, rng)
        if emptied := [name for name, at in pools.items() if len(at) and not self._kept[at].any()]:
            raise InputError(
                f"data.imbalance = {ratio:g} cannot be reached without emptying the pool of site "
                f"'{emptied[0]}'. Choose another ratio, or leave the site out with data.only_sites."
            )

    def _long_tail(self, ratio: float, sizes: Counter[str]) -> dict[str, int]:
        if ratio == 1:
            return sizes
        counts = partition.long_tail(ratio, {name: sizes[name] for name in self._kind.names()})
        if short := sum(sizes[name] < count for name, count in counts.items()):
            self._notes.append(
                f"{short} of {len(counts)} classes have fewer samples than the long tail gives them, and "
                "keep all. data.classes sets the order in which it falls."
            )
        return counts

    def deal(self) -> None:
        kept = np.flatnonzero(self._kept)
        is_ordered = self._config.partition == "dirichlet-equal"
        units, classes = (
            self._dataset.units[kept],
            (self._kind.ranks if is_ordered else self._kind.strata)(kept),
        )
        names, sites = partition.deal(units, classes, self._is_test[kept], self._config, self._seed)
        self._places = {name: kept[at] for name, at in zip(names, partition.members(sites), strict=True)}
        self.share_test_set(_chosen(names, self._config), kept[:0], are_dealt=True)
        self._hold_out()
        self._kept &= ~self._is_test | (self._labels != "")
        if self._config.sites is None and len(names) < partition.USUAL_SITES:
            self._notes.append(f"The pool has too few groups for more sites than {len(names)}.")

    def share_test_set(self, names: list[str], homeless: Array, are_dealt: bool = False) -> None:
        """Deal the federation's test samples evenly to those of these sites that train.

        They are the `homeless`, and with a shared test set also the sites' own. Where the sites `are_dealt`,
        that includes what fell to a site that does not train.
        """
        scorers = [name for name in names if not self._config.holds_out(name)]
        shared = [homeless]
        if self._config.test_set == "shared":
            for name in self._places if are_dealt else scorers:
                at = self._places[name]
                shared.append(at[self._is_test[at]])
                self._places[name] = at[~self._is_test[at]]
        test = np.sort(np.concatenate(shared))
        if len(test := test[self._kept[test]]):
            rng = seeding.generator(self._seed, "shared test set")
            sites = partition.deal_evenly(
                self._dataset.units[test], self._kind.strata(test), len(scorers), rng
            )
            for number, name in enumerate(scorers):
                self._places[name] = np.union1d(self._places[name], test[sites == number])

    def sites(self) -> dict[str, SiteData]:
        kept = {name: at[self._kept[at]] for name, at in self._places.items()}
        sites = {
            key: site_data(self._dataset, at, self._is_test[at], self._notes) for key, at in kept.items()
        }
        first = next(iter(sites))
        return sites | {first: replace(sites[first], left_out=np.flatnonzero(~self._kept))}


def centralised(sites: dict[str, SiteData]) -> dict[str, SiteData]:
    """One further site holds the pools, and each of the others keeps its test set."""
    pools = [site.pool for site in sites.values() if len(site.pool)]
    if len(pools) < 2:
        return sites
    name, first, nothing = CENTRAL, next(iter(sites.values())), np.empty(0, int)
    while name_key(name) in map(name_key, sites):
        name += "+"
    places = first.dataset.table.index.get_indexer(np.concatenate([pool.rows for pool in pools]))
    whole = site_data(first.dataset, places, np.zeros(len(places), bool), first.notes)
    emptied = {
        other: replace(
            site,
            pool=site.pool.subset(nothing),
            pool_truth=site.pool_truth.subset(nothing),
            places=site.places[site.is_test],
            is_test=site.is_test[site.is_test],
            shared=nothing,
        )
        for other, site in sites.items()
    }
    return dict(sorted((emptied | {name: replace(whole, parts=list(map(len, pools)))}).items()))


def checked(sites: dict[str, SiteData], config: DataConfig) -> dict[str, SiteData]:
    """Note in each site's data what is wrong with the split. The warnings give counts, and never ids."""
    dataset = next(iter(sites.values())).dataset
    is_given = "split" in dataset.table and config.split != "none"
    pools = {name: site.places[~site.is_test] for name, site in sites.items()}
    tests = {name: site.places[site.is_scored] for name, site in sites.items()}
    pool, units = np.concatenate(list(pools.values())), dataset.units
    held_out = {name: places for name, places in tests.items() if config.holds_out(name)}
    pooled = np.concatenate([pool[:0], *(tests[name] for name in tests if name not in held_out)])
    caveats = dataset.caveats + _leaks(dataset, pool, pooled, RESPLIT if is_given else RESTART)
    for name, places in held_out.items():
        if count := int(np.isin(units[places], units[pool]).sum()):
            caveats.append(
                f"Site '{name}' is held out, but the split leaks: {count} of its samples share a group or "
                "their content with another site's training samples. Its scores will flatter the model."
            )
    unseen = labels_of(dataset).unseen(pool, np.concatenate(list(tests.values())))
    holders = np.bincount(np.concatenate([np.unique(units[places]) for places in pools.values()]))
    noted = {}
    for name, site in sites.items():
        is_expected = (is_given or config.test > 0) and (site.pool_truth.names != "").any() and not site.parts
        untested = [f"Site '{name}' has no test samples."] * bool(is_expected and not len(site.test))
        shared = np.flatnonzero(holders[units[pools[name]]] > 1)
        leaked = np.flatnonzero(np.isin(units[tests[name]], np.flatnonzero(holders)))
        noted[name] = replace(site, caveats=caveats, findings=unseen + untested, shared=shared, leaked=leaked)
    return noted


def _leaks(dataset: Dataset, pool: Array, test: Array, remedy: str) -> list[str]:
    return [
        f"The split leaks: {count} of {len(test)} test samples {tie} a training sample. Scores will flatter "
        f"the model; {remedy}."
        for tie, keys in {"share a group with": dataset.patients, "are identical to": dataset.copies}.items()
        if (count := int((np.isin(keys[test], keys[pool]) & (keys[test] != 0)).sum()))
    ]
