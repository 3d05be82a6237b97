"""An open run on the server, and what it saves so that the run can be resumed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from feal.assembly import Method
from feal.federation.federation import Federation
from feal.federation.messages import Conclude
from feal.maths.arrays import Arrays
from feal.methods.algorithm import Previous, State
from feal.progress import Event
from feal.storage import records, store, tables
from feal.storage.folders import RunFolder
from feal.storage.records import CycleRecord, Limits, ModelRecord, RunRecord
from feal.targets import score_kind


@dataclass
class Server:
    """An open run: its record, the method that it follows, its folder and its sites."""

    run: RunRecord
    method: Method
    folder: RunFolder
    federation: Federation
    _saved_at: float = field(default=0, init=False)

    def show(self, cycle: int, activity: str, share: float) -> None:
        """Report what a cycle is doing, and which share of it is done."""
        cycles = self.run.cycles
        text = f"Cycle {cycle} of {cycles}: {activity}"
        self.federation.progress(Event(text=text, done=cycle - 1 + share, total=cycles))

    def summary(self) -> str:
        """The current cycle's result in one line."""
        record, kind = self.federation.record, score_kind(self.method.runner.target.headline)
        pooled = [score.value for score in record.scores if not score.site and score.metric == kind.name]
        result = f"pooled {kind.title} {pooled[-1]:.3f}" if pooled else "no test set"
        result += " (flattered by a leak)" if pooled and self.run.caveats else ""
        return f"Cycle {record.cycle} of {self.run.cycles}: {record.labels} labels, {result}"

    def latest(self) -> tuple[CycleRecord | None, Arrays]:
        """The last finished cycle and its model. The model file says which, since a cycle writes it last."""
        if not self.folder.model_file.exists():
            return None, {}
        with _retrainable():
            model, weights = self.folder.model()
            for file in map(self.folder.cycle_file, range(1, model.cycle + 1)):
                if not file.is_file():
                    text = f"{file} is missing. Training again on the same labels."
                    self.federation.progress(Event(text=text))
                    return None, {}
            return self.folder.cycle(model.cycle), weights

    def previous(self, record: CycleRecord, weights: Arrays) -> Previous:
        """A finished cycle, with what it hands on to the next."""
        file = self.folder.onward_file(record.cycle)
        try:
            onward = store.read_arrays(file)[0] if weights and record.optimisers else {}
            return Previous(record, weights, onward)
        except (FileNotFoundError, store.DamagedFile) as error:
            raise store.DamagedFile(
                f"{file} is missing or damaged. No label is lost: delete the run's model.safetensors, and it "
                "trains again on the same labels."
            ) from error

    def restore(self, cycle: int) -> State | None:
        """The state in which this cycle was interrupted, if it was."""
        file, self._saved_at = self.folder.checkpoint_file, time.monotonic()
        try:
            state = State.load(file) if file.exists() else None
        except store.DamagedFile as error:
            text = f"{error} Cycle {cycle} is trained again from its start; no label is lost."
            self.federation.progress(Event(text=text))
            return None
        if not state or state.record.cycle != cycle:
            return None
        # A masked sum is over all sites, so a cycle that was begun without one of them is begun again.
        return None if self.federation.secure and state.record.present != self.federation.members else state

    def checkpoint(self, state: State) -> None:
        state.save(self.folder.checkpoint_file)
        self._saved_at = time.monotonic()

    def checkpoint_if_due(self, state: State) -> None:
        if time.monotonic() - self._saved_at >= self.run.experiment.faults.checkpoint_seconds:
            self.federation.transport.flush()
            self.checkpoint(state)

    def save_cycle(self, weights: Arrays, limits: Limits, onward: Arrays | None = None) -> None:
        """Save the current cycle as finished, once the sites have saved their part."""
        run, folder, record = self.run, self.folder, self.federation.record
        self.federation.transport.flush()
        if onward:
            store.write_arrays(folder.onward_file(record.cycle), onward)
        records.write(folder.cycle_file(record.cycle), record)
        model = ModelRecord(
            cycle=record.cycle,
            experiment=run.experiment,
            agreed=run.agreed,
            omega=record.omega,
            **dict(limits),
        )
        folder.save_model(model, weights)
        self._drop_scaffolding(record.cycle)

    def rewrite_tables(self, finished: int) -> None:
        with _retrainable():
            tables.write(self.folder, self.run, self.folder.cycles()[:finished])

    def conclude(self, last: CycleRecord) -> None:
        """Keep what a further cycle would need, and no more. A site that does not hear of it keeps more."""
        self._drop_scaffolding(last.cycle)
        marks = {site: [mark] for site, mark in last.optimisers.items()}
        self.federation.transport.exchange(
            {site: Conclude(cycle=last.cycle, keep=marks.get(site, [])) for site in self.federation.members}
        )
        self.federation.transport.flush()

    def _drop_scaffolding(self, finished: int) -> None:
        self.folder.checkpoint_file.unlink(missing_ok=True)
        self.folder.onward_file(finished - 1).unlink(missing_ok=True)


@contextmanager
def _retrainable() -> Iterator[None]:
    try:
        yield
    except store.DamagedFile as error:
        raise store.DamagedFile(
            f"{error} Delete it, and the run trains again on the labels that it has."
        ) from error
