"""The ClientApp serves simulated sites on a Ray actor, or one real centre on a SuperNode."""

import importlib
import signal
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import flwr.app as flower
from flwr.clientapp import ClientApp

from feal.config import Experiment
from feal.engines.flower import runtime, wire
from feal.engines.flower.node import NodeConfig
from feal.errors import FealError, InputError
from feal.federation.messages import Failure, Message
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
    importlib.import_module("feal.site")  # Declares the requests that are unpacked here.
    job = wire.job_in(message.content)
    answer = _as_simulated_site if _on_ray() else partial(_as_centre, NodeConfig.of(context.node_config))
    replies = {
        name: answer(job, name, wire.unpack(message.content, name)) for name in wire.sites_in(message.content)
    }
    return flower.Message(wire.pack(replies), reply_to=message)


def _on_ray() -> bool:
    """A simulated node opens whatever paths it is sent, so neither message nor setting may decide this."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _as_simulated_site(job: wire.Job, name: str, request: Message) -> Message:
    timeout = Experiment.model_validate_json(job.experiment).faults.timeout
    folder = RunFolder(Path(job.run)).site(name)
    return _in_time(lambda: _answer(lambda: _simulated_sites(job)[name], folder, request), timeout)


@lru_cache(maxsize=1)
def _simulated_sites(job: wire.Job) -> dict[str, "Site"]:
    from feal.site import simulated_sites

    return simulated_sites(Experiment.model_validate_json(job.experiment), Path(job.run))


def _as_centre(centre: NodeConfig, job: wire.Job, name: str, request: Message) -> Message:
    try:
        experiment = centre.admit(name, job.experiment)
    except InputError as refusal:
        return Failure(reason=str(refusal), bad_input=True)
    open_site, folder = partial(centre.open, experiment, job.run), centre.run_folder(job.run)
    return _in_time(lambda: centre.discreet(_answer(open_site, folder, request)), experiment.faults.timeout)


def _answer(open_site: Callable[[], "Site"], folder: Path, request: Message) -> Message:
    if isinstance(request, Failure):
        return request
    try:
        # The data is read under the lock too, or an erasure could come in between.
        with store.exclusive(folder, wait=-1):
            site = open_site()
            reply = site.handle(request)
            site.flush()
        return reply
    except FealError as error:
        return Failure(reason=str(error), bad_input=isinstance(error, InputError))
    except Exception as error:
        return Failure(reason=f"{type(error).__name__}: {error}")


class _OutOfTime(BaseException):
    """This is no `Exception`, so that it passes through a site's handlers."""


def _in_time(work: Callable[[], Message], seconds: float) -> Message:
    """Interrupt work that takes too long. Flower never does, and a node that hangs would serve no retry."""
    if not hasattr(signal, "SIGALRM"):
        return work()

    def expire(*_: object) -> None:
        raise _OutOfTime

    previous = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        return work()
    except _OutOfTime:
        _simulated_sites.cache_clear()  # What a site had in memory is half changed; its folder is not.
        return Failure(reason=f"it took longer than faults.timeout, {seconds:g} s")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
