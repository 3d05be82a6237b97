"""A rehearsal is a real deployment on loopback, whose three centres share out a breast-cancer table."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

from feal.config import Experiment
from feal.engines.flower import processes
from feal.engines.flower.deployment import following, keys, orders, registry
from feal.engines.flower.deployment.approvals import Centre
from feal.engines.flower.processes import Program
from feal.errors import FealError, InputError
from feal.progress import Event, Progress

CENTRES = ("north", "south", "west")
EXPERIMENT = """\
train = { rounds = 5, epochs = 5 }
query = { cycles = 2, budget = 15 }
"""


def specimens() -> dict[str, pd.DataFrame]:
    data = load_breast_cancer(as_frame=True)
    table = data.data[sorted(data.data)].copy()
    table.insert(0, "label", data.target_names[data.target])
    table.insert(0, "id", [f"S{row:03}" for row in table.index])
    return {name: table[place :: len(CENTRES)] for place, name in enumerate(CENTRES)}


def prepare(folder: Path) -> None:
    """Write what each party would have on its own machine."""
    parts = (folder / f"{party}{suffix}" for party in ("server", *CENTRES) for suffix in ("", ".log"))
    if found := [part for part in parts if part.exists()]:
        raise InputError(
            f"{found[0]} exists, and is no part of a rehearsal of three centres. Rehearse in a new folder."
        )
    keys.server(folder / "server", "localhost")
    for name, table in specimens().items():
        keys.node(folder / name)
        registry.register(registry.server_folder(folder / "server"), folder / name / "node.pub", name)
        shutil.copy(folder / "server" / "ca.crt", folder / name)
        (folder / name / "node.toml").write_text(
            f'site = "{name}"\ndata = "specimens.csv"\nstate = "state"\n'
        )
        table.to_csv(folder / name / "specimens.csv", index=False)
    (folder / "server" / "experiment.toml").write_text(EXPERIMENT)


def _is_rehearsal(folder: Path) -> bool:
    """A real deployment's folders look much the same, and a rehearsal approves in its centres' name."""
    marks = ["server/experiment.toml", *(f"{name}/specimens.csv" for name in CENTRES)]
    return all((folder / mark).is_file() for mark in marks)


@dataclass
class Rehearsal:
    """The folders and the running programs of one rehearsal."""

    folder: Path
    port: int
    endings: ExitStack
    programs: dict[str, Program] = field(default_factory=dict)

    def start(self, party: str) -> None:
        """Start the server or a centre, by the command that its administrator would give."""
        role, *options = ("superlink", "--port", self.port)
        if party != "server":
            role, *options = ("node", "--superlink", f"127.0.0.1:{self.port}")
        command = [sys.executable, "-P", "-m", "feal", "centre", role, self.folder / party, *options]
        program = Program(command, processes.environment(), self.folder / f"{party}.log", polite=True)
        self.programs[party] = self.endings.enter_context(program)

    def require_running(self) -> None:
        for party, program in self.programs.items():
            if not program.running():
                raise FealError(f"The program of '{party}' has ended. Its log ends:\n{program.last_words()}")


@contextmanager
def federation(folder: Path) -> Iterator[Rehearsal]:
    """Start a server and its three centres."""
    if not _is_rehearsal(folder):
        prepare(folder)
    with processes.unwinding_on_sigterm(), ExitStack() as endings:
        rehearsal = Rehearsal(folder, processes.free_port(), endings)
        for party in ("server", *CENTRES):
            rehearsal.start(party)
        yield rehearsal


def rehearse(folder: Path, progress: Progress) -> str:
    """Return the closing table. A second rehearsal in the same folder resumes the first."""
    with federation(folder) as rehearsal:
        progress(Event(text="Starting a server and three centres."))
        server = registry.server_folder(folder / "server")
        order = orders.place(server, Experiment.load(server.path / "experiment.toml"), server.path / "run")
        for name in CENTRES:
            Centre(folder / name).approve(order.proposal(registry.Registry.of(server).roster()), plugins={})
        progress(Event(text="Each centre has approved the study."))
        rehearsal.programs["server"].await_port(rehearsal.port)
        return following.follow(server, order, progress, rehearsal.require_running)
