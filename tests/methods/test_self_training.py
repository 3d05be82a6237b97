"""`model.self_training` under the analytic head."""

import shutil
from collections import defaultdict
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
from faults import study
from made_up import pooled, run
from sklearn.linear_model import Ridge

import feal
from feal import report
from feal.config.policy import Policy
from feal.federation.messages import decode, encode
from feal.methods import pseudo_labels
from feal.methods.analytic import passes, ridge, self_training
from feal.methods.analytic.self_training import PseudoProducts, TrySelfTraining, Weighting
from feal.methods.analytic.sums import Design, Products
from feal.site import erasure
from feal.storage import store
from feal.storage.folders import RunFolder

ANALYTIC = {"model.head": "analytic", "query.strategy": "random", "query.budget": 15}
ON = ANALYTIC | {"model.self_training": True}
WIDTH = 80


def clustered(samples=120, apart=1.0, nuisance=0.0):
    """Three classes at three sites, in many dimensions. A few labels cannot map the `nuisance` in them."""
    rng, place = np.random.default_rng(0), np.arange(3 * samples)
    labels = rng.integers(3, size=len(place))
    x = rng.normal(size=(len(place), WIDTH)) + 0.32 * apart * rng.normal(size=(3, WIDTH))[labels]
    x += nuisance * rng.normal(size=(len(place), WIDTH // 2)) @ rng.normal(size=(WIDTH // 2, WIDTH))
    return (
        pd.DataFrame(x.round(3))
        .add_prefix("x")
        .assign(id=[f"p{n}" for n in place], label=[f"c{label}" for label in labels])
        .assign(site=[f"s{n % 3}" for n in place], split=np.where(place // 3 % 2, "test", "train"))
    )


def written(folder, rows):
    rows.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def test_the_surest_of_each_predicted_class_are_taken():
    scores = np.array([[9, 0, 0], [5, 4, 0], [3, 0, 0], [8, 0, 6], [0, 1.1, 1], [0, 1.2, 1], [1, 0, 1.1]])
    assert pseudo_labels.surest(scores, 0.5).tolist() == [0, -1, 0, -1, -1, 1, 2]


def test_the_trial_equals_refitting_in_every_pass_and_without_every_patient():
    rng, penalty, offsets = np.random.default_rng(0), 4.0, np.array([0.1, 0, -0.1])
    labels, weights = np.arange(90) % 3, np.array([0.5, 1, 2])
    x = ridge.with_bias(rng.normal(size=(90, 12)) + np.eye(3, 12)[labels])
    patients = np.r_[np.arange(30) // 2, rng.integers(10, 60, 60)]
    elsewhere, here, pool = np.arange(12), np.arange(12, 30), np.arange(30, 90)

    def fit(real, rows, pseudo):
        y = np.r_[labels[real], pseudo[pseudo >= 0]]
        model = Ridge(penalty, fit_intercept=False).fit(
            x[np.r_[real, rows[pseudo >= 0]]], np.eye(3)[y], weights[y]
        )
        return model.predict(x) + offsets

    def self_trained(real, rows):
        pseudo = np.full(len(rows), -1)
        for share in 0.5, 0.75, 0.9:
            pseudo = pseudo_labels.surest(scores := fit(real, rows, pseudo)[rows], share)
        return scores, pseudo

    real = np.r_[elsewhere, here]
    spectrum = ridge.Spectrum.of(**ridge.Regression(x[real], labels[real], weights).moments())
    own = ridge.Regression(x[here], labels[here], weights, groups=patients[here])
    trial = passes.trial(own, x[pool], patients[pool], spectrum, penalty, offsets)
    np.testing.assert_allclose(trial.pool, self_trained(real, pool)[0], atol=1e-8)
    folds = [here[fold] for fold in passes._folds(patients[here], labels[here])]
    assert sorted(np.concatenate(folds)) == here.tolist()
    assert sum(len(set(patients[fold])) for fold in folds) == 9
    for fold in folds:
        rows = pool[~np.isin(patients[pool], patients[fold])]
        pseudo = self_trained(np.setdiff1d(real, fold), rows)[1]
        for row in fold:
            others = real[patients[real] != patients[row]]
            np.testing.assert_allclose(trial.trained[row - 12], fit(others, rows, pseudo)[row], atol=1e-8)
            np.testing.assert_allclose(
                trial.plain[row - 12], fit(others, rows[:0], pseudo[:0])[row], atol=1e-8
            )


def test_classes_weigh_the_same_however_few_pseudo_labels_they_have():
    labels, pseudo = np.array([20, 5, 5, 0]), np.array([900, 6, 0, 0])
    weights = ridge.class_weights(labels)
    found = Weighting.of(weights, labels, pseudo, 1.0)
    real, taken = found.factors * weights * labels, found.pseudo_weights * pseudo
    np.testing.assert_allclose(real + taken, found.mass)
    np.testing.assert_allclose(found.mass, [24, 24, 24, 0])
    np.testing.assert_allclose(taken[:3] / real[:3], [3, 1.2, 0])


@pytest.mark.parametrize("personal", study.quick_first([False, True]))
def test_it_is_chosen_where_classes_form_clusters_and_the_report_says_why(tmp_path, personal):
    source = written(tmp_path, rows := clustered(samples=500, apart=2.5, nuisance=1))
    settings = ANALYTIC | {"model.personalise": personal, "query.cycles": 1, "query.budget": 20}
    plain = run(source, tmp_path / "plain", settings)
    trained = run(source, tmp_path / "trained", settings | {"model.self_training": "auto"})
    assert pooled(trained, "uar") > pooled(plain, "uar") + 0.1
    assert pooled(trained, "ece") < 0.08
    (decision,) = trained.cycle(1).decisions
    assert decision.choice is True
    assert decision.evidence["with"] > decision.evidence["without"] + decision.evidence["standard_error"]

    # The ledger, the counts and the head's evidence are those of the real labels.
    assert study.read(trained.site("s0") / "labels.csv") == study.read(plain.site("s0") / "labels.csv")
    assert trained.cycle(1).holdings == plain.cycle(1).holdings
    assert trained.cycle(1).tested == plain.cycle(1).tested
    np.testing.assert_array_equal(trained.model()[1]["head.explained"], plain.model()[1]["head.explained"])
    test = rows[rows.split == "test"]
    right = [
        (feal.load(folder.path).predict(test).prediction.values == test.label).mean()
        for folder in (plain, trained)
    ]
    assert right[1] > right[0] + 0.1
    if personal:
        assert decision.reason in report.write(trained.path).read_text("utf-8")


@pytest.mark.parametrize("secure", study.quick_first([False, True]))
def test_it_abstains_on_new_samples_about_as_often_as_asked(tmp_path, secure):
    rows = clustered(samples=1000)
    given = pd.concat([rows.query("split == 'train'")[:240], rows.query("split == 'test'")[:600]])
    new = rows.drop(given.index)
    settings = ON | {"data.source": written(tmp_path, given), "privacy.secure": secure}
    settings |= {"query.cycles": 1, "calibration.abstain": 0.8}
    out = feal.run(feal.Experiment.load(None, settings), tmp_path / "run").out
    assert feal.load(out).predict(new.filter(like="x")).abstain.mean() == pytest.approx(0.2, abs=0.05)


def test_it_stays_off_where_the_clusters_are_not_the_classes_and_nothing_of_the_pool_leaves(tmp_path):
    rows, asked = clustered(apart=3), set()
    source = written(
        tmp_path,
        rows.assign(label=np.where(rows.x0 - rows.groupby("label").x0.transform("mean") > 0, "a", "b")),
    )

    def listening(name, site, request):
        asked.add(type(request))
        return site.handle(request)

    settings = ANALYTIC | {"query.budget": 25}
    auto = study.experiment(source, settings | {"model.self_training": "auto"})
    assert study.run_through(listening, auto, tmp_path / "auto") == study.run(
        study.experiment(source, settings), tmp_path / "plain"
    )
    assert TrySelfTraining in asked
    assert PseudoProducts not in asked
    assert [d.choice for cycle in RunFolder(tmp_path / "auto").cycles() for d in cycle.decisions] == [
        False
    ] * 2


@pytest.mark.parametrize("fewest", study.quick_first([5, 1]))
def test_no_difference_of_sums_is_left_with_a_few_patients(tmp_path, monkeypatch, fewest):
    """There are more features than samples, so a site's sums show which samples are in them, and as what."""
    monkeypatch.setattr(self_training, "MOST_SAMPLES", 55)
    rows = clustered(samples=150, apart=1.5)
    rows["patient"] = [
        f"{site}-{split}-{n // 12}" for n, (site, split) in enumerate(zip(rows.site, rows.split, strict=True))
    ]
    patient_of, history, real = dict(zip(rows.id, rows.patient, strict=True)), defaultdict(list), {}

    def listening(name, site, request):
        site.policy = Policy(min_labels=fewest, plain=True, analytic=True, site_scores=True)
        reply = site.handle(request)
        if name == "s0" and isinstance(request, Products):
            real["sums"] = reply.arrays["cross"] / request.class_weights
        if name == "s0" and isinstance(request, PseudoProducts):
            x = Design(site.method.runner, levelled=True).rows(site.data.pool, 0)
            sums = (reply.arrays["cross"] - real["sums"] * request.class_weights) / request.pseudo_weights
            taken = np.linalg.lstsq(x.T, sums)[0]
            np.testing.assert_allclose(x.T @ taken.round(), sums, atol=1e-6)
            for sample, flags in zip(site.data.pool.ids, taken.round(), strict=True):
                history[sample] += [(request.cycle, flags.argmax())] * int(flags.sum())
        return reply

    def go_on(cycles, rows):
        settings = ON | {"query.cycles": cycles, "query.budget": 8, "data.group": "patient"}
        study.run_through(listening, study.experiment(written(tmp_path, rows), settings), tmp_path / "run")

    go_on(2, rows[:360])
    go_on(3, rows)
    gone = next(sample for sample, seen in history.items() if seen and seen[-1][0] == 3)
    erasure.erase(tmp_path / "run", gone, "s0")
    assert not (tmp_path / "run/sites/s0/state/pseudo-labels.safetensors").exists()
    assert not any(f'"{gone}"' in file.read_text() for file in tmp_path.glob("run/sites/s0/released/*"))
    go_on(4, rows)
    alike = defaultdict(set)
    for sample, seen in history.items():
        if seen:
            alike[tuple(seen)].add(patient_of[sample])
    assert len(alike) > 3
    assert {cycle for seen in alike for cycle, _ in seen} == {1, 2, 3, 4}
    assert min(map(len, alike.values())) >= 5 if fewest == 5 else min(map(len, alike.values())) == 1


@pytest.mark.parametrize("secure", study.quick_first([False, True]))
def test_a_run_that_is_interrupted_or_served_by_new_processes_ends_the_same(tmp_path, secure):
    settings = ON | {"model.personalise": True, "privacy.secure": secure, "faults.retries": 0}
    experiment = study.experiment(written(tmp_path, clustered(apart=2)), settings)
    expected = study.run(experiment, tmp_path / "whole")
    assert all(cycle.decisions[0].choice for cycle in RunFolder(tmp_path / "whole").cycles())

    def failing(name, site, request):
        is_last = isinstance(request, self_training.AdoptSelfTrained) and request.cycle == 2
        return None if is_last else site.handle(request)

    def by_wire(name, site, request):
        serve = study.faithfully if secure else study.afresh
        return decode(*encode(serve(name, site, decode(*encode(request)))))

    with pytest.raises(feal.FealError, match="personal heads of cycle 2"):
        study.run_through(failing, experiment, tmp_path / "broken")
    assert study.run_through(by_wire, experiment, tmp_path / "broken") == expected
    assert len(RunFolder(tmp_path / "broken").cycle(2).decisions) == 1


def test_a_site_that_misses_the_trial_is_not_asked_for_pseudo_labels(tmp_path):
    def meddle(name, site, request):
        is_missed = name == "s1" and isinstance(request, TrySelfTraining) and request.cycle == 2
        return None if is_missed else site.handle(request)

    settings = ON | {"model.personalise": True, "faults.quorum": 0.6, "faults.retries": 0}
    study.run_through(meddle, study.experiment(written(tmp_path, clustered()), settings), tmp_path / "run")
    last = RunFolder(tmp_path / "run").cycle(2)
    assert last.absent == {"s1": ["the fit of cycle 2"]}
    assert 0 < last.decisions[0].evidence["pseudo_labels"] <= 2 * 30


def test_samples_like_those_of_no_class_get_no_pseudo_label(tmp_path):
    rows = clustered(apart=3)
    folder = run(written(tmp_path, rows), tmp_path / "run", ON | {"data.unknown": ["c2"], "query.cycles": 1})
    asked = pd.read_csv(folder.site("s0") / "labels.csv").id
    unasked = rows[(rows.site == "s0") & (rows.split == "train") & ~rows.id.isin(asked)]
    tried = store.read_arrays(folder.site("s0") / "state/pseudo-labels.safetensors")[0]["rows"]
    assert "c2" in set(unasked.label)
    assert unasked.id.iloc[tried].tolist() == unasked.id[unasked.label != "c2"].tolist()


def test_with_all_labels_there_is_nothing_to_take(tmp_path):
    source, settings = written(tmp_path, clustered(samples=20)), {"query.cycles": 1, "query.initial": "100%"}
    forced = run(source, tmp_path / "on", ON | settings)
    assert forced.cycle(1).decisions[0].choice is False
    assert study.outcome(forced.path) == study.outcome(
        run(source, tmp_path / "off", ANALYTIC | settings).path
    )


def test_each_site_decides_for_itself_where_nothing_is_shared(tmp_path):
    folder = run(
        written(tmp_path, clustered(samples=60)),
        tmp_path / "run",
        ON | {"train.sharing": "local", "query.cycles": 1},
    )
    assert [(d.site, d.choice) for d in folder.cycle(1).decisions] == [(f"s{n}", True) for n in range(3)]


def test_several_labels_refuse_it_and_leave_auto_off(tmp_path):
    source, _ = made_up.findings(tmp_path, rows=90)
    with pytest.raises(feal.InputError, match="one class for each sample"):
        run(source, tmp_path / "on", ON)
    folder = run(source, tmp_path / "auto", ANALYTIC | {"model.self_training": "auto", "query.cycles": 1})
    assert folder.cycle(1).decisions[0].choice is False


def test_a_run_of_few_labels_goes_on_without_what_the_preset_has_gained(tmp_path, monkeypatch):
    """Release 0.2.0 began it."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "format_2/table", tmp_path / "table"))
    today = feal.Experiment.load("study.toml")
    study.run(today, Path("run").absolute())
    resumed = RunFolder(Path("run"))
    for key, then in {"self_training": False, "random_features": 0, "ridge": "samples"}.items():
        assert getattr(resumed.run().experiment.model, key) == then != getattr(today.model, key)
    assert [cycle.decisions for cycle in resumed.cycles()] == [[], []]
