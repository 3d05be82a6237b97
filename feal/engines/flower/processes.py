"""Flower's programs run as children that cannot outlive this process."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from feal import machine
from feal.engines import offline
from feal.errors import FealError
from feal.storage import store

SUPERVISOR = Path(__file__).with_name("supervisor.py")
START_UP = 120.0
_PROJECT = """\
[project]
name = "feal"
version = "1.0.0"
description = "One run of feal"
license = "MIT"

[tool.flwr.app]
publisher = "feal"

[tool.flwr.app.components]
serverapp = "{server}"
clientapp = "feal.engines.flower.client:app"

[tool.flwr.app.config]
experiment = ""
out = "runs/flower"
"""


def write_app(folder: Path, server: str) -> Path:
    """Write the app for `flwr run`. It points at the installed package, since a bundle drops templates."""
    store.write_bytes(folder / "pyproject.toml", _PROJECT.format(server=server).encode())
    return folder


def environment() -> dict[str, str]:
    """This process's environment, made fit for Flower's programs to talk to each other on loopback."""
    # Inside a Ray task, Ray's variables describe the outer cluster.
    outer = "RAY_" if machine.inside_ray() else "RAY_ADDRESS"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(outer)}
    direct = ",".join(filter(None, ["127.0.0.1", inherited.get("no_proxy", inherited.get("NO_PROXY"))]))
    return inherited | offline.SWITCHES | {"PATH": search_path(), "no_proxy": direct}


def search_path() -> str:
    """Flower's programs find each other on PATH, which lacks them unless the environment is activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Program:
    """A running command and all that it starts. Leaving the `with` block, or our death, ends them."""

    def __init__(
        self, command: Sequence[object], env: Mapping[str, str], log: Path, polite: bool = False
    ) -> None:
        """A `polite` ending gives the command a few seconds to sign off."""
        self.name, self.log = str(command[0]), log
        self._ending = signal.SIGINT if polite else signal.SIGTERM
        if not shutil.which(self.name, path=env["PATH"]):
            raise FealError(f"Cannot find {self.name}. Install flwr[simulation] beside feal.")
        with log.open("ab") as output:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", SUPERVISOR, str(os.getpid()), *map(str, command)],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._supervisor.send_signal(self._ending)
        self.wait()

    def wait(self) -> None:
        self._supervisor.wait()

    def running(self) -> bool:
        return self._supervisor.poll() is None

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])

    def await_port(self, port: int) -> None:
        deadline = time.monotonic() + START_UP
        while self.running() and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.1)
        raise FealError(f"{self.name} did not start. Its log ends:\n{self.last_words()}")


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM pass through `with` blocks as Ctrl-C does, unless the caller already handles it."""
    main = threading.current_thread() is threading.main_thread()
    ours = main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
