"""Trials run as Ray tasks, on a Ray that is started for them or on an existing cluster."""

import logging
import math
import os
import socket
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from feal.benchmark import folders, remote
from feal.benchmark.checks import Checks
from feal.benchmark.plan import Trial
from feal.benchmark.workers import Ending, Resources
from feal.engines import offline
from feal.errors import FealError, InputError
from feal.machine import gpu_share
from feal.progress import Event, Progress

# Ray would hide every GPU from a task that reserves none, and `device = "cuda:1"` names one.
_KEEP_GPUS_VISIBLE = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


@contextmanager
def workers(
    trials: list[Trial], resources: Resources, checks: Checks, progress: Progress
) -> Iterator["RayWorkers"]:
    address, cpus = resources.ray_address, resources.cpus_for(trials)
    devices = {trial.experiment.device for trial in trials}
    named_gpus = _KEEP_GPUS_VISIBLE if any(":" in device for device in devices) else {}
    with ExitStack() as stack:
        if address is None:
            count = resources.local_workers(trials)
            progress(Event(text=f"Starting Ray with {count} workers."))
            stack.enter_context(_environment(offline.variables(stack.enter_context(offline.scratch()))))
            options = {"address": "local", "num_cpus": math.ceil(count * cpus), "include_dashboard": False}
        else:
            _require_listener(address)
            stack.enter_context(_environment(offline.SWITCHES))
            options = {"address": address}
        ray = stack.enter_context(_connected(options))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if address is not None:
            fitting = sum(int(node.get("CPU", 0) / cpus) for node in nodes)
            count = min(resources.workers or max(fitting, 1), len(trials))
        gpus = resources.gpus
        if gpus is None:
            gpus = gpu_share(count, sum(n.get("GPU", 0) for n in nodes)) if devices & {"auto", "cuda"} else 0
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            if address is None:
                raise InputError(f"This machine has too few GPUs for --gpus-per-trial {gpus:g}. Lower it.")
            progress(Event(text=f"No node has {cpus:g} CPUs and {gpus:g} GPUs. Waiting for one to join."))
        environment = {"runtime_env": {"env_vars": named_gpus}} if named_gpus else {}
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=0, **environment)(remote.perform)
        yield RayWorkers(ray, task, count, None if address is None else checks, progress)


class RayWorkers:
    """Workers on Ray. Retries are not left to Ray, so that each is reported and a lost result counts."""

    def __init__(self, ray: Any, task: Any, capacity: int, checks: Checks | None, progress: Progress) -> None:
        """With `checks`, each worker compares its data with the driver's."""
        self._ray, self._task, self.capacity = ray, task, capacity
        self._checks, self._progress = checks, progress
        self._running: dict[Any, tuple[Trial, Path]] = {}
        self._deaths: Counter[Trial] = Counter()

    def start(self, trial: Trial, folder: Path) -> None:
        fingerprints = self._checks.data(trial).fingerprints if self._checks else None
        self._running[self._task.remote(remote.TrialPayload.of(trial, folder, fingerprints))] = trial, folder

    def wait(self, on_share: Callable[[float], None]) -> Ending:
        while True:
            (task,), _ = self._ray.wait(list(self._running))
            trial, folder = self._running.pop(task)
            try:
                snapshot = self._ray.get(next(task))
            except self._ray.exceptions.RayTaskError as crash:
                return trial, f"The worker could not run it: {str(crash.cause).strip().splitlines()[-1]}"
            except self._ray.exceptions.RayError as death:
                self._deaths[trial] += 1
                if self._deaths[trial] > trial.experiment.faults.retries:
                    reason = str(death).strip().partition("\n")[0]
                    return trial, f"Its worker died in each of {self._deaths[trial]} attempts. {reason}"
                self._progress(Event(text=f"A worker died ({trial}). Trying again."))
                self.start(trial, folder)
            else:
                if snapshot.step:
                    self._progress(snapshot.step)
                else:
                    folders.unpack(snapshot.files, folder, trial.experiment)
                if snapshot.ended:
                    return trial, snapshot.error
                self._running[task] = trial, folder


@contextmanager
def _connected(options: Mapping[str, Any]) -> Iterator[Any]:
    """Leaving stops a Ray that was started here, and ends our tasks on any other."""
    import ray

    try:
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise FealError(f"Could not use Ray at '{options['address']}': {error}") from error
        yield ray
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray itself keeps trying a wrong address for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InputError(f"--ray-address takes HOST:PORT or auto, but got '{address}'.") from None
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. "
            "Give the address that `ray start --head` printed."
        ) from None


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
