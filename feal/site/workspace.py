"""What a site has to work with: its data, and whatever its folder says about the run so far."""

from functools import cached_property
from pathlib import Path

import numpy as np

from feal.annotation import oracle_for
from feal.annotation.labels import SiteLabels
from feal.annotation.ledger import Ledger
from feal.annotation.oracle import Oracle
from feal.assembly import Method, assemble
from feal.config import Experiment
from feal.config.policy import Policy
from feal.data import Roster, SiteData
from feal.errors import FealError, InputError
from feal.maths import seeding
from feal.schema import Schema
from feal.storage import records, store, tables
from feal.storage.folders import SiteFolder
from feal.storage.site_state import SiteState


class Workspace:
    """A site's data, labels and state. All that lasts is in `folder`, so any process may serve it next."""

    def __init__(self, name: str, experiment: Experiment, data: SiteData, folder: Path) -> None:
        self.name, self.experiment, self.data, self.folder = name, experiment, data, folder
        self.policy = Policy.simulated(secure=False)
        """A real centre puts its own in this one's place."""
        self.files = SiteFolder(folder)
        self.ledger, self.state = Ledger(self.files.ledger), SiteState(folder)
        self._labels: dict[int, SiteLabels] = {}
        self._enrolled = False

    def adopt(self, schema: Schema) -> None:
        """Take on the classes and preprocessing that the federation has agreed. Classes may be added."""
        if self.files.schema_file.exists():
            if self.schema == schema:
                return
            if not schema.extends(self.schema):
                raise InputError(
                    "The site's folder belongs to a run with other classes or inputs. Use a new folder."
                )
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
        if roster != stored:
            tables.mark_rows(self.files.predictions, roster.renumbered)
            roster.save(self.folder)
        for obsolete in self.files.probe:
            obsolete.unlink()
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
        return assemble(self.experiment, self.schema)

    @cached_property
    def oracle(self) -> Oracle:
        config, seed = self.experiment.query, self.experiment.seed
        return oracle_for(config, seed, self.data, self.schema, self.ledger, self.folder)

    def labels(self, cycle: int) -> SiteLabels:
        """The labels as they stood in a cycle. They are cached, so the cycle's must be settled first."""
        if cycle not in self._labels:
            entries = self.ledger.entries(cycle)
            self._labels = {cycle: SiteLabels(self.data.pool, entries, self.oracle)}
        return self._labels[cycle]

    def forget_labels(self) -> None:
        self._labels = {}

    def seed(self, *purpose: str | int) -> int:
        return seeding.derive(self.experiment.seed, self.name, *purpose)

    def rng(self, *purpose: str | int) -> np.random.Generator:
        return np.random.default_rng(self.seed(*purpose))
