"""The cycle loop: acquire, fit, evaluate."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from feal.assembly import Method, assemble
from feal.config import Experiment
from feal.federation.federation import Federation
from feal.federation.messages import Conclude, Transport
from feal.maths.arrays import Arrays
from feal.models import runtime
from feal.progress import Event, Progress
from feal.server import acquisition, growth, opening
from feal.storage import records, store, tables
from feal.storage.folders import RunFolder
from feal.storage.records import CycleRecord, Limits, ModelRecord, RunRecord
from feal.training.algorithm import Previous
from feal.training.state import State

FITTING_SHARE = 0.95
"""Of a cycle's time, for the progress bar."""
EARLIER_METHOD = (
    "This run was begun by feal 0.1. From cycle {cycle} on it uses the corrected local model, ω and "
    "minority_recall, so its earlier cycles are not quite comparable. See docs/methods.md."
)


Step = Callable[[RunRecord, Method, RunFolder, Federation, Previous | None], Arrays]
"""One cycle. It saves its record and its model, and returns the model's weights."""


def run_cycles(
    experiment: Experiment,
    folder: RunFolder,
    transport: Transport,
    progress: Progress,
    until: int | None,
    step: Step,
) -> None:
    with store.exclusive(folder.path), runtime.threads(experiment.threads):
        federation = Federation(transport, experiment.faults, progress)
        run = opening.open_run(experiment, folder, federation)
        method = assemble(experiment, run.agreed)
        record, weights = _latest(folder, progress)
        cycles = experiment.query.cycles
        last = min(until or cycles, cycles)
        # A site's run alone is opened again for each cycle, so its tables are written anew only at its end.
        if record and not folder.within:
            _write_tables(folder, run, record.cycle)
            progress(Event(text=f"{record.cycle} of {cycles} cycles are already done in {folder.path}."))
        reviewing = record and record.cycle == cycles and _awaits_review(run, folder, record)
        if record and reviewing and step is together:
            federation.record = record
            _score_again(run, method, folder, federation, weights)
        elif reviewing:  # Each site's run is scored again, and the last cycle gathers them anew.
            record = folder.cycle(cycles - 1) if cycles > 1 else None
        while (record.cycle if record else 0) < last:
            previous = growth.widened(_previous(folder, record, weights), method.runner) if record else None
            weights = step(run, method, folder, federation, previous)
            record = federation.record
            tables.write(folder, run, [record])
            progress(Event(text=_summary(run, method, record), finished=record.cycle))
        if record and record.cycle == cycles:
            if folder.within or reviewing:
                _write_tables(folder, run, cycles)
            _conclude(folder, federation, record)
        progress(Event(text="Done", done=last, total=last))


def recorded(folder: RunFolder, cycle: int) -> CycleRecord:
    file = folder.cycle_file(cycle)
    return records.parse(CycleRecord, store.read_json(file), file)


def _latest(folder: RunFolder, progress: Progress) -> tuple[CycleRecord | None, Arrays]:
    """The model file is the last thing that a cycle writes, so it says how far the run has come."""
    if not folder.model_file.exists():
        return None, {}
    with _retrainable():
        model, weights = folder.model()
        for file in map(folder.cycle_file, range(1, model.cycle + 1)):
            if not file.is_file():
                progress(Event(text=f"{file} is missing. Training again on the same labels."))
                return None, {}
        return folder.cycle(model.cycle), weights


def _write_tables(folder: RunFolder, run: RunRecord, finished: int) -> None:
    with _retrainable():
        tables.write(folder, run, folder.cycles()[:finished])


@contextmanager
def _retrainable() -> Iterator[None]:
    try:
        yield
    except store.DamagedFile as error:
        raise store.DamagedFile(
            f"{error} Delete it, and the run trains again on the labels that it has."
        ) from error


def _awaits_review(run: RunRecord, folder: RunFolder, last: CycleRecord) -> bool:
    """Whether audit samples are missing from the last score, and the model still has the run's classes."""
    return any(held.disputed for held in last.holdings.values()) and folder.model()[0].agreed == run.agreed


def _score_again(
    run: RunRecord, method: Method, folder: RunFolder, federation: Federation, weights: Arrays
) -> None:
    """No later cycle will read the reviews, so the last model is scored with them."""
    if acquisition.read_reviews(run, folder, federation):
        limits = method.evaluation.evaluate(federation, weights)
        federation.transport.flush()
        save(run, folder, federation.record, weights, limits)
        federation.progress(Event(text=_summary(run, method, federation.record)))


