"""`--engine flower` starts a private SuperLink, makes one `flwr run` on it, and leaves nothing behind."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from feal import machine
from feal.config import Experiment, objects
from feal.engines import offline
from feal.engines.flower import processes
from feal.engines.flower.processes import Program
from feal.engines.flower.relay import Order, SimulationBroken, Update
from feal.errors import FealError
from feal.progress import Event, Progress

CONNECTION = """\
[superlink]
default = "private"

[superlink.private]
address = "127.0.0.1:{port}"
insecure = true
"""
SERVER_APP = "feal.engines.flower.server:relaying_app"
NODES_PER_ACTOR = 4


def simulate(
    experiment: Experiment, sites: list[str], out: Path, progress: Progress, until: int | None
) -> None:
    """Run or resume an experiment as a Flower simulation on Ray, and start another if that one breaks."""
    from feal.storage import migrate

    order = Order(experiment=migrate.pack(experiment), sites=sites, out=out.absolute(), until=until)
    cores = experiment.threads if machine.inside_ray() else machine.cores()
    settings = federation(len(sites), experiment.threads, cores, _gpus(experiment.device))
    actors = settings["init-args-num-cpus"] // experiment.threads
    share = {machine.SHARE: str(int(machine.own_cores() // actors))}
    live = objects.pack(experiment.plugins().values())
    furthest, setbacks = 0.0, 0
    with processes.unwinding_on_sigterm():
        while True:
            progress(Event(text="Starting Flower and Ray."))
            try:
                with started(order, live, settings, share) as run:
                    for event in run.events():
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


@dataclass(frozen=True)
class FlowerRun:
    """A `flwr run` under way, whose ServerApp writes its updates into `home`."""

    program: Program
    home: Path

    def events(self) -> Iterator[Event]:
        """Yield the run's events until it ends, and raise the error that ended it, if any."""
        began = False
        for update in self._updates():
            if update.event is None:
                return update.raise_error()
            began = True
            yield update.event
        if began:
            raise SimulationBroken("Flower's simulation process died.")
        raise FealError(f"Flower's simulation did not start. Its log ends:\n{self.program.last_words()}")

    def _updates(self) -> Iterator[Update]:
        with (self.home / Update.FILE).open("rb") as file:
            rest, running = b"", True
            while running:
                time.sleep(0.1)
                running = self.program.running()
                *lines, rest = (rest + file.read()).split(b"\n")
                yield from map(Update.model_validate_json, lines)


@contextmanager
def started(
    order: Order, live: bytes, settings: dict[str, float], variables: dict[str, str]
) -> Iterator[FlowerRun]:
    """Start a SuperLink and a run on it. `live` holds the Python objects among the plug-ins."""
    with offline.scratch() as folder:
        env, port = processes.environment() | offline.variables(folder) | variables, processes.free_port()
        home, app = Path(env["FLWR_HOME"]), processes.write_app(folder / "app", SERVER_APP)
        home.mkdir()
        (home / "config.toml").write_text(CONNECTION.format(port=port))
        (home / Order.FILE).write_text(order.model_dump_json(), encoding="utf-8")
        (home / Update.FILE).touch()
        (folder / "objects").write_bytes(live)
        env[objects.HANDOVER] = str(folder / "objects")

        link = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", port]
        config = " ".join(f"{key}={value}" for key, value in settings.items())
        with Program(link, env, folder / "superlink.log") as superlink:
            superlink.await_port(port)
            command = ["flwr", "run", app, "--stream", "--federation-config", config]
            with Program(command, env, folder / "run.log") as program:
                yield FlowerRun(program, home)
