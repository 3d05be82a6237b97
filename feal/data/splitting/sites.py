"""A data set as the sites of a federation, each with a training pool and a test set."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from feal.config.data import BUILT_IN, DataConfig
from feal.data import cache, label_sets
from feal.data.dataset import Dataset
from feal.data.inputs import Features
from feal.data.samples import Samples, Truth
from feal.data.splitting import partition, roster, splits
from feal.data.splitting.roster import Roster
from feal.errors import InputError, did_you_mean
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.schema import USUAL_LEVELS, Summary, mask_names, merged_names, name_key

RESPLIT = "Scores will flatter the model; set data.split=none to draw a split that keeps them together."


@dataclass(frozen=True, eq=False, repr=False)
class SiteData:
    pool: Samples
    pool_truth: Truth
    test: Samples
    test_truth: Truth
    warnings: list[str]
    """These reach the server, so they hold counts and never ids."""
    dataset: Dataset
    places: Array
    is_test: Array
    """Its samples' places in `dataset`, and which of them are the test set."""
    earlier: Roster | None = None
    """What the run knew of the site before, if it is being resumed."""
    columns: list[str] | None = None
    """Those by which the run knows a table's samples, where the table has others now."""
    left_out: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """The places of samples that no site has. The first site remembers them for all."""
    parts: list[int] = field(default_factory=list)
    """The sizes of the pools that were merged into this one, if any were."""

    def identity(self, row: int) -> str:
        """What tells a pool sample from others, whichever site holds it."""
        place = self.pool.rows[row]
        return cache.digest(self.dataset.table.at[place, "id"], self.dataset.digests[[place]])

    def span(self, row: int) -> tuple[float, float]:
        """A pool sample's part of its recording, in seconds."""
        sample = self.dataset.table.loc[self.pool.rows[row]]
        return float(sample.get("start") or 0), float(sample.get("end") or "inf")

    def roster(self) -> Roster:
        dataset, earlier = self.dataset, self.earlier
        columns = roster.columns_of(dataset) if self.columns is None else self.columns
        ids = np.empty(len(self.places), object)
        ids[~self.is_test], ids[self.is_test] = self.pool.names, self.test.names
        return Roster(
            fingerprint=self.fingerprint,
            columns=columns,
            ids=ids,
            contents=roster.contents(dataset, columns, dataset.rows[self.places]),
            labels=roster.labels(dataset, self.places),
            is_test=self.is_test,
            left_out=earlier.left_out
            if earlier
            else roster.contents(dataset, columns, dataset.rows[self.left_out]),
            erased=earlier.erased if earlier else [],
        )

    def summary(self) -> Summary:
        return self._summary

    @cached_property
    def _summary(self) -> Summary:
        dataset, shown = self.dataset, self.pool.shown
        values = dataset.masks.classes if dataset.masks else []
        found = (
            mask_names(values) if dataset.masks else class_names(self.pool_truth.names, self.test_truth.names)
        )
        return Summary(
            task=dataset.task,
            modality=dataset.modality,
            shape=dataset.shape,
            classes=dataset.classes or found,
            mask_values=values,
            ignore_value=dataset.masks.ignored if dataset.masks else None,
            intensity=shown.intensity if shown else None,
            **{"sound": shown and shown.sound} | dataset.inputs.summary(self.pool.rows, self.pool.groups),
        )

    @cached_property
    def fingerprint(self) -> str:
        """Of content, ids, labels and split; not of paths or times. In a run, of its first data."""
        if self.earlier:
            return self.earlier.fingerprint
        dataset, inputs = self.dataset, self.dataset.inputs
        parts: list[object] = [
            inputs.shape,
            *([inputs.names, inputs.categories] if isinstance(inputs, Features) else []),
        ]
        for samples, truth in ((self.pool, self.pool_truth), (self.test, self.test_truth)):
            parts += [dataset.digests[samples.rows], samples.names, samples.groups, truth.names]
            if dataset.masks:
                parts += [dataset.masks.digests[samples.rows], dataset.masks.stored.values]
        return cache.digest(*parts)


