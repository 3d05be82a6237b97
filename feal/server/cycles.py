"""One cycle of federated active learning, and the loop over a run's cycles."""

from collections.abc import Callable

from feal.assembly import assemble
from feal.config import Experiment, privacy
from feal.errors import InputError
from feal.federation.federation import Federation
from feal.federation.messages import Transport
from feal.maths.arrays import Arrays
from feal.methods.algorithm import Previous
from feal.models import runtime
from feal.progress import Event, Progress
from feal.server import acquisition, census, growth, opening
from feal.server.server import Server
from feal.storage import migrate, records, store, tables
from feal.storage.folders import RunFolder
from feal.storage.records import Change, CycleRecord

FITTING_SHARE = 0.95
"""The share of a cycle's time that the progress bar gives to fitting."""
REFIT = "Labels have changed, so the model is fitted again. This cycle asks for no new ones."
Cycle = Callable[[Server, int, Previous | None], Arrays]
"""A function that runs and saves one cycle, and returns its model's weights."""


def run_cycle(server: Server, cycle: int, previous: Previous | None) -> Arrays:
    """Acquire labels, fit the global model, evaluate it and save it."""
    federation, method = server.federation, server.method

    state = server.restore(cycle)
    if state and acquisition.labels_changed(server, cycle, finished=False):
        federation.progress(Event(text=f"Labels have changed, so cycle {cycle} is trained from its start."))
        server.folder.checkpoint_file.unlink()
        state = None
    if state:
        federation.record = state.record
    else:
        federation.record = CycleRecord(cycle=cycle)
        server.show(cycle, "choosing samples", 0)
        with federation.phase("query"):
            acquisition.acquire(server, previous)
            if federation.secure:
                census.count_classes(federation, method.runner.target)
        state = method.algorithm.start(federation.record, previous)
        server.checkpoint(state)
    _note_corrections(federation, previous)

    for stage in method.algorithm.fit(federation, state, previous):
        server.checkpoint_if_due(state)
        server.show(cycle, stage.activity, FITTING_SHARE * stage.done)

    server.show(cycle, "evaluating", FITTING_SHARE)
    with federation.phase("evaluate"):
        limits = method.evaluation.evaluate(federation, state.weights)

    server.save_cycle(state.weights, limits, state.onward)
    return state.weights


def run_cycles(
    experiment: Experiment,
    folder: RunFolder,
    transport: Transport,
    progress: Progress,
    until: int | None,
    real: bool = False,
    step: Cycle = run_cycle,
) -> None:
    """Open the run in `folder`, and run those of its cycles, up to `until`, that are not yet done."""
    if conflict := privacy.conflict(experiment):
        raise InputError(conflict)
    with store.exclusive(folder.path), runtime.threads(experiment.threads):
        secure = privacy.is_masked(experiment, real)
        federation = Federation(transport, experiment.faults, progress, secure, real)
        run = opening.open_run(experiment, folder, federation)
        server = Server(run, assemble(experiment, run.agreed), folder, federation)
        record, weights = server.latest()
        # A local-only run is opened again for each cycle, so its tables are written anew only at its end.
        if record and not folder.within:
            server.rewrite_tables(record.cycle)
            progress(Event(text=f"{record.cycle} of {run.cycles} cycles are already done in {folder.path}."))
        _plan_refits(server, record.cycle if record else 0)
        cycles, runner = run.cycles, server.method.runner
        last = min(until or cycles, cycles)

        for cycle in range(record.cycle + 1 if record else 1, last + 1):
            previous = growth.widened(server.previous(record, weights), runner) if record else None
            weights, record = step(server, cycle, previous), federation.record
            tables.write(folder, run, [record])
            progress(Event(text=server.summary(), finished=cycle))

        if record and record.cycle == cycles:
            if folder.within:
                server.rewrite_tables(cycles)
            server.conclude(record)
        progress(Event(text="Done", done=last, total=last))


def _plan_refits(server: Server, done: int) -> None:
    """Give a finished run one more cycle, without a query, if labels have changed since its last."""
    run, folder, refits = server.run, server.folder, []
    if folder.within:  # A site's separate run keeps in step with the whole.
        refits = [cycle for cycle in RunFolder(folder.within).run().refits if cycle not in run.refits]
    elif done == run.cycles and acquisition.labels_changed(server, done, finished=True):
        refits = [done + 1]
        server.federation.progress(Event(text=f"From cycle {done + 1}: {REFIT}"))
    if refits:
        run.changes += [Change(cycle=cycle, kind="refit", text=REFIT) for cycle in refits]
        records.write(folder.run_file, run)


def _note_corrections(federation: Federation, previous: Previous | None) -> None:
    """Say so once, in the first cycle that a run of an earlier release has under today's methods."""
    record = federation.record
    for text in migrate.corrections(min(record.method, (previous.record if previous else record).method)):
        federation.note(text.format(cycle=record.cycle))
    record.method = migrate.METHOD
