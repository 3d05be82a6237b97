"""The models that a site keeps between messages."""

from pathlib import Path

from feal.errors import FealError
from feal.maths.arrays import Arrays
from feal.storage import store
from feal.training import LocalState


class Memory:
    """Local states are held in memory until `flush`; a process that lacks one reads the disk.

    States are named by cycle and round, so a request that comes twice starts from the same state twice.
    The state before the latest is kept too, since the coordinator may not have accepted the latest.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsaved: dict[Path, LocalState] = {}
        self._wanted: set[Path] = set()
        self._cycle = 0

    def local(self, cycle: int, round_: int) -> LocalState:
        file = self._local_file(cycle, round_)
        if file in self._unsaved:
            return self._unsaved[file]
        arrays = self._read(file)
        return LocalState(store.part(arrays, "weights"), store.part(arrays, "moments"))

    def remember(self, cycle: int, round_: int, state: LocalState, keep: tuple[int | None, ...]) -> None:
        """`keep` names the earlier rounds of this cycle that may still be asked for."""
        self._cycle = cycle
        self._wanted = {self._local_file(cycle, r) for r in (round_, *keep) if r is not None}
        self._unsaved = {file: held for file, held in self._unsaved.items() if file in self._wanted}
        self._unsaved[self._local_file(cycle, round_)] = state

    def flush(self) -> None:
        if not self._unsaved:
            return
        for file, state in self._unsaved.items():
            parts = {"weights": state.weights, "moments": state.moments}
            store.write_arrays(
                file, {f"{part}/{k}": v for part, arrays in parts.items() for k, v in arrays.items()}
            )
        self._unsaved = {}
        self._discard(f"local-{self._cycle}-*", self._wanted)

    def save_global(self, cycle: int, weights: Arrays, last_round: int | None) -> None:
        """Keep a finished cycle's global model, and drop what no query will need again."""
        store.write_arrays(self._global_file(cycle), weights)
        local = set() if last_round is None else {self._local_file(cycle, last_round)}
        self._discard(f"local-{cycle}-*", local)
        self._discard(f"local-{cycle - 1}-*", set())
        self._discard(f"global-{cycle - 2}.*", set())

    def saved_global(self, cycle: int) -> Arrays | None:
        file = self._global_file(cycle)
        return self._read(file) if file.exists() else None

    def _local_file(self, cycle: int, round_: int) -> Path:
        return self._folder / f"local-{cycle}-{round_}.safetensors"

    def _global_file(self, cycle: int) -> Path:
        return self._folder / f"global-{cycle}.safetensors"

    def _read(self, file: Path) -> Arrays:
        try:
            return store.read_arrays(file)[0]
        except (FileNotFoundError, store.DamagedFile) as error:
            raise FealError(
                f"{file} is missing or damaged. No label is lost: delete the run's checkpoint.safetensors, "
                "or its model.safetensors if there is none, and it trains again on the same labels."
            ) from error

    def _discard(self, pattern: str, keep: set[Path]) -> None:
        for file in set(self._folder.glob(pattern)) - keep:
            file.unlink(missing_ok=True)