def class_names(*labels: Array) -> list[str]:
    return list(merged_names(name for part in labels for name in pd.unique(part) if name).values())


def federate(dataset: Dataset, config: DataConfig, seed: int) -> dict[str, SiteData]:
    """The data's own sites, or else simulated ones, in name order."""
    if "site" not in dataset.table or config.site == "none":
        whole = _Federation(dataset, config, seed, {"": np.arange(len(dataset))})
        whole.deal()
        sites = whole.sites()
        return {name: sites[name] for name in _chosen(list(sites), config)}
    if config.source not in BUILT_IN and (config.sites or config.partition != "iid"):
        key = "sites" if config.sites else "partition"
        note = f"The data names its sites, so data.{key} has no effect. Set data.site=none to deal new ones."
        dataset = replace(dataset, warnings=[*dataset.warnings, note])
    if config.only_sites or config.hold_out is not None:
        chosen = _chosen(sorted(pd.unique(dataset.column("site"))), config)
        dataset = replace(dataset, table=dataset.table[dataset.table["site"].isin(chosen)])
    codes, names = pd.factorize(dataset.column("site"), sort=True)
    places = dict(zip(names, partition.members(codes), strict=True))
    return _Federation(dataset, config, seed, places).sites()


def _chosen(names: list[str], config: DataConfig) -> list[str]:
    """The sites that take part, with the one that is held out."""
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


def site_data(
    dataset: Dataset, places: Array, is_test: Array, warnings: list[str], ids: Array | None = None
) -> SiteData:
    samples = dataset.samples(places, dataset.unique_ids(places) if ids is None else ids)
    truth = Truth(
        dataset.column("label")[places], samples.rows, dataset.masks.stored if dataset.masks else None
    )
    pool, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return SiteData(
        samples.subset(pool),
        truth.subset(pool),
        samples.subset(test),
        truth.subset(test),
        warnings,
        dataset,
        places,
        is_test,
    )


def as_one_site(dataset: Dataset, config: DataConfig, seed: int, name: str) -> SiteData:
    """All of a real centre's data, split as a simulation would split the site of this name."""
    return _Federation(dataset, config, seed, {name: np.arange(len(dataset))}).sites()[name]


