import itertools

import made_up
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from feal.maths import dirichlet
from feal.methods.hybrid_edl import omega as calibration


def listed(candidates):
    return candidates.listed() if isinstance(candidates, calibration.Candidates) else candidates


def biased_predictions(seed, counts):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), 12)
    alpha = np.exp(rng.normal(size=(len(labels), len(counts))) + 2 * np.eye(len(counts))[labels]) * counts
    calls = []

    def score(candidates):
        calls.append(len(candidates))
        return np.array([np.mean((alpha * omega).argmax(axis=1) == labels) for omega in listed(candidates)])

    return alpha, labels, score, calls


@given(st.integers(0, 1000))
def test_the_search_stays_in_bounds_and_never_loses(seed):
    counts = np.array([10, 200, 3, 40])
    alpha, labels, score, calls = biased_predictions(seed, counts)
    omega = calibration.search(score, calibration.ceilings(counts, np.ones(4)))
    assert omega[1] == 1
    assert (omega >= 1).all()
    assert (omega <= 200 / counts + 1e-9).all()
    assert len(calls) <= calibration.MAX_EXCHANGES
    before, after = (balanced_accuracy_score(labels, (alpha * w).argmax(axis=1)) for w in (1, omega))
    assert after > before or (omega == 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_with_two_classes_it_finds_the_smallest_best_point_of_the_grid(seed):
    counts = np.array([100, 4])
    _, _, score, _ = biased_predictions(seed, counts)
    grid = np.array([[1, w] for w in np.geomspace(1, 25, calibration.GRID + 1)])
    np.testing.assert_allclose(calibration.search(score, np.array([1, 25.0])), grid[score(grid).argmax()])


def test_greedy_search_comes_close_to_the_full_grid():
    counts, losses = np.array([100, 20, 4]), []
    for seed in range(10):
        _, _, score, _ = biased_predictions(seed, counts)
        grid = np.array(list(itertools.product([1], *(np.geomspace(1, top, 9) for top in (5, 25)))))
        losses.append(score(grid).max() - score([calibration.search(score, 100 / counts)])[0])
    assert np.mean(losses) < 0.01


@given(st.integers(0, 1000), st.integers(2, 6))
def test_hits_are_those_of_writing_every_candidate_out(seed, classes):
    rng = np.random.default_rng(seed)
    alpha, labels = rng.integers(1, 4, (50, classes)).astype(float), rng.integers(classes, size=50)
    whole, worth = rng.integers(1, 4, (3, classes)).astype(float), rng.random(50)
    candidates = calibration.Candidates(whole, rng.integers(classes, size=20), rng.integers(1, 5, 20) * 1.0)
    expected = [worth[(alpha * omega).argmax(axis=1) == labels].sum() for omega in candidates.listed()]
    np.testing.assert_allclose(candidates.hits(alpha, labels, worth), expected)


def test_a_class_with_too_few_labels_keeps_one():
    ceiling = calibration.ceilings(np.array([40, 0, 10, 10, 10]), np.array([5, 5, 0, 2, 3]), min_labels=3)
    assert ceiling.tolist() == [1, 1, 1, 1, 4]
    assert (
        calibration.search(lambda candidates: pytest.fail("there is nothing to ask"), np.ones(3)).tolist()
        == [1] * 3
    )


def test_a_gain_under_the_guard_is_ignored():
    def score(candidates):
        return 0.03 * (candidates.listed()[:, 1] > 1)

    assert [calibration.search(score, np.array([1, 9.0]), gain)[1] > 1 for gain in (0.02, 0.04)] == [
        True,
        False,
    ]


def test_rescaling_keeps_the_total_evidence_and_the_papers_prediction():
    alpha, omega = 1 + np.random.default_rng(0).exponential(5, (20, 3, 2, 2)), [1, 4, 2]
    paper, rescaled = (dirichlet.reweighted(alpha, omega, rescale) for rescale in (False, True))
    np.testing.assert_allclose(paper[:, 1], 4 * alpha[:, 1])
    np.testing.assert_allclose(rescaled.sum(axis=1), alpha.sum(axis=1))
    np.testing.assert_array_equal(rescaled.argmax(axis=1), paper.argmax(axis=1))


def test_a_class_with_one_label_keeps_its_weight_under_leave_one_out(tmp_path):
    rows = pd.read_csv(made_up.table(tmp_path, rows=90, shares=(0.5, 0.5), apart=1.0, sites=1))
    rows.loc[0, "label"] = "rare"
    rows.to_csv(tmp_path / "t.csv", index=False)
    settings = {"model.head": "analytic", "query.initial": "100%", "query.cycles": 1}
    last = made_up.run(tmp_path / "t.csv", tmp_path / "run", settings).cycles()[-1]
    assert (last.training_counts()[2], last.omega[2]) == (1, 1)
