"""How often the advice of `feal status` is wrong: `python experiments/advice.py DATA [FIRST_SEED]`.

It is taken after cycles 2 to 5 of runs of 10 cycles. More labels help if twice as many add 0.02 to the pooled
UAR.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from feal import Experiment, engines
from feal.progress import silent
from feal.report import status
from feal.report.results import Run

SEEDS, CYCLES, HELPS = 3, 10, 0.02
RUNS = {
    "cells": ("few-labels", {"data.source": "wbc_4sources", "query.budget": 25}),
    "digits": ("few-labels", {"query.budget": 20, "data.imbalance": 1}),
    "heart": ("few-labels", {"data.source": "heart_disease", "query.budget": 10}),
    "ecg": ("few-labels", {"data.source": "ucr/ECG5000", "data.split": "none", "query.budget": 40}),
    "digits, trained": (None, {"query.budget": 10}),
    "heart, trained": (None, {"data.source": "heart_disease", "query.budget": 10}),
}


def cases(data: Path, first: int, scratch: Path) -> pd.DataFrame:
    rows = []
    for name, (preset, own) in RUNS.items():
        for seed in range(first, first + SEEDS):
            source = {"data.source": data / own["data.source"]} if "data.source" in own else {}
            experiment = Experiment.load(preset, own | source | {"seed": seed, "query.cycles": CYCLES})
            engines.execute(experiment, out := scratch / f"{name}-{seed}", silent)
            run = Run.read(out)
            for cycle in range(2, CYCLES // 2 + 1):
                gain = run.scores(cycle=2 * cycle)["uar"] - run.scores(cycle=cycle)["uar"]
                kappas = [record.kappa for record in run.cycles[cycle - 2 : cycle]]
                rows.append((name, status.advice(run.cycles[:cycle]), pd.Series(kappas).mean(), gain))
    return pd.DataFrame(rows, columns=["run", "advice", "kappa", "gain"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("first", type=int, nargs="?", default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = cases(options.data, options.first, Path(folder))
    summary = found.assign(helped=found.gain >= HELPS).groupby("advice")
    print(summary.agg(cases=("gain", "size"), helped=("helped", "sum"), mean_gain=("gain", "mean")).round(3))
