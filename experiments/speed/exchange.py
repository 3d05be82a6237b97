"""The time of one exchange between a server and three real centres, all on this machine's loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from bench import Bench, require_same, show

from feal import FealError, InputError
from feal.engines.flower.deployment import rehearsal

EXPERIMENT = """\
device = "cpu"
train = {{ rounds = {rounds}, epochs = 5 }}
query = {{ cycles = 1, budget = 15 }}
calibration = {{ enabled = false }}
"""
# Each checkout runs its own rehearsal, which is a real deployment, on these centres and this experiment.
REHEARSE = """\
import sys
from pathlib import Path

import pandas as pd

from feal.cli import main
from feal.engines.flower.deployment import rehearsal

tables = {file.stem: pd.read_csv(file) for file in sorted(Path().glob("*.csv"))}
rehearsal.CENTRES, rehearsal.specimens = tuple(tables), lambda: tables
rehearsal.EXPERIMENT = Path("experiment.toml").read_text()
sys.argv[1:] = "centre", "rehearse", sys.argv[1]
main()
"""


def exchange(bench: Bench) -> None:
    """A round of training at three real centres, beside that of another checkout (--against)."""
    if bench.against is None:
        raise InputError("Name the other checkout, as in: --against ../feal-0.2.0")
    for name, table in rehearsal.specimens().items():
        table.to_csv(bench.scratch / f"{name}.csv", index=False)
    (bench.scratch / "experiment.toml").write_text(EXPERIMENT.format(rounds=bench.size(5, 1)))
    theirs = _training(bench.against, bench.scratch / "theirs")
    ours = _training(Path(__file__).parents[2], bench.scratch / "ours")
    require_same("number of exchanges", theirs.exchanges, ours.exchanges)
    show(f"the other checkout, mean of {theirs.exchanges}", f"{theirs.seconds / theirs.exchanges:.2f} s")
    show(f"this one, mean of {ours.exchanges}", f"{ours.seconds / ours.exchanges:.2f} s")
    show("share of the other's time", f"{ours.seconds / theirs.seconds:.3f}")


def _training(checkout: Path, folder: Path) -> pd.Series:
    """The server's own account of the rounds."""
    environment = {name: value for name, value in os.environ.items() if name != "FEAL_CACHE"}
    done = subprocess.run(
        [sys.executable, "-P", "-c", REHEARSE, folder],
        cwd=folder.parent,
        env=environment | {"PYTHONPATH": str(checkout.resolve())},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise FealError(f"The rehearsal of {checkout} failed:\n{done.stdout}{done.stderr}")
    return pd.read_csv(folder / "server" / "run" / "costs.csv").query("phase == 'train'").iloc[0]
