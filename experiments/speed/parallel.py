"""What Flower adds to a round, and what a second Ray worker gains."""

import subprocess
import sys
from functools import partial

import pandas as pd
from bench import Bench, require_same, show, timed

from feal import FealError, engines
from feal.benchmark import arguments
from feal.progress import silent
from feal.storage.folders import RunFolder


def flower(bench: Bench) -> None:
    """A round as a Flower simulation and in-process. It trains little, so parallel sites hide no overhead."""
    rounds = bench.size(40, 2)
    small = {"query.cycles": 2, "query.budget": 2, "train.rounds": rounds, "train.epochs": 1}
    seconds, scores = {}, {}
    for engine in "local", "flower":
        folder = RunFolder(bench.scratch / engine)
        engines.execute(bench.experiment(small | {"engine": engine}), folder.path, silent)
        warm = folder.cycles()[-1]
        seconds[engine], scores[engine] = warm.costs["train"].seconds / warm.rounds, warm.scores
    require_same("metrics", *scores.values())
    show(f"a round of {len(warm.present)} sites in-process", f"{seconds['local']:.3f} s")
    show("through Flower", f"{seconds['flower']:.3f} s")
    show("added", f"{seconds['flower'] - seconds['local']:.3f} s")


def workers(bench: Bench) -> None:
    """The whole `feal benchmark` command with two Ray workers, against one single-threaded process."""
    seeds, cycles, rounds = bench.size((6, 4, 120), (1, 2, 1))
    settings = bench.settings_for({"model.backbone": "mlp", "query.cycles": cycles, "train.rounds": rounds})
    engines.preflight(bench.experiment(settings), bench.scratch / "cached", silent)
    command = ["benchmark", "--strategies", "feal,random", "--seeds", str(seeds)]
    command += [f"--set={key}={arguments.written(value)}" for key, value in settings.items()]
    whole, busy, metrics = {}, {}, {}
    for count in 1, 2:
        out = bench.scratch / f"{count}"
        whole[count], _ = timed(partial(_feal, *command, f"--workers={count}", f"--out={out}"))
        costs = pd.read_csv(out / "costs.csv")
        busy[count] = costs[(costs.cycle > 1) | (costs.strategy == "random")].seconds.sum() / count
        metrics[count] = (out / "metrics.csv").read_bytes()
    require_same("metrics", *metrics.values())
    for count, name in (1, "one worker"), (2, "two workers"):
        show(name, f"{whole[count]:.1f} s, of which {whole[count] - busy[count]:.1f} s outside the cycles")
    show("times as fast", f"{whole[1] / whole[2]:.2f}")


def _feal(*arguments: str) -> None:
    done = subprocess.run([sys.executable, "-m", "feal", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise FealError(done.stderr)
