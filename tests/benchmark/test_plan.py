import math
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feal import benchmark
from feal.benchmark import Plan, Resources, arguments, cluster
from feal.config import Experiment, parsing
from feal.errors import InputError
from feal.progress import silent

TEXT = st.text(st.sampled_from("ab1.,=\"'\\([{}]) é\n"))
VALUES = st.recursive(
    st.booleans() | st.integers(-9, 9) | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


def trials(strategies="random", seeds=1, vary=(), settings=None):
    return Plan.parse(Experiment.load(None, settings), strategies, seeds, list(vary), False).trials()


def test_values_are_toml_or_bare_words():
    found = arguments.variations(["a=1, 0.10,true,5%,it's", 'b=["flip","warp"],[],"x,y","5"'])
    assert found == {"a": ["1", "0.1", "true", "5%", "it's"], "b": ['["flip", "warp"]', "[]", "x,y", '"5"']}


@given(VALUES)
def test_a_value_comes_back_from_its_spelling(value):
    assert parsing.parse_value(arguments.written(value)) == value


def test_every_combination_has_its_own_experiment_and_folder():
    found = trials("feal,random", 2, ["query.budget=5,10%", "model.head=edl,postnet"], {"seed": 7})
    settings = {
        (e.query.strategy, e.seed, e.query.budget, e.model.head) for e in (t.experiment for t in found)
    }
    assert settings == {
        (strategy, seed, budget, head)
        for strategy in ("feal", "random")
        for seed in (7, 8)
        for budget in (5, "10%")
        for head in ("edl", "postnet")
    }
    assert len({trial.folder for trial in found}) == 16
    assert len({trial.start for trial in found}) == 8


def test_options_go_to_the_strategies_that_have_them_and_brackets_win():
    found = trials(
        "random, feal, feal(rule=all, neighbours=2)", settings={"query.options": {"neighbours": 9}}
    )
    assert {trial.label: trial.experiment.query.options for trial in found} == {
        "random": {},
        "feal": {"neighbours": 9},
        "feal(neighbours=2, rule=all)": {"neighbours": 2, "rule": "all"},
    }


def test_a_value_cannot_lead_out_of_the_folder():
    (trial,) = trials(vary=["data.label=../../x"])
    assert len(trial.folder.split("/")) == 4
    assert ".." not in trial.folder


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategies": "feal,randon"}, "Did you mean 'random'"),
        ({"strategies": "feal,feal()"}, "names 'feal' twice"),
        ({"strategies": "feal,"}, "one is empty"),
        ({"strategies": "feal(rule=all"}, "bracket"),
        ({"strategies": "feal(all)"}, "KEY=VALUE"),
        ({"strategies": "random,feal(neighbors=3)"}, "Did you mean 'neighbours'"),
        ({"strategies": "random,feal(similarity=7)"}, "similarity"),
        ({"seeds": 0}, "--seeds"),
        ({"seeds": 90_000}, "180000 trials"),
        ({"vary": ["seed=1,2"]}, "Use --seeds"),
        ({"vary": ["query.strategy=feal"]}, "Use --strategies"),
        ({"vary": ["query.budget"]}, "KEY=VALUE"),
        ({"vary": ["query.buget=1,2"]}, "Did you mean 'query.budget'"),
        ({"vary": ["query.budget=5,0"]}, "query.budget should be"),
        ({"vary": ["data.test=0.2,0.20"]}, "0.2 twice"),
        ({"vary": ["data.test=0.2", "data.test=0.3"]}, "data.test twice"),
        ({"strategies": "feal", "vary": ["model.head=edl,softmax"]}, "needs an evidential head"),
        ({"vary": ["data.label=label,nowhere"]}, "nowhere"),
        ({"vary": ["query.oracle=simulated,human"]}, "would ask people"),
        ({"settings": {"query.options.neighbors": 3}}, "None of the strategies.*'neighbours'"),
        ({"settings": {"data.test": 0.0}}, "test data"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(study, arguments, message):
    with pytest.raises(InputError, match=message):
        study.run(**arguments)
    assert not (study.folder / "out").exists()


@pytest.mark.parametrize("wrong", [{"workers": 0}, {"cpus": 0}, {"cpus": math.nan}, {"gpus": 1.5}])
def test_impossible_resources_are_refused(wrong):
    with pytest.raises(InputError, match="should be"):
        Resources(**wrong)


def test_workers_default_to_what_cores_and_trials_allow(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    assert Resources().local_workers(trials(seeds=20)) == 8
    assert Resources().local_workers(trials(seeds=3)) == 3
    assert Resources().local_workers(trials(seeds=20, settings={"threads": 3})) == 2
    assert Resources(cpus=0.5).local_workers(trials(seeds=20)) == 16
    assert Resources().local_workers(trials(seeds=20, settings={"engine": "flower"})) == 1


def test_gpus_are_shared_so_that_every_worker_fits():
    shares = [cluster.gpu_share(*case) for case in ((4, 0), (1, 2), (3, 1), (3, 2), (8, 2))]
    assert shares == [0, 1, 0.333, 0.5, 0.25]


def test_an_address_with_no_cluster_is_refused(study):
    plan = Plan.parse(study.experiment(), "random", 1, [], False)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        cases = {f"127.0.0.1:{deaf.getsockname()[1]}": "No Ray cluster answers", "127.0.0.1": "HOST:PORT"}
        for address, message in cases.items():
            with pytest.raises(InputError, match=message):
                benchmark.run(plan, study.folder / "out", Resources(ray_address=address), silent)
