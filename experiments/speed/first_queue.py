"""The time from a cold cache to a study's first queue, on all of this machine's cores."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from bench import Bench, show, timed

from feal import FealError, InputError, WaitingForLabels

STUDY = {"query.oracle": "human", "data.label": "none", "data.classes": ["one", "other"]}
"""A study would use the labels that the data has, and queue nothing. The classes change no first batch."""


def first_queue(bench: Bench) -> None:
    """A few-labels study's first queue, from a cold cache and on all cores, beside another checkout's."""
    if bench.against is None:
        raise InputError("Name the other checkout, as in: --against ../feal-0.2.0")
    theirs, their_ids = _study(bench, bench.against, "theirs")
    ours, our_ids = _study(bench, Path(__file__).parents[2], "ours")
    if len(our_ids) != len(their_ids):
        raise FealError("The two sides queued different numbers of samples, so their times do not compare.")
    show("samples that both queued", f"{len(our_ids & their_ids)} of {len(our_ids)}")
    show("the other checkout", f"{theirs:.1f} s")
    show("this one", f"{ours:.1f} s")
    show("share of the other's time", f"{ours / theirs:.3f}")


def _study(bench: Bench, checkout: Path, name: str) -> tuple[float, set[tuple[str, str]]]:
    """Time the whole command, which ends when the queue is written, and list what it queued."""
    folder, settings = bench.scratch / name, bench.settings_for(STUDY)
    command = [sys.executable, "-P", "-m", "feal", "run", "few-labels", "--out", str(folder / "run")]
    command += [word for key, value in settings.items() for word in ("--set", f"{key}={_typed(value)}")]
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    environment |= {"PYTHONPATH": str(checkout.resolve()), "FEAL_CACHE": str(folder / "cache")}
    seconds, done = timed(
        lambda: subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    )
    if done.returncode != WaitingForLabels.exit_status:
        raise FealError(f"The study of {checkout} wrote no queue:\n{done.stdout}{done.stderr}")
    queues = folder.glob("run/sites/*/queue/cycle-1.csv")
    return seconds, {(file.parts[-3], sample) for file in queues for sample in pd.read_csv(file).id}


def _typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
