import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from manual import ROOT

from feal import benchmark, engines
from feal.benchmark import folders, remote
from feal.config import parsing
from feal.errors import FealError, InputError
from feal.progress import silent
from feal.storage import records, store
from feal.storage.folders import RunFolder
from feal.training.rounds import FederatedTraining

pytestmark = pytest.mark.slow


@pytest.fixture
def trained(monkeypatch):
    """How often each (seed, cycle) has been trained."""
    counts, train = Counter(), FederatedTraining.fit

    def counting(algorithm, federation, *rest):
        counts[algorithm.trainer.runner.seed, federation.record.cycle] += 1
        return train(algorithm, federation, *rest)

    monkeypatch.setattr(FederatedTraining, "fit", counting)
    return counts


@pytest.mark.parametrize("strategy", ["feal", "tod", "ifal", "fairfal"])
def test_a_trial_equals_a_plain_run(study, strategy):
    study.run(strategy)
    plain, trial = (
        RunFolder(study.folder / "plain"),
        RunFolder(study.folder / f"out/trials/{strategy}/seed-0"),
    )
    engines.execute(study.experiment({"query.strategy": strategy}), plain.path, silent)
    pd.testing.assert_frame_equal(study.metrics(), study.metrics("plain"))
    assert (trial.run(), trial.model()[0]) == (plain.run(), plain.model()[0])
    np.testing.assert_equal(trial.model()[1], plain.model()[1])
    for site in plain.run().sites:
        assert (trial.site(site) / "labels.csv").read_text() == (plain.site(site) / "labels.csv").read_text()
        assert (plain.site(site) / "state").exists()
        assert not (trial.site(site) / "state").exists()


def test_a_strategy_with_a_hook_sees_its_first_cycle_as_in_a_plain_run(study):
    strategy = f"{ROOT}/strategies/changing_predictions.py:most_changed"
    study.run([strategy], settings=(settings := {"query.cycles": 2, "train.epochs": 3}))
    engines.execute(study.experiment(settings | {"query.strategy": strategy}), study.folder / "plain", silent)
    pd.testing.assert_frame_equal(study.metrics(), study.metrics("plain"))
    assert not list(study.folder.glob("out/**/state"))


@pytest.mark.parametrize(
    "varied",
    ["train.optimiser_options.momentum=0,0.9", "model.head_options.prior=0.1,1", "train.loss_options.kl=0,9"],
)
def test_vary_sweeps_one_option_of_a_table_and_keeps_the_others(study, varied):
    (key, values), others = varied.split("="), {"train.loss_options.pull": 0.5}
    study.run("random", vary=[varied], settings={"query.cycles": 1, "train.optimiser": "sgd"} | others)
    runs = [RunFolder(study.folder / "out" / trial["folder"]) for trial in study.trials()]
    found = [dict(parsing.leaves(run.run().experiment.model_dump())) for run in runs]
    assert [each[key] for each in found] == list(map(float, values.split(",")))
    assert all(others.items() <= each.items() for each in found)
    first, second = (np.concatenate([w.ravel() for w in run.model()[1].values()]) for run in runs)
    assert not np.array_equal(first, second)


def test_an_option_that_cannot_act_is_not_varied(study):
    with pytest.raises(InputError, match=r"query.options = .* no effect.* Do not vary it"):
        study.run("bald", vary=["query.options.passes=2,3"])


def test_the_first_cycle_is_trained_once_and_a_rerun_adds_only_what_is_missing(study, trained):
    def cycles_trained(*arguments):
        trained.clear()
        study.run(*arguments)
        return dict(trained)

    assert cycles_trained("feal,random", 1, ["query.budget=8"]) == {(0, 1): 1, (0, 2): 2, (0, 3): 2}
    assert cycles_trained("feal,random", 1, ["query.budget=8"]) == {}
    assert cycles_trained("margin", 1, ["query.budget=8"]) == {(0, 2): 1, (0, 3): 1}
    assert cycles_trained("margin", 2, ["query.budget=8"]) == {(1, 1): 1, (1, 2): 1, (1, 3): 1}
    assert cycles_trained("feal", 1, ["query.budget=5,8"]) == {(0, 1): 1, (0, 2): 1, (0, 3): 1}
    metrics = study.metrics()
    assert list(metrics) == [*records.METRIC_COLUMNS, "query.budget"]
    last = metrics[metrics.cycle == "3"][["strategy", "seed", "query.budget", "labels"]]
    assert set(map(" ".join, last.to_numpy())) == {
        "feal 0 5 30",
        "feal 0 8 48",
        "random 0 8 48",
        "margin 0 8 48",
        "margin 1 8 48",
    }
    assert list(pd.read_csv(study.folder / "out/costs.csv")) == [*records.COST_COLUMNS, "query.budget"]
    shutil.rmtree(study.folder / "out/trials/random")
    assert cycles_trained("feal,random", 1, ["query.budget=8"]) == {(0, 2): 1, (0, 3): 1}


