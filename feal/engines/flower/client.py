"""The ClientApp serves simulated sites on a Ray actor, or one real centre on a SuperNode."""

import importlib
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import flwr.app as flower
from flwr.clientapp import ClientApp

from feal.config import Experiment
from feal.engines.flower import runtime, wire
from feal.engines.flower.node import NodeConfig
from feal.errors import FealError
from feal.storage import store
from feal.storage.folders import RunFolder

if TYPE_CHECKING:
    from feal.site import Site

if runtime.SIMULATING:
    runtime.prepare_for_ray()

app = ClientApp()


@app.query(wire.ROLL_CALL)
def answer_roll_call(message: flower.Message, context: flower.Context) -> flower.Message:
    if _on_ray():
        importlib.import_module("feal.site")  # Takes seconds, which no request should be charged for.
        name = ""
    else:
        name = NodeConfig.of(context.node_config).site
    return flower.Message(wire.pack_name(name), reply_to=message)


@app.train(wire.SERVE)
def serve(message: flower.Message, context: flower.Context) -> flower.Message:
    from feal.site import respond  # That package also declares the requests that are unpacked here.

    job = wire.job_in(message.content)
    site = _simulated_site if _on_ray() else partial(_centre_site, NodeConfig.of(context.node_config))
    replies = {
        name: respond(wire.unpack(message.content, name), partial(site, job, name))
        for name in wire.sites_in(message.content)
    }
    return flower.Message(wire.pack(replies), reply_to=message)


def _on_ray() -> bool:
    """A simulated node opens whatever paths it is sent, so neither message nor setting may decide this."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def _simulated_site(job: wire.Job, name: str) -> Iterator["Site"]:
    timeout = Experiment.model_validate_json(job.experiment).faults.timeout
    with _in_time(timeout), store.exclusive(RunFolder(Path(job.run)).site(name), wait=-1):
        yield (site := _simulated_sites(job)[name])
        site.flush()


@lru_cache(maxsize=1)
def _simulated_sites(job: wire.Job) -> dict[str, "Site"]:
    from feal.site import simulated_sites

    return simulated_sites(Experiment.model_validate_json(job.experiment), Path(job.run))


@contextmanager
def _centre_site(centre: NodeConfig, job: wire.Job, name: str) -> Iterator["Site"]:
    experiment, folder = centre.admit(name, job.experiment), centre.run_folder(job.run)
    # The data is read under the lock too, or an erasure could come in between.
    with _in_time(experiment.faults.timeout), centre.discreetly(), store.exclusive(folder, wait=-1):
        yield (site := centre.open(experiment, job.run))
        site.flush()


class _OutOfTime(BaseException):
    """This is no `Exception`, so that it passes through a site's handlers."""


@contextmanager
def _in_time(seconds: float) -> Iterator[None]:
    """Interrupt work that takes too long. Flower never does, and a node that hangs would serve no retry."""
    if not hasattr(signal, "SIGALRM"):
        yield
        return

    def expire(*_: object) -> None:
        raise _OutOfTime

    previous = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    except _OutOfTime:
        _simulated_sites.cache_clear()  # What a site had in memory is half changed; its folder is not.
        raise FealError(f"it took longer than faults.timeout, {seconds:g} s") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