def _previous(folder: RunFolder, record: CycleRecord, weights: Arrays) -> Previous:
    file = folder.onward_file(record.cycle)
    try:
        return Previous(record, weights, store.read_arrays(file)[0] if weights and record.optimisers else {})
    except (FileNotFoundError, store.DamagedFile) as error:
        raise store.DamagedFile(
            f"{file} is missing or damaged. No label is lost: delete the run's model.safetensors, and it "
            "trains again on the same labels."
        ) from error


def _conclude(folder: RunFolder, federation: Federation, last: CycleRecord) -> None:
    """Keep what a further cycle would need, and no more. A site that does not hear of it only keeps more."""
    _drop_scaffolding(folder, last.cycle)
    marks = {site: [mark] for site, mark in last.optimisers.items()}
    requests = {site: Conclude(cycle=last.cycle, keep=marks.get(site, [])) for site in federation.members}
    federation.transport.exchange(requests)
    federation.transport.flush()


def _drop_scaffolding(folder: RunFolder, finished: int) -> None:
    folder.checkpoint_file.unlink(missing_ok=True)
    folder.onward_file(finished - 1).unlink(missing_ok=True)


def together(
    run: RunRecord, method: Method, folder: RunFolder, federation: Federation, previous: Previous | None
) -> Arrays:
    experiment = run.experiment
    cycle, cycles = previous.record.cycle + 1 if previous else 1, experiment.query.cycles

    def show(activity: str, share: float) -> None:
        text = f"Cycle {cycle} of {cycles}: {activity}"
        federation.progress(Event(text=text, done=cycle - 1 + share, total=cycles))

    if state := _checkpoint(folder, cycle, federation.progress):
        federation.record = state.record
    else:
        federation.record = CycleRecord(cycle=cycle, method=records.METHOD)
        show("choosing samples", 0)
        with federation.phase("query"):
            acquisition.acquire(run, method, folder, federation, previous)
        state = method.algorithm.start(federation.record, previous)
        state.save(folder.checkpoint_file)
    if min(state.record.method, previous.record.method if previous else records.METHOD) < records.METHOD:
        state.record.method = records.METHOD
        federation.note(EARLIER_METHOD.format(cycle=cycle))
    saved_at = time.monotonic()
    for stage in method.algorithm.fit(federation, state, previous):
        if time.monotonic() - saved_at >= experiment.faults.checkpoint_seconds:
            federation.transport.flush()
            state.save(folder.checkpoint_file)
            saved_at = time.monotonic()
        show(stage.activity, FITTING_SHARE * stage.done)
    record, weights = state.record, state.weights
    show("evaluating", FITTING_SHARE)
    with federation.phase("evaluate"):
        limits = method.evaluation.evaluate(federation, weights)
    federation.transport.flush()
    if state.onward:
        store.write_arrays(folder.onward_file(cycle), state.onward)
    save(run, folder, record, weights, limits)
    return weights


def save(run: RunRecord, folder: RunFolder, record: CycleRecord, weights: Arrays, limits: Limits) -> None:
    store.write_json(folder.cycle_file(record.cycle), record.model_dump(mode="json"))
    model = ModelRecord(
        cycle=record.cycle,
        experiment=run.experiment,
        agreed=run.agreed,
        omega=record.omega,
        **dict(limits),
    )
    folder.save_model(model, weights)
    _drop_scaffolding(folder, record.cycle)


def _checkpoint(folder: RunFolder, cycle: int, progress: Progress) -> State | None:
    try:
        state = State.load(folder.checkpoint_file) if folder.checkpoint_file.exists() else None
    except store.DamagedFile as error:
        progress(Event(text=f"{error} Cycle {cycle} is trained again from its start; no label is lost."))
        return None
    return state if state and state.record.cycle == cycle else None


def _summary(run: RunRecord, method: Method, record: CycleRecord) -> str:
    target = method.runner.target
    pooled = [score.value for score in record.scores if not score.site and score.metric == target.headline]
    result = f"pooled {target.headline_title} {pooled[-1]:.3f}" if pooled else "no test set"
    flattered = " (flattered by a leak)" if pooled and run.caveats else ""
    return (
        f"Cycle {record.cycle} of {run.experiment.query.cycles}: {record.labels} labels, {result}{flattered}"
    )
