"""What feal adds to the work that any program would have to do, in CPU time."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from bench import Bench, show
from torch import nn

from feal import Experiment, InputError, engines
from feal.progress import silent

REPEATS = 3


def trial(bench: Bench) -> None:
    """A FEAL trial of the MLP (--data ECG5000), against 2,200 bare steps of the same network."""
    cycles, rounds, steps = bench.size((4, 40, 2200), (2, 1, 10))
    settings = {"data.split": "none", "model.backbone": "mlp", "query.cycles": cycles, "train.rounds": rounds}
    experiment = bench.experiment(settings | {"train.augment": ["noise"]})
    # Imports, and the decoding of the data, are paid for before either side is timed.
    engines.execute(
        experiment.updated({"query.cycles": 2, "train.rounds": 1}), bench.scratch / "warm", silent
    )
    _bare_steps(10)
    ratios = []
    for turn in range(bench.size(REPEATS, 1)):
        bare = _cpu(lambda: _bare_steps(steps))
        ours = _cpu(lambda: engines.execute(experiment, bench.scratch / str(turn), silent))  # noqa: B023
        show(f"{steps:,} bare steps, and the trial", f"{bare:.2f} s, {ours:.2f} s")
        ratios.append(ours / bare)
    show("times the bare steps, median", f"{median(ratios):.2f}")


def cycles(bench: Bench) -> None:
    """The preset every-round for 300 cycles, against the same for 30."""
    few, many = bench.size((30, 300), (2, 3))

    def seconds(count: int, name: str) -> float:
        experiment = Experiment.load("every-round", bench.settings_for({"query.cycles": count}))
        return _cpu(lambda: engines.execute(experiment, bench.scratch / name, silent))

    seconds(2, "warm")
    before, long, after = seconds(few, "before"), seconds(many, "long"), seconds(few, "after")
    show(f"{few} cycles, {many}, and {few} again", f"{before:.1f} s, {long:.1f} s, {after:.1f} s")
    show(f"times the time of {few} cycles", f"{2 * long / (before + after):.1f}")


def default(bench: Bench) -> None:
    """The default `feal run` as a command, in turn with that of another checkout (--against)."""
    if bench.against is None:
        raise InputError("Name the other checkout, as in: --against ../feal-0.1")
    small = bench.size([], ["--set", "train.rounds=1", "--set", "query.cycles=2"])
    ratios = []
    for turn in range(bench.size(REPEATS + 1, 2)):
        theirs, ours = (
            _command(checkout, ["run", "--out", str(bench.scratch / f"{side}-{turn}"), *small])
            for side, checkout in enumerate([bench.against, Path(__file__).parents[2]])
        )
        if turn:  # The first turn fills the caches of bytecode, fonts and data.
            show("the other checkout, and this one", f"{theirs:.1f} s, {ours:.1f} s")
            ratios.append(ours / theirs)
    show("share of the other's time, median", f"{median(ratios):.2f}")


def _bare_steps(count: int) -> None:
    network = nn.Sequential(nn.Linear(140, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 5))
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    inputs, labels = torch.randn(32, 140), torch.randint(5, (32,))
    for _ in range(count):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()


def _cpu(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _command(checkout: Path, words: list[str]) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start, environment = used(), os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, "-m", "feal", *words]
    subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.DEVNULL)
    return used() - start
