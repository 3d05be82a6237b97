"""A user's program, written for version 0.1.0 and run in this folder."""

from pathlib import Path

import numpy as np
import pandas as pd

import feal

experiment = feal.Experiment.load("study.toml", {"query.budget": 6}).updated({"seed": 3})
result = feal.run(experiment, "run", progress=True)
assert isinstance(result, feal.Result)
assert isinstance(result.report, Path)
assert result.report == result.out / "report.html"
assert list(result.metrics) == [
    "strategy",
    "seed",
    "cycle",
    "labels",
    "site",
    "calibrated",
    "metric",
    "value",
]
assert set(result.metrics.strategy) == {"own.py:far_from_usual"}
assert sorted(set(result.metrics.labels)) == [12, 24]

model = feal.load(result.out, device="cpu", backbone="own.py:body")
predictions = model.predict(pd.read_csv("table.csv"))
assert np.allclose(predictions[[f"probability_{name}" for name in model.classes]].sum(axis=1), 1)

try:
    feal.run(experiment=feal.Experiment(query={"budget": 7}), out="run")
except feal.InputError as error:
    refusal = str(error)
assert "query.budget was 6 and is now 7" in refusal
