"""`model.random_features`: the kernel, the labels' choice, and the model that is saved."""

import made_up
import numpy as np
import pandas as pd
import pytest
import torch
from faults import study
from made_up import pooled, run
from scipy import linalg
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import feal
from feal.errors import FealError
from feal.methods.analytic import random_features, ridge
from feal.methods.analytic.random_features import GAMMAS, RandomFeatures
from feal.methods.analytic.sums import Design, Products
from feal.site import simulated_sites

AUTO = {"model.head": "analytic", "model.random_features": "auto", "query.strategy": "recommended"}
AUTO |= {"query.budget": 20}


def rings(folder):
    """One class lies around the other. There are gaps, and a category that says nothing."""
    rows = pd.read_csv(source := made_up.table(folder, rows=600, shares=(0.5, 0.5), apart=0))
    radius = np.where(rows.label == "c0", 1, 3) / np.hypot(rows.u, rows.v)
    rows = rows.assign(u=rows.u * radius, v=rows.v * radius, w=rows.w.where(rows.index % 7 > 0))
    rows.assign(x=np.where(rows.x > 0, "left", "right")).drop(columns=["y", "z"]).to_csv(source, index=False)
    return source


def decided(folder):
    return next(d for d in folder.cycles()[-1].decisions if d.setting == "model.random_features")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return rings(tmp_path_factory.mktemp("rings"))


@pytest.fixture(scope="module")
def fitted(source):
    return run(source, source.parent / "auto", AUTO)


@pytest.mark.parametrize("candidate", range(len(GAMMAS)))
def test_many_features_give_the_rbf_kernel_and_kernel_ridge_regression(fitted, candidate):
    """The table has four columns, and five inputs."""
    rng, count = np.random.default_rng(0), 100_001
    x, labels = rng.normal(size=(50, 5)), np.arange(30) % 3 // 2
    phi = RandomFeatures(count, fitted.run().agreed).features(torch.tensor(x), 0, candidate)
    kernel = rbf_kernel(x, gamma=GAMMAS[candidate] / 4)
    assert phi.shape == (50, count)
    np.testing.assert_allclose(phi @ phi.T / count, kernel, atol=0.015)

    # The same inner products in fewer columns, so that the Gram matrix is small.
    phi, weights = np.linalg.qr(phi.T, mode="r").T, ridge.class_weights(np.bincount(labels))
    sums = ridge.Regression(ridge.with_bias(phi[:30]), labels, weights).moments()
    found = ridge.with_bias(phi[30:]) @ ridge.Spectrum.of(**sums).solution(0.5 * count)
    theirs = KernelRidge(0.5, kernel="rbf", gamma=GAMMAS[candidate] / 4)
    expected = theirs.fit(x[:30], np.eye(2)[labels], weights[labels]).predict(x[30:])
    np.testing.assert_allclose(found, expected, atol=0.04)


def test_the_labels_choose_a_kernel_for_classes_that_no_plane_parts(source, fitted, tmp_path):
    linear = run(source, tmp_path / "run", AUTO | {"model.random_features": 0})
    assert pooled(linear, "uar") < 0.7 < 0.93 < pooled(fitted, "uar")
    assert pooled(fitted, "ece") < 0.1
    decision = decided(fitted)
    assert decision.choice == random_features.COUNT
    gamma = float(fitted.model()[1]["head.random_features.gamma"])
    assert min(decision.evidence, key=decision.evidence.get) == f"gamma={gamma:g}"
    assert f"{decision.evidence['linear']:.3f} for the linear head" in decision.reason

    test = pd.read_csv(source).query("split == 'test'")
    predicted = feal.load(fitted.path).predict(test).prediction
    assert balanced_accuracy_score(test.label, predicted) == pytest.approx(pooled(fitted, "uar"))


@pytest.mark.parametrize("copies", [1, pytest.param(80, marks=pytest.mark.slow)])
def test_where_the_labels_choose_the_linear_head_it_is_the_one_without_the_setting(tmp_path, copies):
    """The label is a column, which no kernel fits as closely. The head is padded to the wider of the two."""
    rows = pd.read_csv(source := made_up.table(tmp_path, rows=150, shares=(0.5, 0.5)))
    more = np.tile(np.c_[rows[list("uvwxyz")], rows.label == "c0"], copies)
    more += np.random.default_rng(0).normal(0, 0.005, more.shape)
    rows.join(pd.DataFrame(more).add_prefix("f")).to_csv(source, index=False)
    settings = AUTO | {"model.personalise": True, "query.budget": 12}
    auto = run(source, tmp_path / "auto", settings)
    linear = run(source, tmp_path / "linear", settings | {"model.random_features": 0})
    assert decided(auto).choice == 0
    for site in None, "s1":
        pd.testing.assert_frame_equal(
            *(feal.load(r.path, site=site).predict(source) for r in (auto, linear)), rtol=1e-2
        )


