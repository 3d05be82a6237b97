"""Functions, classes and modules in place of `file.py:name`."""

import html
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import feal
from feal import engines
from feal.api.session import session
from feal.benchmark import arguments
from feal.config import objects, plugins
from feal.config.contents import Contents
from feal.progress import silent

EXAMPLES = Path(__file__).parents[2] / "strategies"
CELL = """
import dataclasses, functools, re
import numpy as np
WEIGHTS, WORDS, PATTERN = np.array([1.0, 2.0]), {"a", "b", "c", "d"}, re.compile("x+")

@dataclasses.dataclass
class Scale:
    by: float = 3.0
    @property
    def twice(self): return 2 * self.by
    @staticmethod
    def shift(): return 5

@functools.cache
def helper(n): return n and helper(n - 1) + 7

def make(power):
    def choose(pool, budget, rng, sign=-1):
        return [np.log(w) ** power * sign + helper(2) + Scale().twice for w in WEIGHTS if WORDS and PATTERN]
    return choose

subject, twice = make(11), 13  # A variable that only shares its name with an attribute.
"""


def digest_of(cell, file="cell"):
    exec(compile(cell, file, "exec"), names := {"__name__": "__main__"})
    return Contents(names["subject"]).digest


def test_a_digest_ignores_comments_places_and_the_process():
    assert digest_of(CELL) == digest_of("\n\n# A remark\n" + CELL.replace("13", "14"), "another cell")
    script = CELL + "from feal.config.contents import Contents; print(Contents(subject).digest)"
    env = os.environ | {"PYTHONHASHSEED": "5"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip() == digest_of(
        CELL
    )


@pytest.mark.parametrize(
    "edit",
    ["2.0]|2.5]", '"d"|"e"', "x+|x*", "3.0|3.5", "2 *|4 *", " 5| 6", "+ 7|+ 8", "11|12", "=-1|=1", "log|exp"],
)
def test_a_digest_changes_with_whatever_the_function_uses(edit):
    assert digest_of(CELL.replace(*edit.split("|"))) != digest_of(CELL)


def test_a_digest_follows_a_function_into_the_users_own_module(tmp_path, monkeypatch):
    (tmp_path / "own_helpers.py").write_text("LIMIT = 1\ndef rate(): return LIMIT")
    monkeypatch.syspath_prepend(tmp_path)
    before = digest_of(cell := "import own_helpers\ndef subject(): return own_helpers.rate()")
    sys.modules["own_helpers"].LIMIT = 2
    assert digest_of(cell) != before


def first_rows(pool, budget, rng, skip=0):
    return np.arange(skip, skip + budget)


def test_every_way_of_making_an_experiment_takes_objects():
    built = feal.Experiment(query={"strategy": first_rows}, metrics=[first_rows], model={"head": nn.Linear})
    settings = {"query.strategy": first_rows, "metrics": [first_rows], "model": {"head": nn.Linear}}
    assert built == feal.Experiment().updated(settings) == feal.Experiment.load(None, settings)
    loaded = {key: plugins.load(reference) for key, reference in built.plugins().items()}
    assert loaded == {"query.strategy": first_rows, "metrics.0": first_rows, "model.head": nn.Linear}


@pytest.fixture
def quick(tmp_path):
    return feal.Experiment.load(None, made_up.QUICK | {"data.source": made_up.table(tmp_path)})


def execute(experiment, out):
    with session(experiment, None) as (settled, _):
        engines.execute(settled, out, silent)


def test_a_function_that_keeps_notes_resumes_until_a_value_of_its_own_is_changed(quick, tmp_path):
    calls, options = [], {"skip": 0}

    def choose(pool, budget, rng):
        calls.append(budget)
        return first_rows(pool, budget, rng, **options)

    experiment = quick.updated({"query.strategy": choose})
    execute(experiment, tmp_path / "run")
    execute(quick.updated({"query.strategy": choose}), tmp_path / "run")
    assert calls == [12] * 3
    options["skip"] = 1
    with pytest.raises(feal.InputError, match=r"object behind query\.strategy has been edited"):
        execute(experiment, tmp_path / "run")


def test_a_module_is_a_backbone_that_training_leaves_alone_and_loading_asks_for(quick, tmp_path):
    def module(seed):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(6, 7), nn.ReLU())

    own, out = module(0), tmp_path / "run"
    execute(quick.updated({"model.backbone": own}), out)
    assert torch.equal(own[0].weight, module(0)[0].weight)
    execute(quick.updated({"model.backbone": module(0)}), out)
    with pytest.raises(feal.InputError, match="weights count"):
        execute(quick.updated({"model.backbone": module(1)}), out)
    with pytest.raises(feal.InputError, match="run only if you name it"):
        feal.load(out)
    assert len(feal.load(out, backbone=own).predict(quick.data.source)) == 360


