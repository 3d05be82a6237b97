"""This module finds a run's samples in data that may since have been sorted, renamed, cut or added to."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from feal.data import duplicates
from feal.data.dataset import Dataset
from feal.data.splitting import roster as rosters
from feal.data.splitting.roster import NUMBERED, UNLABELLED, Roster
from feal.data.studies import format_2
from feal.errors import InputError, listed
from feal.maths.arrays import Array
from feal.schema import natural_order

MISSING = -1


def are_numbered(dataset: Dataset) -> bool:
    """Tell whether the ids count the rows of each file, site and split, and so shift when rows do."""
    parts = [NUMBERED.fullmatch(sample) for sample in dataset.column("id")]
    if not all(parts):
        return False
    offsets = pd.Series([int(part[2]) for part in parts if part]) - dataset.rows
    blocks = [[part[1] or "" for part in parts if part], dataset.column("file"), dataset.column("origin")]
    return bool((offsets.groupby([np.asarray(block) for block in blocks]).nunique() == 1).all())


class Matching:
    """A matching has each roster's samples in the data as `places`, and marks the others as `new`."""

    def __init__(
        self,
        dataset: Dataset,
        known: Mapping[str, Roster],
        by_site: bool,
        classes: Sequence[str],
        shared_test: bool,
    ) -> None:
        """With `by_site`, a sample is looked for at its site, unless it is of a `shared_test` set."""
        self._dataset, self._known, self._by_site = dataset, known, by_site
        self._everyone = np.arange(len(dataset))
        self._contents = rosters.contents(dataset, next(iter(known.values())).columns, dataset.rows)
        self.labels = rosters.labels(dataset, self._everyone)
        self._classes = classes
        self.are_numbered = are_numbered(dataset)
        self.new = np.ones(len(dataset), bool)
        sizes = [len(roster.ids) for roster in known.values()]
        self._found = np.full(sum(sizes), MISSING)
        self.places = dict(zip(known, np.split(self._found, np.cumsum(sizes)[:-1]), strict=True))
        self._holders = np.repeat(np.array(list(known), object), sizes)
        self._shared_test = shared_test
        self._match()
        self._leave_out()

    def _stored(self, field: str) -> Array:
        return np.concatenate([getattr(roster, field) for roster in self._known.values()])

    def _match(self) -> None:
        """Content finds a sample. Among identical ones, its id, patient, label or order tells which."""
        dataset, ids = self._dataset, self._stored("ids_now")
        order = np.arange(len(ids))
        for now in dataset.column("id"), dataset.column("origin") + "/" + dataset.column("id"):
            self._pair(order, (ids, now))
        if (self._found != MISSING).all():
            return
        have_ids = not self.are_numbered and (self._found != MISSING).mean() > 0.5
        if self.are_numbered:  # Rows have moved, so a number that still fits may do so by chance.
            self._found[:], self.new[:] = MISSING, True
            order = np.array(sorted(range(len(ids)), key=list(map(natural_order, ids)).__getitem__), np.intp)
        labels = self._stored("labels"), self.labels
        patients = self._stored("patients"), rosters.patients(dataset, self._everyone)
        self._pair(order[patients[0][order] != 0], patients, labels)
        self._pair(order[patients[0][order] != 0], patients)
        if have_ids:  # Another id on a row that many people have is another person, and no new name.
            common = self._contents[self._common(np.flatnonzero(self.new))]
            order = order[~np.isin(self._stored("contents")[order], common)]
        self._pair(order, labels)
        self._pair(order)

    def _pair(self, entries: Array, *traits: tuple[Array, Array]) -> None:
        """Pair the rosters' open entries, in order, with free samples of the same content and traits."""
        traits += ((self._stored("contents"), self._contents),)
        if not self._by_site:
            self._pair_alike(entries, *traits)
            return
        is_shared = self._stored("is_test")[entries] & self._shared_test
        self._pair_alike(entries[~is_shared], *traits, (self._holders, self._dataset.column("site")))
        self._pair_alike(entries[is_shared], *traits)

    def _pair_alike(self, entries: Array, *traits: tuple[Array, Array]) -> None:
        if not len(entries := entries[self._found[entries] == MISSING]):
            return
        free, waiting = np.flatnonzero(self.new), defaultdict[tuple[object, ...], deque[int]](deque)
        for place, *key in zip(free.tolist(), *(now[free].tolist() for _, now in traits), strict=True):
            waiting[tuple(key)].append(place)
        for entry, *key in zip(entries, *(then[entries].tolist() for then, _ in traits), strict=True):
            if alike := waiting.get(tuple(key)):
                self._found[entry] = place = alike.popleft()
                self.new[place] = False

    def _common(self, places: Array) -> Array:
        return np.asarray(places[self._dataset.expected_rows(places) >= duplicates.RARE])

    def _leave_out(self) -> None:
        """What was thinned away or erased stays out, but not another person whose row is the same."""
        places = np.flatnonzero(self.new & np.isin(self._contents, self._stored("left_out")))
        self.new[places] = False
        owed = Counter[int]()
        for name, roster in self._known.items():
            by_ticket = 0 if self.are_numbered or self._have_moved(name) else len(roster.erased)
            owed.update(roster.left_out[: len(roster.left_out) - by_ticket].tolist())
        ids, sites = self._dataset.column("id"), self._dataset.column("origin")
        for place in self._common(places):
            names = ids[place], f"{sites[place]}/{ids[place]}"
            if not self.are_numbered and any(r.has_erased(n) for r in self._known.values() for n in names):
                continue
            owed[int(self._contents[place])] -= 1
            self.new[place] = owed[int(self._contents[place])] < 0

    def _have_moved(self, name: str) -> bool:
        """Tell whether the data calls any of a site's samples otherwise than the run does."""
        found = self.places[name] != MISSING
        ids = self._known[name].ids[found]
        return bool((rosters.ids_now(self._dataset, self.places[name][found], ids) != ids).any())

    def require_unchanged(self, name: str, follows_split: bool) -> None:
        roster, dataset, places = self._known[name], self._dataset, self.places[name]
        lost, here = places == MISSING, np.isin(dataset.column("site"), [name, ""]) | (not self._by_site)
        still_named = pd.Index(roster.ids_now).isin(dataset.column("id")[self.new & here])
        moved = roster.is_test != (dataset.column("split")[places] == "test")
        faults = {
            "changed": lost & still_named,
            "withdrawn": lost & ~still_named,
            "relabelled": ~lost & (roster.labels != UNLABELLED) & ~self._same_labels(roster, places),
            "in another split": ~lost & moved & follows_split,
        }
        rows = {sample: f" (last at row {row})" for sample, row in roster.renumbered.items()}
        said = [
            f"{kind}: {listed(repr(sample) + rows.get(sample, '') for sample in roster.ids[chosen])}"
            for kind, chosen in faults.items()
            if chosen.any()
        ]
        if said:
            raise InputError(
                f"The run began on different data at site '{name}' ({'; '.join(said)}). Restore those "
                "samples, or take each out of the run with `feal erase`, or choose another output folder."
            )

    def _same_labels(self, roster: Roster, places: Array) -> Array:
        if roster.derived:
            return np.asarray(roster.labels == self.labels[places])
        has_changed = bool(self.new.any()) or any(other.erased for other in self._known.values())
        return format_2.same_labels(roster, self._dataset, places, self._classes, has_changed)