def test_the_ceiling_has_every_label_and_an_ablation_its_own_name(study):
    study.run("feal(epistemic=false)", ceiling=True, settings={"query.limit": 20})
    assert study.metrics().groupby("strategy").labels.unique().map(list).to_dict() == {
        "all-labels": ["120"],
        "feal(epistemic=false)": ["16", "32", "40"],
    }


def test_a_different_benchmark_is_refused_with_what_differs(study):
    study.run(f"feal,{study.plugin}")
    before = (study.folder / "out/benchmark.json").read_text()

    def refusal(*arguments, **keywords):
        with pytest.raises(InputError) as caught:
            study.run(*arguments, **keywords)
        assert (study.folder / "out/benchmark.json").read_text() == before
        return str(caught.value)

    assert "train.rounds was 2 and is now 3" in refusal("margin", settings={"train.rounds": 3, "seed": 5})
    assert "query.options.rule was unset" in refusal(settings={"query.options.rule": "all"})
    assert "varies nothing, and this command varies query.budget" in refusal(vary=["query.budget=8"])
    (study.folder / "own.py").write_text((study.folder / "own.py").read_text() + "# Edited.")
    assert "has been edited" in refusal(study.plugin)
    assert f"delete {study.folder / 'out/trials/own_py'}" in refusal(study.plugin)
    study.write_table(seed=1)
    assert "different data" in refusal(settings={"seed": 5})


def test_a_failing_trial_is_reported_and_the_rest_go_on(study, trained):
    (study.folder / "fail").touch()
    outcome = study.run(f"{study.plugin},random")
    assert [(t["done"], "out of order" in (t["error"] or "")) for t in study.trials()] == [
        (False, True),
        (True, False),
    ]
    assert set(study.metrics().strategy) == {"random"}
    with pytest.raises(FealError, match=r"1 of 2 trials failed.*\n.*least_evidence, seed 0") as caught:
        outcome.raise_failures()
    assert caught.value.exit_status == 1

    trained.clear()
    (study.folder / "own.py").write_text("def least_evidence(pool, budget, rng): return range(budget)")
    assert study.run(f"{study.plugin},random") == benchmark.Outcome(2, {})
    assert trained == {(0, 2): 1, (0, 3): 1}


def test_a_failing_first_cycle_fails_only_its_own_trials(study):
    (study.folder / "rule.py").write_text("def rule(*_): raise ZeroDivisionError('no rule')")
    outcome = study.run(vary=[f"train.aggregation={study.folder / 'rule.py'}:rule,fedavg"])
    assert outcome.done == 2
    assert [("no rule" in error) for error in outcome.failures.values()] == [True, True]


def test_a_plugin_that_is_edited_meanwhile_gives_no_results(study):
    (study.folder / "edit").touch()
    outcome = study.run(f"{study.plugin},random", seeds=2)
    assert set(outcome.failures.values()) == {
        "The file behind query.strategy was edited while the benchmark ran."
    }
    assert (outcome.done, len(outcome.failures)) == (2, 2)


def test_an_interrupted_benchmark_resumes_within_a_trial(study, trained):
    def interrupt(event):
        if trained[0, 3] == 2:
            raise KeyboardInterrupt

    plan = benchmark.Plan.parse(study.experiment(), "feal,random", 1, [], False)
    with pytest.raises(KeyboardInterrupt):
        benchmark.run(plan, study.folder / "out", benchmark.Resources(workers=1), interrupt)
    assert set(study.metrics().strategy) == {"feal"}
    trained.clear()
    study.run()
    assert trained == {(0, 3): 1}
    study.run(out="whole")
    pd.testing.assert_frame_equal(study.metrics(), study.metrics("whole"))


def test_a_busy_or_foreign_folder_is_refused(study):
    with store.exclusive(study.folder / "out"), pytest.raises(InputError, match="Another process"):
        study.run()
    with pytest.raises(InputError, match="already holds other files"):
        study.run(out=".")


def test_a_worker_needs_no_plugin_file_but_the_same_data(study):
    study.run(study.plugin)
    (trial,) = benchmark.Plan.parse(study.experiment(), study.plugin, 1, [], False).trials()
    here, there = RunFolder(study.folder / "out" / trial.folder), RunFolder(study.folder / "there")
    payload = remote.TrialPayload.of(
        trial, there.path, {n: s.fingerprint for n, s in here.run().sites.items()}
    )
    code = (study.folder / "own.py").rename(study.folder / "away")
    *on_the_way, (files, _, error, _) = remote.perform(payload)
    assert [sum(name.startswith("cycles/") for name in snapshot.files) for snapshot in on_the_way] == [1, 2]
    code.rename(study.folder / "own.py")
    folders.unpack(files, there.path, trial.experiment)
    assert (error, there.run(), there.model()[0]) == (None, here.run(), here.model()[0])
    np.testing.assert_equal(there.model()[1], here.model()[1])

    study.write_table(seed=1)
    assert "table.csv differs from the driver's" in next(remote.perform(payload)).error
    (study.folder / "table.csv").unlink()
    assert "at the same path" in next(remote.perform(replace(payload, until=1))).error
