"""The server's state within a cycle, which is what a checkpoint holds."""

from dataclasses import dataclass, field
from pathlib import Path

from feal.maths.arrays import Arrays, part, prefixed
from feal.storage import records, store
from feal.storage.records import CycleRecord

_PARTS = ("weights", "server", "best", "onward")


@dataclass
class State:
    record: CycleRecord
    weights: Arrays
    server: Arrays = field(default_factory=dict)
    """The aggregation rule's state."""
    best: Arrays = field(default_factory=dict)
    """With early stopping: the best model so far, its score, and the number of rounds behind it."""
    best_score: float | None = None
    best_rounds: int = 0
    onward: Arrays = field(default_factory=dict)
    """What the algorithm hands to the next cycle besides the model."""

    def __post_init__(self) -> None:
        self.saved_rounds = dict(self.record.last_rounds)
        """Each site's latest round as of the last checkpoint, which a resumed run would go on from."""

    def save(self, file: Path) -> None:
        arrays = {key: a for name in _PARTS for key, a in prefixed(name, getattr(self, name)).items()}
        header = {"record": self.record.model_dump(mode="json"), "best": [self.best_score, self.best_rounds]}
        store.write_arrays(file, arrays, header)
        self.saved_rounds = dict(self.record.last_rounds)

    @classmethod
    def load(cls, file: Path) -> "State":
        arrays, header = store.read_arrays(file)
        state = cls(records.parse(CycleRecord, header.get("record"), file), {})
        for name in _PARTS:
            setattr(state, name, part(arrays, name))
        state.best_score, state.best_rounds = header["best"]
        return state