class _Federation:
    """Splits and thins each site on its own, so that a site gets the same when it is loaded alone."""

    def __init__(self, dataset: Dataset, config: DataConfig, seed: int, places: dict[str, Array]) -> None:
        self._dataset, self._config, self._seed, self._places = dataset, config, seed, places
        self._labels = dataset.column("label")
        self._codes = pd.factorize(self._labels)[0]
        self._notes = list(dataset.warnings)
        self._given = "split" in dataset.table and config.split != "none"
        self._is_test = dataset.column("split") == "test" if self._given else self._draw()
        self._hold_out()
        self._kept = ~self._is_test | (self._labels != "")
        if dropped := int((~self._kept).sum()):
            self._notes.append(f"{dropped} test samples have no label, and are left out.")
        if self._given:
            self._notes += self._leaks()
        self._thin()
        self._notes += self._unseen_classes()
        for name, own in self._training_places().items():
            if self._is_test[own].all():
                subject = f"Site '{name}'" if name else "The data"
                remedy = ", or name it in data.hold_out" if name else ""
                raise InputError(
                    f"{subject} has only test samples. Set data.split=none to draw a new split{remedy}."
                )

    def _strata(self, places: Array) -> Array:
        if self._dataset.multilabel:
            return label_sets.rarest(self._labels[places], self._dataset.classes or [])
        return np.asarray(self._codes[places])

    def _training_places(self) -> dict[str, Array]:
        return {name: own for name, own in self._places.items() if not self._config.holds_out(name)}

    def _hold_out(self) -> None:
        for name in filter(self._config.holds_out, self._places):
            own, units = self._places[name], self._dataset.units
            self._is_test[own] = True
            if count := int(np.isin(units[own], units[~self._is_test]).sum()):
                self._notes.append(
                    f"Site '{name}' is held out, but {count} of its samples share a group or their content "
                    "with another site's training samples. Its scores will flatter the model."
                )
            if getattr(self._dataset.inputs, "intensity", None) not in (None, *USUAL_LEVELS) and not (
                self._config.intensity
            ):
                self._notes.append(
                    f"The intensity scale was found from all images, with those of '{name}'. Set "
                    "data.intensity, so that nothing of the held-out site reaches training."
                )

    def _draw(self) -> Array:
        units = self._dataset.units
        # A unit that spans sites goes wherever the first of them puts it.
        is_test, is_open = np.zeros(len(units), bool), np.bincount(units, self._labels == "") == 0
        for name, own in self._training_places().items():
            rng = seeding.generator(self._seed, name, "split")
            classes = pd.factorize(self._strata(own))[0]
            drawn = splits.draw(units[own], classes, is_open[units[own]], self._config.test, rng)
            is_test[units[own][drawn]] = True
            is_open[units[own]] = False
            if is_test[units[own]].all():
                is_test[units[own[0]]] = False
        return np.asarray(is_test[units])

    def _leaks(self) -> list[str]:
        dataset, notes = self._dataset, []
        groups = dataset.column("group")
        total, named = int(self._is_test.sum()), groups != ""
        if count := splits.leaked(groups[named], self._is_test[named]):
            notes.append(
                f"The split leaks: {count} of {total} test samples share a group with a training sample."
            )
        if count := splits.leaked(dataset.digests[dataset.rows], self._is_test):
            notes.append(
                f"The split leaks: {count} of {total} test samples are identical to a training sample."
            )
        return [f"{note} {RESPLIT}" for note in notes]

    def _unseen_classes(self) -> list[str]:
        taught = set(self._labels[~self._is_test])
        if "" in taught or not taught or self._dataset.multilabel:
            return []
        unseen = Counter(label for label in self._labels[self._is_test & self._kept] if label not in taught)
        listed = ", ".join(f"'{name}'" for name in sorted(unseen)[:10]) + ", …" * (len(unseen) > 10)
        note = (
            f"{unseen.total()} test samples are of a class that the training pool lacks: {listed}. "
            "Check its spelling, or set data.split=none."
        )
        return [note] if unseen else []

    def _thin(self) -> None:
        imbalance = self._config.imbalance or self._dataset.imbalance
        if imbalance is None or imbalance == 1:
            return
        if (task := self._dataset.task) != "classification":
            raise InputError(f"data.imbalance thins classes of samples, which {task} data has not. Unset it.")
        shares = splits.class_shares(
            imbalance, self._dataset.classes or class_names(self._labels), self._seed
        )
        for name, own in self._training_places().items():
            pool = own[~self._is_test[own]]
            rng = seeding.generator(self._seed, name, "imbalance")
            self._kept[pool] = splits.thin(self._labels[pool], shares, rng)

    def deal(self) -> None:
        kept = np.flatnonzero(self._kept)
        units, classes = self._dataset.units[kept], self._strata(kept)
        names, sites = partition.deal(units, classes, self._is_test[kept], self._config, self._seed)
        self._places = {name: kept[own] for name, own in zip(names, partition.members(sites), strict=True)}
        self._hold_out()
        self._kept &= ~self._is_test | (self._labels != "")
        if self._config.sites is None and len(names) < partition.USUAL_SITES:
            self._notes.append(f"The pool has too few groups for more sites than {len(names)}.")

    def sites(self) -> dict[str, SiteData]:
        sites = {name: self._site(name, own) for name, own in self._places.items()}
        first = next(iter(sites))
        return sites | {first: replace(sites[first], left_out=np.flatnonzero(~self._kept))}

    def _site(self, name: str, own: Array) -> SiteData:
        own = own[self._kept[own]]
        is_expected = (self._given or self._config.test > 0) and (self._labels[own] != "").any()
        untested = bool(is_expected) and not self._is_test[own].any()
        notes = self._notes + [f"Site '{name}' has no test samples."] * untested
        return site_data(self._dataset, own, self._is_test[own], notes)
