"""A script's own objects and arrays, in the other processes of both engines."""

import subprocess
import sys

SCRIPT = """
import numpy as np, pandas as pd, torch
import feal
from helpers import by_evidence

rng = np.random.default_rng(0)
data = {site: (rng.normal(size=(60, 4)), rng.choice(["a", "b"], 60)) for site in ("north", "south")}

class Body(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()

torch.manual_seed(0)
settings = {"train.rounds": 2, "query.cycles": 2, "query.budget": 8, "device": "cpu"}
own = {"model.backbone": Body(4, 5), "query.strategy": lambda pool, budget, rng: by_evidence(pool)[:budget]}
experiment = feal.Experiment.load(None, settings | own)
local = feal.run(experiment, "local", data=data).metrics

seen = []
flower = feal.run(experiment.updated({"engine": "flower"}), "flower", data=data, on_cycle=seen.append)
pd.testing.assert_frame_equal(flower.metrics, local)
pd.testing.assert_frame_equal(pd.concat(seen, ignore_index=True), local)

ray = feal.compare(experiment, "ray", data=data, strategies=[own["query.strategy"]], seeds=2, workers=2)
pd.testing.assert_frame_equal(ray.metrics.query("seed == 0"), local)
"""


def test_flower_and_ray_workers_give_the_in_process_result(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/script.py").write_text(SCRIPT)
    (tmp_path / "code/helpers.py").write_text("def by_evidence(pool): return pool.alpha().sum(1).argsort()")
    subprocess.run([sys.executable, tmp_path / "code/script.py"], cwd=tmp_path, check=True, timeout=900)
    stored = [file.read_bytes() for file in tmp_path.glob("[lfr]*/**/*") if file.is_file()]
    assert stored
    assert not any(b"cloudpickle" in content for content in stored)
