import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_up import pooled, run
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss

from feal.maths.arrays import summed
from feal.methods.analytic import ridge
from feal.methods.analytic.head import AnalyticHead


def problem(seed, samples, width):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, 2, rng.choice(3, samples - 3, p=[0.7, 0.2, 0.1])]
    x = ridge.with_bias(rng.normal(size=(samples, width)) + labels[:, None])
    return x, labels, ridge.class_weights(np.bincount(labels, minlength=4))


def scikit_fit(x, labels, weights, penalty):
    return Ridge(penalty, fit_intercept=False).fit(x, np.eye(4)[labels], sample_weight=weights[labels])


@given(st.integers(0, 1000), st.sampled_from([(40, 5), (12, 30)]), st.integers(1, 6))
def test_summed_moments_give_the_pooled_fit_however_the_data_is_split(seed, size, sites):
    x, labels, weights = problem(seed, *size)
    parts = np.array_split(np.argsort(labels), sites)
    spectrum = ridge.Spectrum.of(
        **summed(ridge.Regression(x[p], labels[p], weights).moments() for p in parts)
    )
    np.testing.assert_allclose(spectrum.solution(0.7), scikit_fit(x, labels, weights, 0.7).coef_.T, atol=1e-8)


@pytest.mark.parametrize("size", [(25, 5), (12, 30)])
@pytest.mark.parametrize("patients", [None, 7])
def test_leave_one_out_equals_refitting_with_the_same_weights(size, patients):
    x, labels, weights = problem(0, *size)
    penalties, groups = (
        np.array([0.1, 20]),
        patients and np.random.default_rng(0).integers(patients, size=len(x)),
    )
    regression = ridge.Regression(x, labels, weights, groups=groups)
    outputs = regression.left_out(ridge.Spectrum.of(**regression.moments()), penalties)
    for found, penalty in zip(outputs, penalties, strict=True):
        for i in range(len(x)):
            others = groups != groups[i] if patients else np.arange(len(x)) != i
            refitted = scikit_fit(x[others], labels[others], weights, penalty)
            np.testing.assert_allclose(found[i], refitted.predict(x[i : i + 1])[0], atol=1e-7)


@pytest.mark.parametrize(("rise", "place"), [([0.5, -0.4, 0.3, -0.2], 2), ([0.1, 0.1, 0.2, 0.1], 1)])
def test_the_ridge_is_one_step_stronger_unless_the_patients_agree_that_it_is_worse(rise, place):
    errors = 1 + np.array([np.ones(4), np.zeros(4), rise, rise]).T
    assert ridge.cautious(errors.sum(axis=0), errors.T @ errors) == place


def test_samples_of_one_patient_do_not_pass_for_a_weak_ridges_success(tmp_path):
    """Each patient has a look and a class of its own, and the look says nothing of other patients."""
    rng, patient = np.random.default_rng(0), np.arange(400) // 10
    rows = pd.DataFrame(rng.normal(size=(40, 60))[patient] + 0.3 * rng.normal(size=(400, 60))).add_prefix("x")
    rows.assign(label=[f"c{p % 2}" for p in patient], patient=patient).to_csv(tmp_path / "t.csv", index=False)
    settings = {"model.head": "analytic", "data.sites": 1, "data.group": "patient", "query.cycles": 1}
    errors = {
        way: pooled(
            run(tmp_path / "t.csv", tmp_path / way, settings | {"model.ridge": way, "query.initial": 120}),
            "ece",
        )
        for way in ("patients", "samples")
    }
    assert errors["patients"] < errors["samples"] - 0.1


@pytest.mark.parametrize("sites", [1, 3])
def test_the_temperature_suits_the_pools_predictions_however_the_data_is_split(sites):
    """The queried samples are mostly hard ones, and the pool is mostly of the class that is easy."""
    outputs = np.repeat([[0.6, 0.4], [0.4, 0.6]], [10, 30], axis=0)
    labels, known = np.repeat([0, 1, 0, 1], [9, 1, 12, 18]), np.array([True, True])
    pool = np.repeat([[0.9, 0.1], [0.3, 0.7]], [190, 30], axis=0)
    parts = zip(*(np.array_split(array, sites) for array in (outputs, labels, pool)), strict=True)
    found = ridge.best_temperature(summed(ridge.confidence_errors(*part, known) for part in parts))

    def best(weights):
        def loss(t):
            return brier_score_loss(labels, softmax(t * outputs, axis=1)[:, 1], sample_weight=weights)

        return min(ridge.TEMPERATURES, key=loss)

    assert found == best(np.repeat([20, 2], [10, 30]))
    assert found > 1.5 * best(None)


