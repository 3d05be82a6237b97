"""When a run's data is sorted or grows, known samples stay where and what they were, and new ones join."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from feal.config.data import DataConfig
from feal.data.splitting.roster import NUMBERED, UNLABELLED, Roster
from feal.data.splitting.site_data import SiteData, site_data
from feal.data.splitting.sites import checked, shares_test_set
from feal.data.studies.matching import Matching
from feal.errors import InputError


class _Enrolled(NamedTuple):
    place: int
    id: str
    is_test: bool


def continued(
    fresh: dict[str, SiteData], known: Mapping[str, Roster], config: DataConfig, classes: Sequence[str] = ()
) -> dict[str, SiteData]:
    """Carry on a run's sites. `fresh` is a new run's split; `known` and `classes` are what it stored."""
    if all(_same(fresh[name], roster) for name, roster in known.items()):
        return fresh | {name: replace(fresh[name], earlier=roster) for name, roster in known.items()}
    return checked(_Growth(fresh, known, config, classes).sites(), config)


def _same(site: SiteData, roster: Roster) -> bool:
    return (
        site.fingerprint == roster.fingerprint
        and len(site.places) == len(roster.ids)
        and not roster.erased
        and not roster.groups[site.dataset.groups[site.places] == 0].any()
    )


class _Growth:
    """A growth keeps the known samples at their sites, and gives each new one a site, a side and an id."""

    def __init__(
        self,
        fresh: dict[str, SiteData],
        known: Mapping[str, Roster],
        config: DataConfig,
        classes: Sequence[str],
    ) -> None:
        self._fresh, self._known, self._config = fresh, known, config
        dataset = next(iter(fresh.values())).dataset
        self._central = next((name for name, site in fresh.items() if site.parts), None)
        names_sites = "site" in dataset.table and config.site != "none"
        self._by_site = names_sites and len(fresh) > 1 and not self._central
        self._given = "split" in dataset.table
        self._matching = Matching(dataset, known, self._by_site, classes, shares_test_set(dataset, config))
        self._ids, self._origins, self._splits = map(dataset.column, ("id", "origin", "split"))
        # Where a site holds samples of several origins that use the same ids, its ids start with the origin.
        self._prefixes = {name: {i.partition("/")[0] for i in r.ids if "/" in i} for name, r in known.items()}
        self._unusable = 0
        self._members: dict[str, list[_Enrolled]] = {name: [] for name in fresh}
        groups = np.zeros(len(dataset), np.uint64)
        for name, roster in known.items():
            self._matching.require_unchanged(name, self._given and not config.holds_out(name))
            places = self._matching.places[name]
            self._members[name] += map(_Enrolled, places.tolist(), roster.ids, roster.is_test.tolist())
            groups[places] = roster.groups
        self._dataset = replace(dataset, earlier_groups=groups)

    def sites(self) -> dict[str, SiteData]:
        self._admit()
        for name, members in self._members.items():
            if not members and name not in self._known and not self._central:
                raise InputError(f"All samples of the site '{name}' were in the run already, at other sites.")
        return {name: self._site(name, members) for name, members in self._members.items()}

    def _admit(self) -> None:
        """A new sample joins its patient. Otherwise it goes to the pool, or where the data's split says."""
        units, homes = self._dataset.units, dict[int, tuple[str, bool]]()
        for name, members in self._members.items():
            for member in members:
                # Where a patient is on both sides already, more test samples would flatter the score.
                if not member.is_test or units[member.place] not in homes:
                    homes[units[member.place]] = name, member.is_test
        taken = {name: {member.id for member in members} for name, members in self._members.items()}
        for name in sorted(self._fresh, key=lambda name: name not in self._known):
            site, as_drawn = self._fresh[name], name not in self._known or self._config.holds_out(name)
            new = self._matching.new[site.places]
            for place, drawn in zip(site.places[new].tolist(), site.is_test[new].tolist(), strict=True):
                patient = homes.setdefault(units[place], (name, drawn and (as_drawn or self._given)))
                home, is_test = self._placed(place, name, *patient)
                if is_test and self._matching.labels[place] == UNLABELLED:
                    self._unusable += 1
                else:
                    sample = self._new_id(place, home, taken[home])
                    self._members[home].append(_Enrolled(place, sample, is_test))

    def _placed(self, place: int, fresh_site: str, home: str, is_test: bool) -> tuple[str, bool]:
        """Return the site and side of a new sample whose patient has this `home` and side."""
        home = fresh_site if self._by_site else home
        if self._config.holds_out(home):
            return home, True
        is_test = self._splits[place] == "test" if self._given else is_test
        if self._central and (not is_test or home == self._central):
            home = fresh_site if is_test else self._central
        return home, is_test

    def _new_id(self, place: int, site: str, taken: set[str]) -> str:
        """A row's number may have been another row's, and an id never comes to mean another sample."""
        sample = typed = str(self._ids[place])
        roster, origin = self._known.get(site), self._origins[place]
        if origin and origin in self._prefixes.get(site, ()) and not typed.startswith(f"{origin}/"):
            sample = f"{origin}/{typed}"
        is_number = self._matching.are_numbered or NUMBERED.fullmatch(typed.rpartition("#")[2])
        while sample in taken or (is_number and roster and roster.has_erased(sample)):
            sample += "+"
        taken.add(sample)
        return sample

    def _site(self, name: str, members: list[_Enrolled]) -> SiteData:
        places, ids, is_test = np.array(members, object).reshape(-1, 3).T
        fresh = self._fresh[name]
        note = f"{self._unusable} new samples of test patients have no label, and are left out."
        notes = fresh.notes + [note] * bool(self._unusable)
        made = site_data(self._dataset, places.astype(np.intp), is_test.astype(bool), notes, ids)
        columns = next(iter(self._known.values())).columns
        return replace(made, earlier=self._known.get(name), columns=columns, parts=fresh.parts)
