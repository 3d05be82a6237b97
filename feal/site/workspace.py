"""What a site has to work with: its data, and whatever its folder says about the run so far."""

from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from feal.annotation import oracle_for
from feal.annotation.labels import SiteLabels
from feal.annotation.ledger import AUDIT, TRAIN, VALIDATION, Entry, Ledger
from feal.annotation.oracle import Oracle
from feal.assembly import Method, assemble
from feal.config import Experiment
from feal.config.policy import Policy
from feal.data import Roster, Samples, SiteData
from feal.errors import FealError, InputError
from feal.evaluation import probe
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.schema import Schema, Summary
from feal.site import policy, releases, summary
from feal.site.releases import Member, Release
from feal.storage import records, store, tables
from feal.storage.folders import SiteFolder
from feal.storage.site_state import SiteState


class Workspace:
    """A site's data, labels and state. All that lasts is in `folder`, so any process may serve it next."""

    def __init__(self, name: str, experiment: Experiment, data: SiteData, folder: Path) -> None:
        self.name, self.experiment, self.data, self.folder = name, experiment, data, folder
        self.policy = Policy.simulated(secure=experiment.privacy.secure is True)
        """A real centre puts its own in this one's place."""
        self.files = SiteFolder(folder)
        self.ledger, self.state = Ledger(self.files.ledger), SiteState(folder)
        self._labels: dict[int, SiteLabels] = {}
        self._summed_pool: Samples | None = None
        self._enrolled = False

    def summary(self) -> Summary:
        """What the server may be told of the data. Its sums are told once, before the run opens."""
        now = policy.with_declared_classes(self.data.summary(), self.experiment, self.policy)
        if self.files.schema_file.exists():
            return summary.again(now, self.schema)
        fewest = self.policy.min_labels
        return summary.once(now, self.data, self.files.summary, fewest) if fewest > 1 else now

    def warnings(self) -> list[str]:
        return self.data.warnings

    def adopt(self, schema: Schema) -> None:
        """Take on the classes and preprocessing that the federation has agreed. Classes may be added."""
        if self.files.schema_file.exists():
            if self.schema == schema:
                return
            if not schema.extends(self.schema):
                raise InputError(
                    "The site's folder belongs to a run with other classes or inputs. Use a new folder."
                )
        policy.require_declared(schema, self.policy)
        store.private_folder(self.folder)
        records.write(self.files.schema_file, schema)
        for name in "schema", "method", "oracle":
            vars(self).pop(name, None)
        self.forget_labels()

    def enrol(self) -> None:
        """Write down the site's samples as the data now has them, once the server has accepted them."""
        if self._enrolled:
            return
        roster, stored = self.data.roster(), Roster.read(self.folder)
        if stored and stored.erased != roster.erased:
            raise FealError(
                "A sample was erased after this run had read its data. Run the same command again."
            )
        store.private_folder(self.folder)
        if roster != stored:
            tables.mark_rows(self.files.predictions, roster.renumbered)
            roster.save(self.folder)
        for obsolete in *self.files.probe, self.files.summary:
            obsolete.unlink(missing_ok=True)
        if self.policy != Policy.simulated(secure=False):  # Under masks, the server is not told them.
            store.write_bytes(self.files.warnings, "".join(f"{w}\n" for w in self.warnings()).encode())
        self._enrolled = True

    @cached_property
    def schema(self) -> Schema:
        try:
            return self.files.schema()
        except (FileNotFoundError, store.DamagedFile) as error:
            file = self.files.schema_file
            raise store.DamagedFile(f"{file} is missing or damaged. Restore it from a backup.") from error

    @cached_property
    def method(self) -> Method:
        method = assemble(self.experiment, self.schema)
        policy.require_consent(method, self.policy)
        return method

    @cached_property
    def oracle(self) -> Oracle:
        config, seed = self.experiment.query, self.experiment.seed
        return oracle_for(config, seed, self.data, self.schema, self.ledger, self.folder)

    def labels(self, cycle: int) -> SiteLabels:
        """The labels that a cycle's replies may use. They are cached, so they must be settled first."""
        if cycle not in self._labels:
            entries = self.ledger.entries(cycle)
            usable = self._released(entries, cycle) if self.policy.min_labels > 1 and entries else entries
            held_back = sum(
                a.label is not None and b.label is None for a, b in zip(entries, usable, strict=True)
            )
            self._labels = {cycle: SiteLabels(self.data.pool, usable, self.oracle, held_back)}
        return self._labels[cycle]

    def _released(self, entries: list[Entry], cycle: int) -> list[Entry]:
        """The entries without the labels and corrections that must wait for more."""
        oracle, groups, cycle = self.oracle, self.data.pool.groups, min(cycle, self.ledger.latest_cycle())

        @cache
        def members(cycle: int) -> dict[str, dict[str, Member]]:
            known = [
                e for e in self.ledger.entries(cycle) if e.label is not None and not oracle.is_unknown(e)
            ]
            by_role: dict[str, dict[str, Member]] = {TRAIN: {}, VALIDATION: {}, AUDIT: {}}
            for entry, patient in zip(known, groups[oracle.rows(known)].tolist(), strict=True):
                by_role[entry.role][entry.id] = Member(patient, str(entry.label))
            return by_role

        by_class = policy.sums_features(self.method) and not self.method.runner.target.per_pixel
        labels: dict[str, str] = {}
        for role in members(cycle):
            of_class = self.policy.min_of_class if by_class and role != AUDIT else 0
            release = self._release(role, self.policy.min_labels, of_class)
            labels |= release.labels(cycle, lambda at, role=role: members(at)[role])  # type: ignore[misc]
        return [e if oracle.is_unknown(e) else replace(e, label=labels.get(e.id)) for e in entries]

    def summed_pool(self, cycle: int) -> Samples:
        """The samples, taken without their labels, on which a reply may depend.

        The unasked ones change with every query and erasure, so under `min_labels` the pool stands for them.
        """
        labels = self.labels(cycle)
        if self.policy.min_labels == 1:
            return labels.unasked
        pool = self.data.pool
        # An audit scores the model, so its patients are in no sum that the model learns from.
        audited = pool.groups[labels.asked[[entry.role == AUDIT for entry in labels.entries]]]
        if self._summed_pool is None:
            self._summed_pool = pool.subset(
                self._rows("pool", pool, np.flatnonzero(~np.isin(pool.groups, audited)))
            )
        return self._summed_pool

    @cached_property
    def scored(self) -> SiteData:
        """The data, with those test samples alone that the scores may count."""
        data = self.data
        if self.policy.min_labels == 1:
            return data
        rows = self._rows("test", data.test, np.arange(len(data.test)))
        leaked = np.flatnonzero(np.isin(rows, data.leaked))
        return replace(
            data, test=data.test.subset(rows), test_truth=data.test_truth.subset(rows), leaked=leaked
        )

    @cached_property
    def probed(self) -> Samples:
        """The samples whose mean features a model's file holds. They change by several patients or none."""
        pool = self.data.pool
        rows = releases.shuffle(pool.ids)[: probe.size(len(pool))]
        return pool.subset(self._rows("probe", pool, rows, max(self.policy.min_labels, Policy().min_labels)))

    def _rows(self, kind: str, samples: Samples, rows: Array, fewest: int = 0) -> Array:
        """Those of the rows that are released, in the samples' order."""
        ids, patients = samples.ids, samples.groups.tolist()
        members = {ids[row]: Member(patients[row]) for row in rows}
        released = self._release(kind, fewest or self.policy.min_labels).labels(1, lambda _: members)
        return np.flatnonzero([sample in released for sample in ids])

    def _release(self, kind: str, fewest: int, fewest_of_class: int = 0) -> Release:
        lost_before = bool(self.data.roster().erased) and self.ledger.latest_cycle() > 1
        return Release(self.files.released(kind), fewest, fewest_of_class, lost_before)

    def forget_labels(self) -> None:
        self._labels, self._summed_pool = {}, None

    def seed(self, *purpose: str | int) -> int:
        return seeding.derive(self.experiment.seed, self.name, *purpose)

    def rng(self, *purpose: str | int) -> np.random.Generator:
        return np.random.default_rng(self.seed(*purpose))
