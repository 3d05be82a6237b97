"""The arrays that a site keeps between messages."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from feal.errors import FealError
from feal.maths.arrays import Arrays
from feal.storage import records, store

Mark = tuple[int, int]
"""A cycle, and a round within it."""


class SetThreshold(BaseModel):
    """What a site's test and audit labels say of one model's prediction sets."""

    model: int
    """The model's `checksum`."""
    patients: int
    set_from: float | None
    """None where the patients are too few for the coverage."""


def checksum(weights: Arrays, omega: list[float] | None, coverage: float) -> int:
    """Tells a model from one that was trained again, or in another run."""
    value = zlib.crc32(json.dumps([omega, coverage]).encode())
    for name in sorted(weights):
        value = zlib.crc32(weights[name].tobytes(), value)
    return value


class SiteState:
    """Training states are held in memory until `flush`; a process that lacks one reads the disk.

    States are named by cycle and round, so a request that comes twice starts from the same state twice.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsaved: dict[Mark, Arrays] = {}
        self._wanted: set[Mark] | None = None

    @classmethod
    def of_site(cls, folder: Path) -> "SiteState":
        return cls(folder / "state")

    def state(self, mark: Mark) -> Arrays:
        return self._unsaved[mark] if mark in self._unsaved else self._read(self._state_file(mark))

    def remember(self, mark: Mark, state: Arrays, keep: Iterable[Mark]) -> None:
        """`keep` names the earlier states that may still be asked for."""
        self.keep_only([mark, *keep])
        self._unsaved[mark] = state

    def keep_only(self, marks: Iterable[Mark]) -> None:
        self._wanted = set(marks)
        self._unsaved = {mark: state for mark, state in self._unsaved.items() if mark in self._wanted}

    def flush(self) -> None:
        for mark, state in self._unsaved.items():
            store.write_arrays(self._state_file(mark), state)
        if self._wanted is not None:
            self._discard("local-*", map(self._state_file, self._wanted))
        self._unsaved, self._wanted = {}, None

    def save_global(self, cycle: int, weights: Arrays) -> None:
        """Keep a finished cycle's global model, and the one before it, with which a query may compare it."""
        store.write_arrays(self._global_file(cycle), weights)
        self.forget_global(cycle - 2)

    def forget_global(self, cycle: int) -> None:
        self._global_file(cycle).unlink(missing_ok=True)
        self._own_file(cycle).unlink(missing_ok=True)

    def save_own(self, cycle: int, weights: Arrays) -> None:
        """Keep the weights by which the site's personal model differs from a cycle's global one."""
        store.write_arrays(self._own_file(cycle), weights)

    def own(self, cycle: int) -> Arrays:
        """Nothing, where the site uses the global model."""
        file = self._own_file(cycle)
        return self._read(file) if file.exists() else {}

    def save_set_threshold(self, cycle: int, found: SetThreshold) -> None:
        """The cycle before keeps its own, since its model is the run's until this cycle is saved."""
        store.write_json(self._sets_file(cycle), found.model_dump())
        self._discard("sets-*", map(self._sets_file, (cycle - 1, cycle)))
        self.forget_probes()

    def set_threshold(self, cycle: int, model: int) -> SetThreshold | None:
        """None unless the site has evaluated the model with this `checksum`."""
        if not (file := self._sets_file(cycle)).is_file():
            return None
        found = records.parse(SetThreshold, store.read_json(file), file)
        return found if found.model == model else None

    def forget_probes(self) -> None:
        """Delete the predictions on the pool that an earlier feal kept."""
        self._discard("probe-*", ())

    def saved_global(self, cycle: int) -> Arrays | None:
        file = self._global_file(cycle)
        return self._read(file) if file.exists() else None

    def _state_file(self, mark: Mark) -> Path:
        return self._folder / f"local-{mark[0]}-{mark[1]}.safetensors"

    def _own_file(self, cycle: int) -> Path:
        return self._folder / f"personal-{cycle}.safetensors"

    def _sets_file(self, cycle: int) -> Path:
        return self._folder / f"sets-{cycle}.json"

    def _global_file(self, cycle: int) -> Path:
        return self._folder / f"global-{cycle}.safetensors"

    def _read(self, file: Path) -> Arrays:
        try:
            return store.read_arrays(file)[0]
        except (FileNotFoundError, store.DamagedFile) as error:
            raise FealError(
                f"{file} is missing or damaged. No label is lost: delete the run's checkpoint.safetensors, "
                "and if that does not help its model.safetensors too. It trains again on the same labels."
            ) from error

    def _discard(self, pattern: str, keep: Iterable[Path]) -> None:
        for file in set(self._folder.glob(pattern)) - set(keep):
            file.unlink(missing_ok=True)
