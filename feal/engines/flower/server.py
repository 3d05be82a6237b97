"""The ServerApp: `app` for `flwr run`, and `relaying_app` for `simulate`.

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
from feal.config import Experiment, presets
from feal.config.data import BUILT_IN
from feal.engines.flower import runtime, transport, wire
from feal.engines.flower.relay import Ending, Line, Order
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
    keys = ("experiment", "data", "out", "sites")
    file, data, folder, names = (str(context.run_config.get(key, "")) for key in keys)
    settings = (
        {"data.source": data if data in BUILT_IN else _base() / Path(data).expanduser()} if data else {}
    )
    experiment = Experiment.load(presets.locate(Path(file), _base()) if file else None, settings)
    out = _base() / Path(folder or "runs/flower").expanduser()
    experiment = as_resumed(experiment, out)
    print_lines(Event(text=f"The run's folder is {out}."))
    try:
        if runtime.SIMULATING:
            engines.preflight(experiment, out, print_lines)
            _simulate(grid, experiment, out, print_lines)
        else:
            check_experiment(experiment)
            refuse_idle(experiment, Facts(real_centres=True))
            job = wire.Job(experiment.model_dump_json(), out.name)
            sites = {name.strip() for name in names.split(",")} - {""}
            centres = transport.Deployment(grid, sites, job, experiment.faults.timeout)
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

    def write(line: Line) -> None:
        with (home / Line.FILE).open("a", encoding="utf-8") as file:
            file.write(line.model_dump_json() + "\n")

    try:
        _await_ray(grid)
        experiment = migrate.unpack(order.experiment)
        _simulate(grid, experiment, order.out, lambda event: write(Line(event=event)), order.until)
    except FealError as error:
        write(Line(ending=Ending.of(error)))
    except Exception:
        write(Line(ending=Ending.of(FealError(f"The ServerApp failed:\n{traceback.format_exc()}"))))
    else:
        write(Line(ending=Ending()))


def _await_ray(grid: Grid) -> None:
    transport.await_ray(grid)
    runtime.restore_home()


def _simulate(
    grid: Grid, experiment: Experiment, out: Path, progress: Progress, until: int | None = None
) -> None:
    from feal.server import serve
    from feal.site import simulated_sites

    job = wire.Job(experiment.model_dump_json(), str(out))
    sites = transport.Simulation(grid, simulated_sites(experiment, out), job, experiment.faults.timeout)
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