def test_a_head_a_loss_and_a_metric_do_as_objects_what_they_do_in_files(quick, tmp_path):
    files = {"model.head": "head.py:CosineHead", "train.loss": "loss.py:remembering"}
    files = {key: f"{EXAMPLES}/{name}" for key, name in files.items()}
    kappa = f"{EXAMPLES}/metrics.py:kappa"
    execute(quick.updated(files | {"metrics": [kappa]}), tmp_path / "files")
    given = {key: plugins.load(name) for key, name in files.items()} | {"metrics": [plugins.load(kappa)]}
    for _ in range(2):
        execute(quick.updated(given), tmp_path / "objects")
    assert "kappa" in (expected := (tmp_path / "files/metrics.csv").read_text())
    assert (tmp_path / "objects/metrics.csv").read_text() == expected


def test_a_stored_reference_alone_runs_nothing():
    with pytest.raises(feal.InputError, match="'choose' was a Python object"):
        execute(feal.Experiment(query={"strategy": "memory:0123456789abcdef/choose"}), None)


def test_what_cannot_reach_a_worker_is_named(tmp_path):
    with (tmp_path / "log").open("w") as log, pytest.raises(feal.InputError, match="'noisy' cannot be sent"):
        objects.pack([objects.refer(lambda: print(file=log), "noisy")])


def test_vary_takes_numpys_numbers_and_objects():
    found = arguments.variations(
        arguments.as_words({"query.budget": np.arange(1, 3), "train.loss": ["auto", first_rows]})
    )
    assert found["query.budget"] == ["1", "2"]
    assert plugins.load(found["train.loss"][1]) is first_rows


@pytest.mark.slow
def test_a_comparison_takes_functions_and_is_added_to(quick, tmp_path):
    frame = pd.read_csv(quick.data.source).replace({"site": {"s0": "<b>$x$", "s1": "pooled"}})
    strategies = ["random", partial(first_rows, skip=0), partial(first_rows, skip=20)]
    compare = partial(feal.compare, quick, tmp_path / "out", data=frame, vary={"query.budget": [10]})
    first = compare(strategies=strategies, seeds=1)
    written = (model := next(first.out.glob("trials/first_rows-2/*/seed-0/model.safetensors"))).stat()
    result = compare(strategies=strategies, seeds=2)

    assert model.stat().st_mtime_ns == written.st_mtime_ns
    stored = pd.read_csv(result.out / "metrics.csv", keep_default_na=False, dtype={"query.budget": str})
    pd.testing.assert_frame_equal(result.metrics, stored)
    values = result.metrics.groupby(["strategy", "seed"]).value.agg(tuple)
    assert set(values.index) == {(s, n) for s in ("random", "first_rows", "first_rows-2") for n in (0, 1)}
    assert values["first_rows", 0] != values["first_rows-2", 0]
    assert "first_rows-2" in result._repr_html_()
    assert "pooled (site)" in (result.out / "tables/sites.csv").read_text()
    with pytest.raises(feal.InputError, match=r"delete .*first_rows to repeat"):
        compare(strategies=[partial(first_rows, skip=1)])

    run = feal.run(quick, tmp_path / "run", data=frame)
    assert "&lt;b&gt;$x$" in run._repr_html_()
    (page,) = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', run.report._repr_html_()).groups()
    assert html.unescape(page) == run.report.read_text(encoding="utf-8")
    assert run.report.parent._repr_html_() is None
    names = pd.read_csv(run.out / "tables/sites.csv").Site.tolist()
    assert names == ["<b>$x$", "pooled (site)", "s2", "pooled", "pooled, without ω"]
    assert "pooled (site)" in (run.out / "figures/site-curves.svg").read_text(encoding="utf-8")
    assert "pooled (site)" in run._repr_html_()