def test_far_from_the_data_the_model_is_unsure_and_abstains(source, fitted):
    near = pd.read_csv(source).query("split == 'test'")
    model = feal.load(fitted.path)
    inside, outside = (model.predict(rows) for rows in (near, near.assign(u=near.u + 20, w=near.w - 9)))
    is_far = np.repeat([0, 1], len(near))
    assert roc_auc_score(is_far, np.r_[inside.epistemic, outside.epistemic]) > 0.95
    assert outside.abstain.all()
    assert inside.abstain.mean() < 0.2
    with pytest.warns(UserWarning, match="deviations"):
        assert model.predict(near.assign(u=3e38, v=-3e38)).abstain.all()


def test_the_models_axes_single_out_no_labelled_record(source, fitted):
    """With all the axes, a labelled record's features would lie in their span, and no other's."""
    weights, site = fitted.model()[1], simulated_sites(fitted.run().experiment, fitted.path)["s0"]
    design, axes = Design(site.method.runner, levelled=True), linalg.orth(weights["head.explained"])
    x = design.rows(site.labels(2).training.samples, design.chosen(weights))
    assert 0 < axes.shape[1] <= fitted.cycles()[-1].labels / 4
    assert np.linalg.norm(x - x @ axes @ axes.T, axis=1).min() > 0.1


@pytest.mark.slow
def test_self_training_reads_the_chosen_features(source, tmp_path):
    settings = AUTO | {"model.self_training": True, "model.personalise": True, "query.cycles": 1}
    folder = run(source, tmp_path / "run", settings)
    assert [decision.choice for decision in folder.cycles()[-1].decisions] == [random_features.COUNT, True]
    assert pooled(folder, "uar") > 0.9


@pytest.mark.slow
def test_a_run_that_stops_and_whose_sites_start_anew_gives_the_same_bytes(source, tmp_path):
    settings = AUTO | {"model.random_features": 63, "model.personalise": True, "query.strategy": "feal"}
    experiment = study.experiment(source, settings)
    study.run(experiment, tmp_path / "a", until=1)
    assert study.run_through(study.afresh, experiment, tmp_path / "a") == study.run(
        experiment, tmp_path / "b"
    )
    test = pd.read_csv(source).query("site == 's0' and split == 'test'")
    predicted = feal.load(tmp_path / "a", site="s0").predict(test).prediction
    scored = pooled(study.RunFolder(tmp_path / "a"), "uar", "s0")
    assert balanced_accuracy_score(test.label, predicted) == pytest.approx(scored)
    assert scored > 0.85


def test_masked_sums_take_a_number_but_auto_sends_none_of_random_features(source, tmp_path):
    secure = AUTO | {"privacy.secure": True, "query.cycles": 1, "query.budget": 40}
    numbered = run(source, tmp_path / "number", secure | {"model.random_features": 128})
    assert decided(numbered).choice == 128
    assert "linear" not in decided(numbered).evidence
    assert pooled(numbered, "uar") > 0.9

    auto = run(source, tmp_path / "auto", secure)
    assert (decided(auto).choice, list(decided(auto).evidence)) == (0, ["linear"])
    for folder, warned in (numbered, True), (auto, False):
        site = simulated_sites(folder.run().experiment, folder.path)["s0"]
        assert (random_features.REVEALED in site.method.statistics[Products].says) == warned
    with pytest.raises(FealError, match="does not allow"):
        site.method.statistics[Products].at_site(site, Products(cycle=1, class_weights=[1, 1], view=1))


def test_each_of_several_labels_reads_the_same_features(tmp_path):
    rows = pd.read_csv(source := made_up.table(tmp_path, rows=600, apart=0)).drop(columns=list("wxyz"))
    flags = pd.DataFrame({"crossed": rows.u * rows.v > 0, "outer": rows.u.abs() > 0.7})
    rows.label = ["|".join(flags.columns[row]) or "none" for row in flags.to_numpy()]
    rows.to_csv(source, index=False)
    folder = run(source, tmp_path / "run", AUTO | {"model.random_features": 64, "model.personalise": True})
    found = feal.load(folder.path, site="s0").predict(source)
    assert min(roc_auc_score(flags[name], found[f"probability_{name}"]) for name in flags) > 0.93


def test_on_images_a_number_is_refused_and_auto_stays_off(tmp_path):
    source, settings = made_up.pictures(tmp_path, size=8), AUTO | {"query.cycles": 1, "query.budget": 8}
    with pytest.raises(feal.InputError, match="for tables and signals"):
        run(source, tmp_path / "number", settings | {"model.random_features": 64})
    assert not [name for name in run(source, tmp_path / "auto", settings).model()[1] if "random" in name]