def test_the_offsets_unmask_a_class_that_lies_between_the_others():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [50, 300, 50])
    x = ridge.with_bias(rng.normal(4 * (labels[:, None] - 1)))
    spectrum = ridge.Spectrum.of(
        **ridge.Regression(x, labels, ridge.class_weights(np.bincount(labels))).moments()
    )
    outputs = x @ spectrum.solution(0.1)
    assert np.mean(outputs.argmax(axis=1) == labels) < 0.4
    assert np.mean((outputs + spectrum.offsets(0.1)).argmax(axis=1) == labels) > 0.7


def test_class_weights_balance_the_classes_that_have_labels():
    counts = np.array([30, 0, 6, 4])
    np.testing.assert_allclose(ridge.class_weights(counts) * counts, [40 / 3, 0, 40 / 3, 40 / 3])


def test_the_head_keeps_the_softmax_as_its_mean_and_has_less_evidence_far_away():
    x, labels, weights = problem(0, 40, 5)
    sums = ridge.Regression(x, labels, weights).moments()
    head = AnalyticHead(5, 4)
    arrays = ridge.Spectrum.of(**sums).head(2.0, 3.0, weights > 0)
    head.load_state_dict({name.removeprefix("head."): torch.tensor(a) for name, a in arrays.items()})
    probe = np.vstack([x[:5], x[:1] * [30, -30, 30, -30, 30, 1]])
    alpha = head.alpha(head(torch.tensor(probe[:, :-1]).float()).double()).numpy()
    spread = np.einsum("ij,jk,ik->i", probe, np.linalg.inv(sums["gram"] + 2 * np.eye(6)), probe)
    np.testing.assert_allclose(alpha.sum(axis=1), 4 * (1 + 1 / spread), rtol=1e-3)
    fit = scikit_fit(x, labels, weights, 2.0)
    own = np.array([fit.predict(x[labels == k])[:, k].mean() for k in range(3)])
    expected = softmax(3 * (fit.predict(probe[:5])[:, :3] - own / 4), axis=1)
    np.testing.assert_allclose((alpha / alpha.sum(axis=1, keepdims=True))[:5, :3], expected, atol=1e-5)
    assert alpha.sum(axis=1).argmin() == 5


def test_features_that_are_off_centre_do_not_seem_better():
    rng = np.random.default_rng(0)
    labels, x = np.arange(200) % 10, rng.normal(size=(200, 300))
    errors = []
    for offset in 0, 1:
        local = ridge.Regression(ridge.with_bias(x + offset), labels, np.ones(10))
        outputs = local.left_out(ridge.Spectrum.of(**local.moments()), np.array([3000.0]))
        whole, common = ridge.squared_errors(outputs, local).sum(), ridge.common_errors(outputs, local)[0]
        assert whole - common == pytest.approx(10 * (outputs[0] - np.eye(10)[labels]).var(axis=1).sum())
        errors.append((whole, whole - common))
    (whole, compared), (shifted_whole, shifted_compared) = errors
    assert shifted_whole < 0.95 * whole
    assert shifted_compared == pytest.approx(compared, rel=0.02)


def test_two_labels_of_a_class_do_not_move_omega(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(400) % 10
    rows = pd.DataFrame(rng.normal(size=(400, 100)) + 0.3 * rng.normal(size=(10, 100))[labels])
    rows.add_prefix("x").assign(label=labels).to_csv(source := tmp_path / "rows.csv", index=False)
    settings = {"data.sites": 1, "model.head": "analytic", "query.cycles": 1, "query.budget": 20}
    moved = {}
    for way in "patients", "samples":
        moved[way] = max(run(source, tmp_path / way, settings | {"model.ridge": way}).cycle(1).omega) > 1
    assert moved == {"patients": False, "samples": True}
