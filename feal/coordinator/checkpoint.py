"""The coordinator's state within a cycle."""

from dataclasses import dataclass, field

from feal.maths.arrays import Arrays
from feal.storage import records, store
from feal.storage.records import CycleRecord, RunFolder

_PARTS = ("weights", "server", "best")


@dataclass
class Checkpoint:
    record: CycleRecord
    weights: Arrays
    server: Arrays = field(default_factory=dict)
    """The aggregation rule's state."""
    best: Arrays = field(default_factory=dict)
    """With early stopping: the best model so far, its score, and the number of rounds behind it."""
    best_score: float | None = None
    best_rounds: int = 0

    def save(self, folder: RunFolder) -> None:
        arrays = {f"{part}/{name}": array for part in _PARTS for name, array in getattr(self, part).items()}
        header = {"record": self.record.model_dump(mode="json"), "best": [self.best_score, self.best_rounds]}
        store.write_arrays(folder.checkpoint_file, arrays, header)

    @classmethod
    def load(cls, folder: RunFolder, cycle: int) -> "Checkpoint | None":
        if not folder.checkpoint_file.exists():
            return None
        arrays, header = store.read_arrays(folder.checkpoint_file)
        record = records.parse(CycleRecord, header.get("record"), folder.checkpoint_file)
        weights, server, best = (store.part(arrays, part) for part in _PARTS)
        return cls(record, weights, server, best, *header["best"]) if record.cycle == cycle else None
