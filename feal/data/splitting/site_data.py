"""This module holds one site's part of a data set, and sums it up for the server and the roster."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from feal.data import cache
from feal.data.dataset import Dataset, Derived
from feal.data.inputs import Features, Pictures
from feal.data.labels import labels_of
from feal.data.samples import Samples, Truth
from feal.data.splitting import roster
from feal.data.splitting.roster import Roster
from feal.maths.arrays import Array
from feal.schema import Summary, planning


@dataclass(frozen=True, eq=False, repr=False)
class SiteData:
    """A site's data is its training pool and its test set, each with the truth about it."""

    pool: Samples
    pool_truth: Truth
    test: Samples
    test_truth: Truth
    unfamiliar: Samples
    """The samples on the test side that are of an unknown class, and so are not in `test`."""
    notes: list[str]
    """Warnings from reading and splitting the data."""
    dataset: Dataset
    places: Array
    is_test: Array
    """Its samples' places in `dataset`, and which of them are on the test side."""
    earlier: Roster | None = None
    """What the run knew of the site before, if it is being resumed."""
    columns: list[str] | None = None
    """The columns by which the run knows a table's samples, where the table has others now."""
    left_out: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """The places of samples that no site has. The first site remembers them for all."""
    parts: list[int] = field(default_factory=list)
    """The sizes of the pools that were merged into this one, if any were."""
    findings: list[str] = field(default_factory=list)
    """Warnings about the split as it stands."""
    caveats: list[str] = field(default_factory=list)
    """Why the scores of the test sets flatter the model."""
    shared: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """The rows of the pool whose patient is in another site's pool too."""
    leaked: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """The rows of the test set whose patient is in any site's pool."""

    @property
    def warnings(self) -> list[str]:
        """These reach the server, so they hold counts and never ids."""
        return [*self.notes, *self.caveats, *self.findings]

    @cached_property
    def unknown(self) -> Array:
        """Whether each row of the pool is of an unknown class. Only an oracle may look."""
        return np.asarray(self.dataset.is_unknown[self.places[~self.is_test]])

    @property
    def is_scored(self) -> Array:
        """Whether each of `places` is in `test`."""
        return np.asarray(self.is_test & ~self.dataset.is_unknown[self.places])

    @cached_property
    def renumbered(self) -> dict[str, str]:
        """The present row of each sample that is known by a row number and has moved, by its id."""
        return self.roster().renumbered if self.earlier else {}

    def identity(self, row: int) -> str:
        """Return what tells a pool sample from others, whichever site holds it."""
        place = self.pool.rows[row]
        return cache.digest(self.dataset.table.at[place, "id"], self.dataset.digests[[place]])

    def span(self, row: int) -> tuple[float, float]:
        sample = self.dataset.table.loc[self.pool.rows[row]]
        return float(sample.get("start") or 0), float(sample.get("end") or "inf")

    def roster(self) -> Roster:
        return self._roster

    @cached_property
    def _roster(self) -> Roster:
        dataset, earlier, inputs = self.dataset, self.earlier, self.dataset.inputs
        named = inputs.names if isinstance(inputs, Features) and inputs.headers else []
        columns = named if self.columns is None else self.columns
        contents = partial(roster.contents, dataset, columns)
        ids = np.empty(len(self.places), object)
        ids[~self.is_test], ids[self.is_scored] = self.pool.names, self.test.names
        ids[self.is_test & ~self.is_scored] = self.unfamiliar.names
        patients = roster.patients(dataset, self.places)
        if earlier:
            before = slice(len(earlier.ids))
            patients[before] = np.where(patients[before] == 0, earlier.patients, patients[before])
        return Roster(
            fingerprint=self.fingerprint,
            columns=columns,
            ids=ids,
            ids_now=roster.ids_now(dataset, self.places, ids),
            contents=contents(dataset.rows[self.places]),
            labels=roster.labels(dataset, self.places),
            is_test=self.is_test,
            groups=dataset.groups[self.places],
            patients=patients,
            left_out=earlier.left_out if earlier else contents(dataset.rows[self.left_out]),
            erased=earlier.erased if earlier else [],
            derived=derived_from(dataset, earlier.derived if earlier else None),
        )

    def summary(self) -> Summary:
        return self._summary

    @cached_property
    def _summary(self) -> Summary:
        dataset, shown = self.dataset, self.pool.shown
        pool_first = self.places[np.argsort(self.is_test, kind="stable")]
        return Summary(
            task=dataset.task,
            modality=dataset.modality,
            shape=dataset.shape,
            classes=labels_of(dataset).classes(pool_first),
            mask_values=dataset.masks.classes if dataset.masks else [],
            ignore_value=dataset.masks.ignored if dataset.masks else None,
            intensity=shown.intensity if shown else None,
            plan=dataset.plan,
            histograms=self._histograms(),
            **{"sound": shown and shown.sound} | dataset.inputs.summary(self.pool.rows, self.pool.groups),
        )

    def _histograms(self) -> list[tuple[int, int]]:
        if not (self.dataset.plan and self.dataset.survey):
            return []
        counts = planning.joined(self.dataset.histograms(self.pool.rows))
        return [(int(place), int(counts[place])) for place in np.flatnonzero(counts)]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of content, ids, labels and split, but not of paths or times. A run keeps its first."""
        if self.earlier:
            return self.earlier.fingerprint
        dataset, inputs = self.dataset, self.dataset.inputs
        parts: list[object] = [inputs.shape]
        if isinstance(inputs, Features):
            parts += [inputs.names, inputs.categories]
        for samples, truth in ((self.pool, self.pool_truth), (self.test, self.test_truth)):
            parts += [dataset.digests[samples.rows], samples.names, samples.groups, truth.names]
            if dataset.masks:
                parts += [dataset.masks.digests[samples.rows], dataset.masks.stored.values]
        if len(others := self.unfamiliar):
            labels = dataset.column("label")[self.places[self.is_test & ~self.is_scored]]
            parts += [dataset.digests[others.rows], others.names, others.groups, labels]
        return cache.digest(*parts)


def derived_from(dataset: Dataset, earlier: Derived | None = None) -> Derived:
    """A study keeps what it has derived `earlier`, and adds only the guesses that new labels needed."""
    if earlier:
        return earlier.model_copy(update={"guesses": dataset.guesses})
    inputs, found = dataset.shown or dataset.inputs, dict[str, object]()
    if isinstance(inputs, Features):
        found["categorical"] = list(inputs.categories)
        found["decimal"] = inputs.decimals[0] if len(inputs.decimals) == 1 else "auto"
    else:
        found["shape"] = inputs.shape
        found["intensity"] = inputs.intensity if isinstance(inputs, Pictures) else None
        found["plan"] = dataset.plan
    return Derived.model_validate({"task": dataset.task, "guesses": dataset.guesses} | found)


def site_data(
    dataset: Dataset, places: Array, is_test: Array, notes: list[str], ids: Array | None = None
) -> SiteData:
    samples, masks = dataset.samples(places, ids), dataset.masks
    stored, packed = (masks.stored, masks.packed) if masks else (None, None)
    truth = Truth(dataset.column("label")[places], samples.rows, stored, packed)
    is_unknown = dataset.is_unknown[places]
    sides = map(np.flatnonzero, (~is_test, is_test & ~is_unknown))
    pool, test = ((samples.subset(at), truth.subset(at)) for at in sides)
    unfamiliar = samples.subset(np.flatnonzero(is_test & is_unknown))
    return SiteData(*pool, *test, unfamiliar, notes, dataset, places, is_test)
