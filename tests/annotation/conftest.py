import pytest
from faults import study

from feal.errors import FealError


class Clinic:
    """A run that asks people, on a table whose pool has no labels, and the truth that they know."""

    def __init__(self, folder, table, changes=(), known=()):
        self.truth = {row["id"]: row["label"] for row in table}
        hidden = [r if r["split"] == "test" or r["id"] in known else r | {"label": ""} for r in table]
        source = study.write(folder / "unlabelled.csv", hidden)
        self.experiment = study.experiment(source, {"query.oracle": "human", **dict(changes)})
        self.out = folder / "run"

    def run(self):
        """The exit status, with the message in `said`."""
        try:
            study.run(self.experiment, self.out)
        except FealError as stop:
            self.said = str(stop)
            return stop.exit_status
        return 0

    def queue(self, cycle=1, site="a"):
        return self.out / "sites" / site / "queue" / f"cycle-{cycle}.csv"

    def answers(self, cycle=1, site="a"):
        rows = study.read(self.queue(cycle, site))
        return [row | {"label": self.truth[study.store.unguard(row["id"])]} for row in rows]

    def fill(self, cycle=1, site="a"):
        study.write(self.queue(cycle, site), self.answers(cycle, site))

    def labels(self, site="a"):
        return {row["id"]: row["label"] for row in study.read(self.out / "sites" / site / "labels.csv")}

    def other_than(self, label):
        return next(name for name in study.CLASSES if name != label)


@pytest.fixture
def clinic_with(tmp_path):
    return lambda *arguments, **options: Clinic(tmp_path, *arguments, **options)


@pytest.fixture
def clinic(clinic_with):
    """One site, waiting for its first five labels."""
    clinic = clinic_with(study.rows("a"), {"query.cycles": 3})
    assert clinic.run() == 3
    return clinic
