"""Which samples the id given to `feal erase` stands for. An erasure cannot be undone, so it never guesses."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feal.annotation.tickets import Erased
from feal.data import Roster, files
from feal.data.splitting.roster import Kind
from feal.errors import InputError
from feal.site.traces import Traces

Sites = Mapping[str, tuple[Path, Roster]]


class Wish(NamedTuple):
    name: str
    site: str | None
    kind: Kind | None


def find(sites: Sites, wish: Wish) -> list[Traces]:
    """The samples in one run, or the name alone where it has been erased before."""
    name = wish.name
    meanings = {site: roster.named(name) for site, (_, roster) in sites.items()}
    before = [site for site, own in sites.items() if Erased(*own).has_id(name)]
    kind = wish.kind or _plain_kind(meanings, name, bool(before))
    chosen = {site: own[kind] for site, own in meanings.items() if kind and kind in own}
    if len(chosen) > 1 or kind == "patient":
        _require_one(sites, chosen, name, kind == "patient")
    earlier = {site: [name] * (name not in sites[site][1].ids) for site in before}
    return [Traces(*sites[site], samples) for site, samples in (earlier | chosen).items()]


def _plain_kind(meanings: Mapping[str, dict[Kind, list[str]]], name: str, was_erased: bool) -> Kind | None:
    """A row number stays with the sample that first had it, so it means a present row only failing that."""
    samples: dict[Kind, set[tuple[str, str]]] = {}
    for site, own in meanings.items():
        for kind, ids in own.items():
            samples.setdefault(kind, set()).update((site, sample) for sample in ids)
    if samples.pop("row", None) and not (samples or was_erased):
        return "row"
    # Where an id repeats down a table, the patient P1 has the samples P1, P1#2 and so on.
    if "patient" in samples and all(s.partition("#")[0] == name for _, s in samples["patient"]):
        return "patient"
    if len(set(map(frozenset, samples.values()))) > 1:
        choices = " or ".join(f"--as {kind}" for kind in samples)
        raise InputError(f"'{name}' names a {' and a '.join(samples)}. Say which is meant, with {choices}.")
    return "patient" if "patient" in samples else next(iter(samples), None)


def _require_one(sites: Sites, chosen: Mapping[str, list[str]], name: str, is_patient: bool) -> None:
    """One patient may be at several sites. So may different patients, where each site numbers its own."""
    rosters = {site: sites[site][1] for site in chosen}
    groups = {group for site, own in rosters.items() for group in own.groups[np.isin(own.ids, chosen[site])]}
    if is_patient and len(groups) <= 1:
        return
    if len(chosen) > 1:
        raise InputError(f"'{name}' is at the sites {', '.join(chosen)}. Name one with --site.")
    raise InputError(f"Several patients have the id '{name}'. Erase the samples by their own ids.")


def hint(rosters: list[Roster], name: str) -> str:
    """A sentence to append when `name` stands for nothing."""
    for sample in (sample for roster in rosters for sample in roster.ids):
        if name in (sample.rpartition("/")[2], files.stem(sample)):
            return f" Did you mean '{sample}'?"
    if all(roster.knows_patients for roster in rosters):
        return ""
    return " If it is a patient's id, first run the study's command once, which records who the patients are."
