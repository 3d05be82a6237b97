"""There are two ServerApps: `app` for a user's `flwr run`, and `relaying_app` for `simulate`.

Flower starts Ray only after this module is imported, so whatever is slow to import is imported later.
"""

import importlib
import logging
import os
import traceback
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from feal import engines
from feal.config import Experiment
from feal.engines.flower import run_config, runtime, transport, wire
from feal.engines.flower.relay import Order, Update
from feal.errors import FealError, InputError, WaitingForLabels
from feal.progress import Event, Progress, print_lines

app = ServerApp()
relaying_app = ServerApp()


@app.main()
def run_and_print(grid: Grid, context: Context) -> None:
    from feal.storage.folders import RunFolder

    logging.getLogger("flwr").addFilter(_without_our_tracebacks)
    if not runtime.SIMULATING:
        raise InputError("This app runs only simulations. Across real centres, use `feal centre run`.")
    _await_ray(grid)
    experiment, out = run_config.requested(context.run_config)
    experiment = run_config.with_sites(experiment, out, len(list(grid.get_node_ids())))
    experiment = RunFolder(out).as_resumed(experiment)
    print_lines(Event(text=f"The run's folder is {out}."))
    try:
        _simulate(grid, experiment, engines.preflight(experiment, out, print_lines), out, print_lines)
    except WaitingForLabels as pause:
        # Raised, it would end under Flower's report of a crash.
        print_lines(Event(text=f"\n{pause}\n"))
    else:
        print_lines(Event(text=engines.conclude(out)))


@relaying_app.main()
def run_and_relay(grid: Grid, context: Context) -> None:
    from feal.storage import migrate

    importlib.import_module("feal.server")  # Takes seconds, and so does starting Ray.
    home = Path(os.environ["FLWR_HOME"])
    order = Order.model_validate_json((home / Order.FILE).read_bytes())

    try:
        _await_ray(grid)
        experiment = migrate.unpack(order.experiment)
        _simulate(grid, experiment, order.sites, order.out, lambda e: Update(event=e).send(), order.until)
    except FealError as error:
        Update.failure(error).send()
    except Exception:
        Update.failure(FealError(f"The ServerApp failed:\n{traceback.format_exc()}")).send()
    else:
        Update().send()


def _await_ray(grid: Grid) -> None:
    transport.await_ray(grid)
    runtime.restore_home()


def _simulate(
    grid: Grid,
    experiment: Experiment,
    names: list[str],
    out: Path,
    progress: Progress,
    until: int | None = None,
) -> None:
    from feal.server import serve

    job = wire.Job(experiment.model_dump_json(), str(out))
    sites = transport.Simulation(grid, names, job, experiment.faults.timeout)
    serve(experiment, out, sites, progress, until)


def _without_our_tracebacks(record: logging.LogRecord) -> bool:
    """Flower must see the error to mark the run as failed, but its message says all."""
    if record.exc_info and isinstance(error := record.exc_info[1], FealError):
        record.msg, record.args, record.exc_info = str(error), None, None
    return True
