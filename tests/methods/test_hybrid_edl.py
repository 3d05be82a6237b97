from functools import partial

import made_up
import numpy as np
import pytest

from feal import Experiment, engines
from feal.progress import silent
from feal.storage.folders import RunFolder

DATA = {
    "table": (partial(made_up.table, rows=150, apart=6, sites=2), {}),
    "signals": (made_up.signals, {"data.sites": 1, "model.width": 4}),
    "images": (partial(made_up.pictures, count=240), {"model.width": 8}),
}


@pytest.mark.parametrize(
    "kind", ["table", *(pytest.param(k, marks=pytest.mark.slow) for k in ("signals", "images"))]
)
def test_the_preset_learns_with_a_posterior_head_and_finds_omega_on_held_out_labels(tmp_path, kind):
    make, settings = DATA[kind]
    usual = {
        "data.source": make(tmp_path),
        "query.initial": "100%",
        "query.cycles": 1,
        "train.rounds": 20,
        "train.batch_size": 16,
    }
    engines.execute(Experiment.load("hybrid-edl", usual | settings), tmp_path / "run", silent)
    folder = RunFolder(tmp_path / "run")
    cycle, weights = folder.cycles()[-1], folder.model()[1]
    counts, omega = np.array(cycle.training_counts()), np.array(cycle.omega)
    # Under oversampling, each class's flow is scaled by the same count.
    np.testing.assert_allclose(weights["head.counts"], counts.mean(), rtol=1e-5)
    assert not cycle.all_labels
    assert sum(cycle.validation_counts()) == pytest.approx(counts.sum() / 4, abs=3)
    assert ((omega >= 1) & (omega <= counts.max() / counts + 1e-9)).all()
    assert made_up.pooled(folder, "uar") > 0.8
