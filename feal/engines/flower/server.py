"""There are two ServerApps: `app` for a user's `flwr run`, and `relaying_app` for `simulate`.

Flower starts Ray only after this module is imported, so whatever is slow to import is imported later.
"""

import importlib
import logging
import os
import traceback
from collections.abc import Mapping
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from feal import engines
from feal.config import Experiment, presets
from feal.config.data import BUILT_IN
from feal.engines.flower import runtime, transport, wire
from feal.engines.flower.relay import Order, Update
from feal.errors import FealError, WaitingForLabels
from feal.progress import Event, Progress, print_lines

app = ServerApp()
relaying_app = ServerApp()


@app.main()
def run_and_print(grid: Grid, context: Context) -> None:
    from feal.assembly import check_experiment
    from feal.assembly.idle import Facts, refuse_idle
    from feal.server import as_resumed, serve

    logging.getLogger("flwr").addFilter(_without_our_tracebacks)
    if runtime.SIMULATING:
        _await_ray(grid)
    experiment, out, names = requested(context.run_config)
    experiment = as_resumed(experiment, out)
    print_lines(Event(text=f"The run's folder is {out}."))
    try:
        if runtime.SIMULATING:
            _simulate(grid, experiment, engines.preflight(experiment, out, print_lines), out, print_lines)
        else:
            check_experiment(experiment)
            refuse_idle(experiment, Facts(real_centres=True))
            job = wire.Job(experiment.model_dump_json(), out.name)
            centres = transport.Deployment(grid, names, job, experiment.faults.timeout)
            print_lines(Event(text=f"The sites are {', '.join(centres.sites())}."))
            serve(experiment, out, centres, print_lines)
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

    def write(update: Update) -> None:
        with (home / Update.FILE).open("a", encoding="utf-8") as file:
            file.write(update.model_dump_json() + "\n")

    try:
        _await_ray(grid)
        experiment = migrate.unpack(order.experiment)
        _simulate(
            grid, experiment, order.sites, order.out, lambda event: write(Update(event=event)), order.until
        )
    except FealError as error:
        write(Update.failure(error))
    except Exception:
        write(Update.failure(FealError(f"The ServerApp failed:\n{traceback.format_exc()}")))
    else:
        write(Update())


def requested(config: Mapping[str, object]) -> tuple[Experiment, Path, set[str]]:
    """Read the experiment, the run's folder and the real centres' names from `--run-config`."""
    file, data, out, sites = (str(config.get(key, "")) for key in ("experiment", "data", "out", "sites"))
    source = data if data in BUILT_IN else _base() / Path(data).expanduser()
    path = presets.locate(Path(file), _base()) if file else None
    experiment = Experiment.load(path, {"data.source": source} if data else {})
    names = {name.strip() for name in sites.split(",")} - {""}
    return experiment, _base() / Path(out or "runs/flower").expanduser(), names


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


def _base() -> Path:
    """A relative path starts from the checkout that feal runs from, if it does.

    Flower does not tell an app where `flwr run` was typed, and a SuperLink keeps its first working folder.
    """
    checkout = Path(__file__).resolve().parents[3]
    return checkout if (checkout / "pyproject.toml").is_file() else Path.cwd()


def _without_our_tracebacks(record: logging.LogRecord) -> bool:
    """Flower must see the error to mark the run as failed, but its message says all."""
    if record.exc_info and isinstance(error := record.exc_info[1], FealError):
        record.msg, record.args, record.exc_info = str(error), None, None
    return True
