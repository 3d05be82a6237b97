"""The ClientApp serves simulated sites on a Ray actor."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import flwr.app as flower
from flwr.clientapp import ClientApp

from feal import machine
from feal.config import Experiment
from feal.engines.flower import runtime, wire
from feal.engines.flower.deadline import in_time
from feal.engines.flower.relay import Update
from feal.errors import InputError
from feal.progress import Event, print_lines
from feal.storage import store
from feal.storage.folders import RunFolder

if TYPE_CHECKING:
    from feal.site import Site

if runtime.SIMULATING:
    runtime.prepare_for_ray()

app = ClientApp()


@app.query(wire.ROLL_CALL)
def answer_roll_call(message: flower.Message, context: flower.Context) -> flower.Message:
    _require_ray()
    importlib.import_module("feal.site")  # Takes seconds, which no request should be charged for.
    return flower.Message(flower.RecordDict(), reply_to=message)


@app.train(wire.SERVE)
def serve(message: flower.Message, context: flower.Context) -> flower.Message:
    from feal.site import respond  # That package also declares the requests that are unpacked here.

    _require_ray()
    job = wire.job_in(message.content)
    replies = {
        name: respond(wire.unpack(message.content, name), partial(_simulated_site, job, name))
        for name in wire.sites_in(message.content)
    }
    return flower.Message(wire.pack(replies), reply_to=message)


def _require_ray() -> None:
    """A simulated node opens whatever paths it is sent, so neither message nor setting may decide this."""
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        raise InputError("This app serves simulations alone. A real centre runs `feal centre node`.")


@contextmanager
def _simulated_site(job: wire.Job, name: str) -> Iterator["Site"]:
    timeout = Experiment.model_validate_json(job.experiment).faults.timeout
    # After an interruption, what a site has in memory is half changed; its folder is not.
    deadline = in_time(timeout, discard=_simulated_sites.cache_clear)
    with deadline, store.exclusive(RunFolder(Path(job.run)).site(name), wait=-1):
        yield (site := _simulated_sites(job)[name])
        site.flush()


@lru_cache(maxsize=1)
def _simulated_sites(job: wire.Job) -> dict[str, "Site"]:
    from feal.site import simulated_sites

    return simulated_sites(Experiment.model_validate_json(job.experiment), Path(job.run), _show_features)


def _show_features(event: Event) -> None:
    """All else that a site reports while it opens has been shown before the simulation began."""
    if event.is_features:
        if machine.SHARE in os.environ:  # `simulate` has started this actor, and is listening.
            Update(event=event).send()
        else:
            print_lines(event)
