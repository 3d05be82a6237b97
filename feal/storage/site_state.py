"""The arrays that a site keeps between messages."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from feal.errors import FealError
from feal.maths.arrays import Arrays
from feal.storage import records, store
from feal.storage.folders import SiteFolder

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
    """A number that tells a model from one that was trained again, or in another run."""
    value = zlib.crc32(json.dumps([omega, coverage]).encode())
    for name in sorted(weights):
        value = zlib.crc32(weights[name].tobytes(), value)
    return value


class SiteState:
    """A site's optimiser states, models and thresholds.

    A training state is held in memory until `flush`, and a process that lacks one reads the disk. States are
    named by cycle and round, so a request that comes twice starts from the same state twice.
    """

    def __init__(self, site: Path) -> None:
        self._folder = SiteFolder(site)
        self._unsaved: dict[Mark, Arrays] = {}
        self._wanted: set[Mark] | None = None

    def state(self, mark: Mark) -> Arrays:
        return self._unsaved[mark] if mark in self._unsaved else _read(self._folder.training_state(*mark))

    def remember(self, mark: Mark, state: Arrays, keep: Iterable[Mark]) -> None:
        """Hold a training state. `keep` names the earlier ones that may still be asked for."""
        self.keep_only([mark, *keep])
        self._unsaved[mark] = state

    def keep_only(self, marks: Iterable[Mark]) -> None:
        self._wanted = set(marks)
        self._unsaved = {mark: state for mark, state in self._unsaved.items() if mark in self._wanted}

    def flush(self) -> None:
        files = self._folder.training_state
        for mark, state in self._unsaved.items():
            store.write_arrays(files(*mark), state)
        if self._wanted is not None:
            _discard(files, keep={files(*mark) for mark in self._wanted})
        self._unsaved, self._wanted = {}, None

    def save_global(self, cycle: int, weights: Arrays) -> None:
        """Keep a finished cycle's global model, and the one before it, with which a query may compare it."""
        store.write_arrays(self._folder.global_model(cycle), weights)
        self.forget_models(cycle - 2)

    def saved_global(self, cycle: int) -> Arrays | None:
        file = self._folder.global_model(cycle)
        return _read(file) if file.exists() else None

    def forget_models(self, cycle: int) -> None:
        self._folder.global_model(cycle).unlink(missing_ok=True)
        self._folder.personal_model(cycle).unlink(missing_ok=True)

    def save_personal(self, cycle: int, weights: Arrays) -> None:
        """Keep the weights by which the site's personal model differs from a cycle's global one."""
        store.write_arrays(self._folder.personal_model(cycle), weights)

    def personal(self, cycle: int) -> Arrays:
        """The personal weights, which are empty where the site uses the global model."""
        file = self._folder.personal_model(cycle)
        return _read(file) if file.exists() else {}

    def save_set_threshold(self, cycle: int, found: SetThreshold) -> None:
        """The cycle before keeps its threshold, since its model is the run's until this cycle is saved."""
        files = self._folder.set_threshold
        records.write(files(cycle), found)
        _discard(files, keep={files(cycle - 1), files(cycle)})

    def set_threshold(self, cycle: int, model: int) -> SetThreshold | None:
        """The threshold, if the site has evaluated the model with this `checksum`."""
        if not (file := self._folder.set_threshold(cycle)).is_file():
            return None
        found = records.read(SetThreshold, file)
        return found if found.model == model else None


def _read(file: Path) -> Arrays:
    try:
        return store.read_arrays(file)[0]
    except (FileNotFoundError, store.DamagedFile) as error:
        raise FealError(
            f"{file} is missing or damaged. No label is lost: delete the run's checkpoint.safetensors, "
            "and if that does not help its model.safetensors too. It trains again on the same labels."
        ) from error


def _discard(files: Iterable[Path], keep: set[Path]) -> None:
    for file in set(files) - keep:
        file.unlink(missing_ok=True)
