"""A rehearsal is a secured federation on loopback, whose two centres share out a breast-cancer table."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

from feal.engines.flower import processes
from feal.engines.flower.deployment import keys
from feal.engines.flower.processes import Program
from feal.errors import FealError, InputError
from feal.storage.outputs import Output

CENTRES = ("north", "south")
# A real exchange takes seconds, so this has few rounds of many epochs.
EXPERIMENT = """\
train = { rounds = 1, epochs = 20 }
query = { cycles = 2, budget = 15 }
calibration = { enabled = false }
"""
ELSEWHERE = "Rehearse in a new folder."
_SETTINGS = re.compile(
    r'\[superlink]\ndefault = "study"\n\n\[superlink.study]\naddress = "127.0.0.1:\d+"\n'
    r'root-certificates = .*\n|experiment = .*\nout = .*\nsites = "north, south"\n'
)


def specimens() -> dict[str, pd.DataFrame]:
    data = load_breast_cancer(as_frame=True)
    table = data.data[sorted(data.data)].copy()
    table.insert(0, "label", data.target_names[data.target])
    table.insert(0, "id", [f"S{row:03}" for row in table.index])
    return {"north": table[::2], "south": table[1::2]}


def prepare(folder: Path) -> None:
    """Write what each party would have on its own machine."""
    parts = (folder / f"{party}{suffix}" for party in ("server", *CENTRES) for suffix in ("", ".log"))
    if found := [part for part in parts if part.exists()]:
        raise InputError(f"{found[0]} exists, and is no part of a rehearsal. {ELSEWHERE}")
    keys.server(folder / "server", "localhost")
    for name, table in specimens().items():
        keys.node(folder / name)
        shutil.copy(folder / "server" / "ca.crt", folder / name)
        (folder / name / "node.toml").write_text(
            f'site = "{name}"\ndata = "specimens.csv"\nstate = "state"\n'
        )
        table.to_csv(folder / name / "specimens.csv", index=False)
    (folder / "server" / "experiment.toml").write_text(EXPERIMENT)


def _is_rehearsal(folder: Path) -> bool:
    """A real server's folder looks much the same, and its state.db is the list of its centres."""
    marks = ["server/experiment.toml", *(f"{name}/specimens.csv" for name in CENTRES)]
    return all((folder / mark).is_file() for mark in marks)


def _is_as_written(file: Path) -> bool:
    return bool(_SETTINGS.fullmatch(file.read_text("utf-8", "replace")))


@dataclass
class Rehearsal:
    """The folders and the running programs of one rehearsal."""

    folder: Path
    port: int
    programs: ExitStack

    def __post_init__(self) -> None:
        self.server = self.folder / "server"
        self.env = processes.environment() | {"FLWR_HOME": str(self.server / "flower")}
        connection = (
            f'[superlink]\ndefault = "study"\n\n[superlink.study]\naddress = "127.0.0.1:{self.port}"\n'
            f"root-certificates = {json.dumps(str(self.server / 'ca.crt'), ensure_ascii=False)}\n"
        )
        settings = {"experiment": self.server / "experiment.toml", "out": self.server / "run"}
        run = "".join(
            f"{key} = {json.dumps(str(value), ensure_ascii=False)}\n"
            for key, value in (settings | {"sites": ", ".join(CENTRES)}).items()
        )
        config = self.server / "run-config.toml"
        texts = {self.server / "flower" / "config.toml": connection, config: run}
        Output(config, _is_as_written).write({file: text.encode() for file, text in texts.items()}, ELSEWHERE)

    def launch(self, role: str, name: str, *options: object) -> Program:
        command = [sys.executable, "-P", "-m", "feal", "centre", role, self.folder / name, *options]
        return self.programs.enter_context(
            Program(command, self.env, self.folder / f"{name}.log", polite=True)
        )

    def start_node(self, name: str) -> Program:
        return self.launch(
            "node", name, "--superlink", f"127.0.0.1:{self.port}", "--port", processes.free_port()
        )

    def flwr(self, *words: object) -> dict[str, list[dict[str, str]]]:
        command = ["flwr", *map(str, words), "--format", "json"]
        answer = json.loads(subprocess.run(command, env=self.env, capture_output=True, check=False).stdout)
        if not answer.pop("success"):
            raise FealError(f"{' '.join(command)} failed: {answer['error-message']}")
        return dict(answer)

    def run(self) -> Iterator[str]:
        """Yield the lines that the run prints."""
        config = self.server / "run-config.toml"
        command = ["flwr", "run", str(self.server / "app"), "study", "--stream", "--run-config", str(config)]
        env = self.env | {"PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as flwr:
            try:
                yield from flwr.stdout or ()
            finally:
                flwr.kill()
        # `flwr run` exits with 0 whatever became of the run.
        if (status := self.flwr("list", "--limit", 1)["runs"][0]["status"]) != "finished:completed":
            raise FealError(f"The run is {status}. Each party's log is in {self.folder}.")


@contextmanager
def federation(folder: Path) -> Iterator[Rehearsal]:
    """Start a SuperLink that knows the centres' keys."""
    if not _is_rehearsal(folder):
        prepare(folder)
    with processes.unwinding_on_sigterm(), ExitStack() as programs:
        study = Rehearsal(folder, processes.free_port(), programs)
        # A rehearsal that was cut short would leave its run and its nodes in there as if still alive.
        for stale in (folder / "server").glob("state.db*"):
            stale.unlink()
        study.launch("superlink", "server", "--port", study.port).await_port(study.port)
        for name in CENTRES:
            study.flwr("supernode", "register", folder / name / "node.pub")
        yield study


def rehearse(folder: Path) -> Iterator[str]:
    """Yield the lines that the run prints. A second rehearsal in the same folder resumes the first."""
    with federation(folder) as study:
        for name in CENTRES:
            study.start_node(name)
        yield from study.run()
