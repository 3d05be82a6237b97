"""`--engine flower`: a SuperLink of our own, one `flwr run` on it, and nothing left behind."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from feal.config import Experiment, objects
from feal.engines import machine, offline
from feal.engines.flower import bundle, processes
from feal.engines.flower.processes import Program
from feal.engines.flower.relay import Line, Order, SimulationBroken
from feal.errors import FealError
from feal.progress import Event, Progress

CONNECTION = """\
[superlink]
default = "own"

[superlink.own]
address = "127.0.0.1:{port}"
insecure = true
"""
NODES_PER_ACTOR = 4


def simulate(experiment: Experiment, out: Path, progress: Progress, until: int | None = None) -> None:
    """Run or resume an experiment as a Flower simulation on Ray, and start another if that one breaks."""
    from feal.site import simulated_sites
    from feal.storage import migrate

    order = Order(experiment=migrate.pack(experiment), out=out.absolute(), until=until)
    sites = len(simulated_sites(experiment, out))
    cores = experiment.threads if processes.inside_ray() else machine.cores()
    settings = federation(sites, experiment.threads, cores, _gpus(experiment.device))
    live = objects.pack(experiment.plugins().values())
    furthest, setbacks = 0.0, 0
    with processes.unwinding_on_sigterm():
        while True:
            progress(Event(text="Starting Flower and Ray."))
            try:
                with offline.scratch() as folder, closing(_run(order, live, settings, folder)) as events:
                    for event in events:
                        if event.work == "run" and event.done > furthest:
                            furthest, setbacks = event.done, 0
                        progress(event)
                return
            except SimulationBroken as error:
                if (setbacks := setbacks + 1) > experiment.faults.retries:
                    raise
                progress(Event(text=f"{error.cause} Resuming in a new simulation."))


def federation(sites: int, threads: int, cores: int, gpus: int) -> dict[str, float]:
    """Flower's settings for one actor per site, as far as the cores go, with the GPUs shared out."""
    actors = max(1, min(sites, cores // threads))
    return {
        # Spare nodes let an idle actor take over work. Each costs a message, so there are not many.
        "num-supernodes": min(sites, NODES_PER_ACTOR * actors),
        "client-resources-num-cpus": threads,
        "client-resources-num-gpus": machine.gpu_share(actors, gpus),
        "init-args-num-cpus": actors * threads,
        "init-args-num-gpus": gpus,
    }


def _gpus(device: str) -> int:
    """How many to share out. For `cuda:N` none, since Ray would renumber them."""
    import torch

    return torch.cuda.device_count() if device in ("auto", "cuda") else 0


def _run(order: Order, live: bytes, settings: dict[str, float], folder: Path) -> Generator[Event, None, None]:
    env, port = processes.environment() | offline.variables(folder), processes.free_port()
    home, app = Path(env["FLWR_HOME"]), bundle.write(folder / "app", "relaying_app")
    home.mkdir()
    (home / "config.toml").write_text(CONNECTION.format(port=port))
    (home / Order.FILE).write_text(order.model_dump_json(), encoding="utf-8")
    (home / Line.FILE).touch()
    (folder / "objects").write_bytes(live)
    env[objects.HANDOVER] = str(folder / "objects")

    link = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", port]
    config = " ".join(f"{key}={value}" for key, value in settings.items())
    with Program(link, env, folder / "superlink.log") as superlink:
        superlink.await_port(port)
        command = ["flwr", "run", app, "--stream", "--federation-config", config]
        with Program(command, env, folder / "run.log") as run:
            began = False
            for line in _follow(home / Line.FILE, run):
                if line.ending:
                    return line.ending.conclude()
                if line.event:
                    began = True
                    yield line.event
            if began:
                raise SimulationBroken("Flower's simulation process died.")
            raise FealError(f"Flower's simulation did not start. Its log ends:\n{run.last_words()}")


def _follow(path: Path, writer: Program) -> Iterator[Line]:
    """Each whole line of a growing file, for as long as the program runs."""
    with path.open("rb") as file:
        rest, running = b"", True
        while running:
            time.sleep(0.1)
            running = writer.running()
            *lines, rest = (rest + file.read()).split(b"\n")
            yield from map(Line.model_validate_json, lines)
