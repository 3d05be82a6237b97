"""A run's sites from data that has been sorted or has grown: known samples stay where and what they were."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from feal.config.data import DataConfig
from feal.data import reading
from feal.data.splitting import roster as rosters
from feal.data.splitting.roster import UNLABELLED, Roster
from feal.data.splitting.sites import SiteData, site_data
from feal.errors import InputError
from feal.maths.arrays import Array

MISSING = -1


def continued(
    fresh: dict[str, SiteData], known: Mapping[str, Roster], config: DataConfig
) -> dict[str, SiteData]:
    """`fresh` is the split that a new run would make, and `known` has the rosters of this run's sites."""
    if all(_same(fresh[name], roster) for name, roster in known.items()):
        return {
            name: replace(site, earlier=known.get(name)) if name in known else site
            for name, site in fresh.items()
        }
    return _Sorting(fresh, known, config).sites()


def _same(site: SiteData, roster: Roster) -> bool:
    return (
        site.fingerprint == roster.fingerprint and len(site.places) == len(roster.ids) and not roster.erased
    )


class _Sorting:
    def __init__(self, fresh: dict[str, SiteData], known: Mapping[str, Roster], config: DataConfig) -> None:
        self._fresh, self._known, self._config = fresh, known, config
        dataset = self._dataset = next(iter(fresh.values())).dataset
        self._named = len(fresh) > 1 and "site" in dataset.table and config.site != "none"
        self._given = "split" in dataset.table
        self._contents = rosters.contents(dataset, next(iter(known.values())).columns, dataset.rows)
        self._labels = rosters.labels(dataset, np.arange(len(dataset)))
        self._free = np.ones(len(dataset), bool)

    def sites(self) -> dict[str, SiteData]:
        """A sample is found by its id and content, or failing that by its content alone."""
        found = {name: np.full(len(roster.ids), MISSING) for name, roster in self._known.items()}
        for by_id in True, False:
            self._match(found, by_id)
        for name, places in found.items():
            self._require_unchanged(name, places)
        members = {
            name: [*zip(found[name].tolist(), roster.ids, roster.is_test.tolist(), strict=True)]
            for name, roster in self._known.items()
        }
        self._admit(members)
        for name, own in members.items():
            if not own:
                raise InputError(f"All samples of the site '{name}' were in the run already, at other sites.")
        return {name: self._site(name, members[name]) for name in self._fresh}

    def _match(self, found: dict[str, Array], by_id: bool) -> None:
        sites, ids = self._dataset.column("site"), self._dataset.column("id")
        waiting: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for place in np.flatnonzero(self._free)[::-1].tolist():
            waiting[self._named and sites[place], by_id and ids[place], self._contents[place]].append(place)
        for name, roster in self._known.items():
            for row in np.flatnonzero(found[name] == MISSING):
                if alike := waiting.get(
                    (self._named and name, by_id and roster.ids[row], roster.contents[row])
                ):
                    # Of identical samples without ids, the one with the same label is meant.
                    place = next((p for p in alike[::-1] if self._labels[p] == roster.labels[row]), alike[-1])
                    alike.remove(place)
                    found[name][row], self._free[place] = place, False

    def _require_unchanged(self, name: str, places: Array) -> None:
        roster, dataset = self._known[name], self._dataset
        lost, here = places == MISSING, (dataset.column("site") == name) | (not self._named)
        still_named = np.isin(roster.ids, dataset.column("id")[self._free & here])
        relabelled = ~lost & (roster.labels != UNLABELLED) & (roster.labels != self._labels[places])
        moved = ~lost & (roster.is_test != (dataset.column("split")[places] == "test"))
        faults = {
            "changed": lost & still_named,
            "withdrawn": lost & ~still_named,
            "relabelled": relabelled,
            "in another split": moved & self._given & (not self._config.holds_out(name)),
        }
        said = [
            f"{kind}: {reading.listed([repr(sample) for sample in roster.ids[chosen]])}"
            for kind, chosen in faults.items()
            if chosen.any()
        ]
        if said:
            raise InputError(
                f"The run began on different data at site '{name}' ({'; '.join(said)}). Restore those "
                "samples, or "
                "take each out of the run with `feal erase`, or choose another output folder."
            )

    def _admit(self, members: dict[str, list[tuple[int, str, bool]]]) -> None:
        """A new sample joins its group. Otherwise it goes to the pool, or where the data's split says."""
        units, ids = self._dataset.units, self._dataset.column("id")
        homes = {units[place]: (name, test) for name, own in members.items() for place, _, test in own}
        taken = {name: {sample for _, sample, _ in own} for name, own in members.items()}
        self._free &= ~np.isin(self._contents, np.concatenate([r.left_out for r in self._known.values()]))
        for name, site in self._fresh.items():
            members.setdefault(name, [])
            for place, drawn in zip(site.places.tolist(), site.is_test.tolist(), strict=True):
                as_drawn = self._given or name not in self._known or self._config.holds_out(name)
                home, test = homes.get(units[place], (name, drawn and as_drawn))
                home, test = name if self._named else home, drawn if self._given else test
                if self._free[place] and not (test and self._labels[place] == UNLABELLED):
                    sample, used = ids[place], taken.setdefault(home, set())
                    while sample in used:  # Rows that are known by their number have been renumbered.
                        sample += "+"
                    used.add(sample)
                    members[home].append((place, sample, test))

    def _site(self, name: str, members: list[tuple[int, str, bool]]) -> SiteData:
        places, ids, is_test = zip(*members, strict=True)
        fresh = self._fresh[name]
        made = site_data(
            self._dataset, np.array(places), np.array(is_test), fresh.warnings, np.array(ids, object)
        )
        columns = next(iter(self._known.values())).columns
        return replace(made, earlier=self._known.get(name), columns=columns)
