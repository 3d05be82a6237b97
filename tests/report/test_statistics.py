from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from feal.report import statistics
from feal.report.statistics import Estimate, paired


@pytest.mark.parametrize("n", [2, 3, 5, 30])
def test_intervals_and_paired_tests_are_scipys(n):
    first, second = np.random.default_rng(n).normal(0.7, 0.05, (2, n))
    assert Estimate.of(first).bounds == pytest.approx(
        stats.t.interval(0.95, n - 1, first.mean(), stats.sem(first))
    )
    difference, expected = (
        paired(dict(enumerate(first)), dict(enumerate(second))),
        stats.ttest_rel(first, second),
    )
    assert difference.p == pytest.approx(expected.pvalue)
    assert difference.estimate.bounds == pytest.approx(tuple(expected.confidence_interval()))
    assert (difference.wins, difference.losses) == ((first > second).sum(), (first < second).sum())
    assert -difference == paired(dict(enumerate(second)), dict(enumerate(first)))


def test_pairs_are_matched_by_seed_and_not_by_position():
    difference = paired({3: 0.9, 1: 0.5, 2: 0.7, 9: 0.0}, {0: 1.0, 1: 0.4, 2: 0.5, 3: 0.85})
    assert difference.seeds == 3
    assert difference.p == pytest.approx(stats.ttest_rel([0.5, 0.7, 0.9], [0.4, 0.5, 0.85]).pvalue)
    assert paired({0: 0.5}, {1: 0.5}) is None


def test_one_seed_has_no_interval_and_no_test():
    difference = paired({0: 0.9}, {0: 0.1})
    assert (difference.estimate.bounds, difference.p, difference.sign) == (None, None, 0)


@pytest.mark.parametrize(("n", "sign"), [(2, 0), (5, 0), (6, 1)])
def test_gaps_that_never_vary_get_the_sign_test(n, sign):
    base = np.linspace(0.1, 0.7, n)
    difference = paired(dict(enumerate(base + 0.1)), dict(enumerate(base)))
    assert difference.p == pytest.approx(stats.binomtest(n, n).pvalue)
    assert (difference.sign, difference.estimate.bounds) == (sign, None)


def test_rounding_error_is_no_difference():
    difference = paired(dict.fromkeys(range(20), 0.1 + 0.2), dict.fromkeys(range(20), 0.3))
    assert (difference.p, difference.wins, difference.estimate.mean) == (1, 0, 0)


@given(st.lists(st.floats(0, 1) | st.sampled_from([0.01, 0.04]), max_size=6))
def test_holm_is_the_closed_bonferroni_test(p):
    subsets = [s for size in range(len(p)) for s in combinations(range(len(p)), size + 1)]
    closed = [max(min(1, len(s) * min(p[j] for j in s)) for s in subsets if i in s) for i in range(len(p))]
    assert statistics.holm(p).tolist() == pytest.approx(closed)


def test_only_pairs_with_a_test_count_towards_the_correction():
    base, good = dict(enumerate([0.5, 0.6, 0.7])), dict(enumerate([0.6, 0.71, 0.79]))
    found = statistics.family(
        {"good": (good, base), "same": (base, base), "lone": ({0: 0.9}, base), "none": ({}, base)}
    )
    assert {name: d.p for name, d in found.items()} == {
        "good": pytest.approx(2 * paired(good, base).p),
        "same": 1,
        "lone": None,
    }


def test_area_is_the_mean_height_over_unevenly_spaced_labels():
    labels, scores = np.array([10.0, 20, 60, 60]), np.array([0.2, 0.9, 0.5, 0.6])
    assert statistics.area(labels, scores) == pytest.approx(integrate.trapezoid(scores, labels) / 50)
    assert statistics.area(labels[:1], scores[:1]) == 0.2


@given(st.lists(st.integers(0, 20), min_size=1, max_size=6), st.integers(0, 20))
def test_labels_to_reach_is_the_first_crossing(steps, level):
    scores, labels = np.array(steps) / 20, 10.0 * np.arange(1, len(steps) + 1)
    fine = np.linspace(labels[0], labels[-1], 1000 * (len(steps) - 1) + 1)
    reached = fine[np.interp(fine, labels, scores) >= level / 20 - 1e-9]
    expected = pytest.approx(reached[0], abs=0.011) if len(reached) else None
    assert statistics.labels_to_reach(labels, scores, level / 20) == expected
