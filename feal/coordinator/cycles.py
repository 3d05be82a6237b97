"""The cycle loop: acquire, train, calibrate, evaluate."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from feal import tasks
from feal.config import Experiment
from feal.coordinator import acquisition, analytic, assessment, opening, rounds
from feal.coordinator.checkpoint import Checkpoint
from feal.coordinator.federation import Federation
from feal.federation.messages import Transport
from feal.maths.arrays import Arrays
from feal.progress import Event, Progress
from feal.storage import records, store
from feal.storage.records import CycleRecord, ModelRecord, RunFolder, RunRecord


def coordinate(
    experiment: Experiment, out: Path, transport: Transport, progress: Progress, until: int | None = None
) -> None:
    """Run or resume an experiment in `out`, to its end or to cycle `until`."""
    folder = RunFolder(out)
    with store.exclusive(out), threadpool_limits(experiment.threads, "blas"):
        federation = Federation(transport, experiment.faults, progress)
        run = opening.open_run(experiment, folder, federation)
        finished, weights = _finished(folder, progress)
        last = min(until or experiment.query.cycles, experiment.query.cycles)
        if finished:
            records.write_tables(folder, run, finished)
            progress(
                Event(text=f"{len(finished)} of {experiment.query.cycles} cycles are already done in {out}.")
            )
        while len(finished) < last:
            weights = _cycle(run, folder, federation, finished[-1] if finished else None, weights)
            finished.append(federation.record)
            records.write_tables(folder, run, finished)
            progress(Event(text=_summary(run, federation.record), finished=len(finished)))
        if len(finished) == experiment.query.cycles:  # A crash may have left the last one behind.
            folder.checkpoint_file.unlink(missing_ok=True)
        progress(Event(text="Done", done=last, total=last))


def _finished(folder: RunFolder, progress: Progress) -> tuple[list[CycleRecord], Arrays]:
    """The model file is the last thing that a cycle writes, so it says how far the run has come."""
    if not folder.model_file.exists():
        return [], {}
    try:
        (model, weights), recorded = folder.model(), folder.cycles()
    except store.DamagedFile as error:
        raise store.DamagedFile(
            f"{error} Delete it, and the run trains again on the labels that it has."
        ) from error
    cycles = recorded[: model.cycle]
    if len(cycles) < model.cycle:
        progress(
            Event(text=f"{folder.cycle_file(len(cycles) + 1)} is missing. Training again on the same labels.")
        )
        return [], {}
    return cycles, weights


def _cycle(
    run: RunRecord, folder: RunFolder, federation: Federation, previous: CycleRecord | None, weights: Arrays
) -> Arrays:
    experiment = run.experiment
    cycle, cycles = previous.cycle + 1 if previous else 1, experiment.query.cycles

    def show(activity: str, share: float) -> None:
        text = f"Cycle {cycle} of {cycles}: {activity}"
        federation.progress(Event(text=text, done=cycle - 1 + share, total=cycles))

    if state := _checkpoint(folder, cycle, federation.progress):
        federation.record = state.record
    else:
        federation.record = CycleRecord(cycle=cycle)
        show("choosing samples", 0)
        with federation.phase("query"):
            acquisition.acquire(run, folder, federation, previous, weights)
        state = Checkpoint(federation.record, rounds.starting_weights(run, federation, weights))
        state.save(folder)
    record, total = state.record, experiment.train.rounds
    if experiment.model.head == "analytic":
        show("fitting", 0.5)
        weights = analytic.fit(run, federation)
    else:
        weights = rounds.train(
            run, folder, federation, state, lambda r: show(f"round {r + 1} of {total}", 0.95 * r / total)
        )
        if experiment.calibration.enabled:
            with federation.phase("calibrate"):
                record.omega = assessment.calibrate(run, federation, weights)
    show("evaluating", 0.95)
    with federation.phase("evaluate"):
        threshold = assessment.evaluate(run, federation, weights)
    federation.transport.flush()
    store.write_json(folder.cycle_file(cycle), record.model_dump(mode="json"))
    model = ModelRecord(
        cycle=cycle, experiment=experiment, agreed=run.agreed, omega=record.omega, abstain_above=threshold
    )
    store.write_arrays(folder.model_file, weights, model.model_dump(mode="json"))
    folder.checkpoint_file.unlink(missing_ok=True)
    return weights


def _checkpoint(folder: RunFolder, cycle: int, progress: Progress) -> Checkpoint | None:
    try:
        return Checkpoint.load(folder, cycle)
    except store.DamagedFile as error:
        progress(Event(text=f"{error} Cycle {cycle} is trained again from its start; no label is lost."))
        return None


def _summary(run: RunRecord, record: CycleRecord) -> str:
    metric = tasks.task_for(run.experiment, run.agreed).headline
    pooled = [score.value for score in record.scores if not score.site and score.metric == metric]
    result = f"pooled {'UAR' if metric == 'uar' else 'Dice'} {pooled[-1]:.3f}" if pooled else "no test set"
    return f"Cycle {record.cycle} of {run.experiment.query.cycles}: {record.labels} labels, {result}"
