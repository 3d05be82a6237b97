"""A script's objects and arrays, and a plug-in of every kind, reach Flower's and Ray's workers."""

import subprocess
import sys
from pathlib import Path

import pytest

HELPERS = """
def by_evidence(pool): return pool.alpha().sum(1).argsort()
def agreement(y_true, y_pred): return (y_true == y_pred).mean()
"""
SCRIPT = """
import sys, numpy as np, pandas as pd, torch
import feal
from helpers import agreement, by_evidence

rng = np.random.default_rng(0)
data = {site: (rng.normal(size=(60, 4)), rng.choice(["a", "b"], 60)) for site in ("north", "south")}

class Body(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()

torch.manual_seed(0)
settings = {"train.rounds": 2, "query.cycles": 2, "query.budget": 8, "device": "cpu"}
plugins = {"model.backbone": Body(4, 5), "query.strategy": f"{sys.argv[1]}/federation_wide.py:far_from_all"}
examples = sys.argv[1]
plugins |= {
    "model.head": f"{examples}/head.py:CosineHead",
    "train.loss": f"{examples}/loss.py:remembering",
    "metrics": [f"{examples}/metrics.py:kappa", f"{examples}/metrics.py:Brier", agreement],
}
experiment = feal.Experiment.load(None, settings | plugins)
local = feal.run(experiment, "local", data=data).metrics

seen = []
flower = feal.run(experiment.updated({"engine": "flower"}), "flower", data=data, on_cycle=seen.append)
pd.testing.assert_frame_equal(flower.metrics, local)
pd.testing.assert_frame_equal(pd.concat(seen, ignore_index=True), local)

strategies = [plugins["query.strategy"], lambda pool, budget, rng: by_evidence(pool)[:budget]]
ray = feal.compare(experiment, "ray", data=data, strategies=strategies, seeds=1, workers=2)
pd.testing.assert_frame_equal(ray.metrics.query("strategy != 'lambda'"), local)
assert len(ray.metrics) == 2 * len(local)
assert {"kappa", "agreement"} < set(local.metric)
"""


@pytest.mark.slow
def test_flower_and_ray_workers_give_the_in_process_result(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/script.py").write_text(SCRIPT)
    (tmp_path / "code/helpers.py").write_text(HELPERS)
    command = [sys.executable, tmp_path / "code/script.py", Path(__file__).parents[2] / "strategies"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=900)
    stored = [file.read_bytes() for file in tmp_path.glob("[lfr]*/**/*") if file.is_file()]
    assert stored
    assert not any(b"cloudpickle" in content for content in stored)
