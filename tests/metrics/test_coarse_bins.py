"""Coarse histograms, against scikit-learn and brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from feal.metrics import coarse, novelty, ranking

SIZE = 1024
seeds = st.integers(0, 10_000)


def exactly(values, truth):
    false, true, _ = sk.roc_curve(truth, values, drop_intermediate=False)
    areas = sk.roc_auc_score(truth, values), sk.average_precision_score(truth, values)
    return np.array([*areas, false[np.argmax(true >= 0.95)]])


def drawn(seed, samples, share=0.2, decimals=9):
    rng = np.random.default_rng(seed)
    truth = np.append(rng.random(samples - 2) < share, [True, False])
    return (rng.normal(size=samples) + 1.5 * truth).round(decimals), truth


def binned(values, truth, sites=3):
    levels = np.clip(values * 80 + SIZE / 2, 0, SIZE - 1).astype(int)
    parts = [np.arange(site, len(values), sites) for site in range(sites)]
    summed = sum(coarse.sketch(levels[rows], rows, SIZE) for rows in parts)
    edges = coarse.edges(summed, coarse.shares_for(summed.sum(), 2, truth.mean()))
    tallies = [coarse.tally(values[rows], coarse.bins(levels[rows], edges), truth[rows]) for rows in parts]
    counts, order = map(sum, zip(*tallies, strict=True))
    return counts[:, : len(edges) + 1], order


@settings(max_examples=25)
@given(seeds, st.integers(2, 300), st.sampled_from([0, 1, 9]))
def test_detection_equals_scikit_learns_with_and_without_ties(seed, samples, decimals):
    values, truth = drawn(seed, samples, decimals=decimals)
    assert novelty.detection(ranking.counts_by_value(values, truth)) == pytest.approx(exactly(values, truth))


@settings(max_examples=50)
@given(
    seeds,
    st.integers(2, 400),
    st.sampled_from([0.02, 0.3, 0.9]),
    st.sampled_from([0, 1, 9]),
    st.integers(1, 9),
)
def test_the_exact_scores_lie_within_the_stated_bound(seed, samples, share, decimals, sites):
    values, truth = drawn(seed, samples, share, decimals)
    found = coarse.estimate(*binned(values, truth, sites))
    assert (np.abs(found.values - exactly(values, truth)) <= found.error + 1e-9).all()


@pytest.mark.parametrize(("samples", "within"), [(231, (0.01, 0.08, 0.15)), (3000, (0.001, 0.02, 0.02))])
def test_the_estimates_are_far_nearer_than_the_worst_case(samples, within):
    for seed in range(5):
        values, truth = drawn(seed, samples)
        counts, order = binned(values, truth)
        found = coarse.estimate(counts, order)
        assert (np.abs(found.values - exactly(values, truth)) < within).all()
        assert found.error[0] < 0.15
        assert counts.sum(axis=0).min() >= 10
        assert counts.shape[1] <= min(samples // (2 * coarse.PER_BIN), coarse.MOST_BINS)


def test_the_order_within_bins_counts_pairs():
    values, truth = drawn(0, 60, decimals=1)
    places = coarse.bins(values, [0, 1])
    together = truth[:, None] & ~truth & (places[:, None] == places)
    signs = np.sign(values[:, None] - values)[together]
    assert coarse.tally(values, places, truth)[1].tolist() == [(signs + 1).sum(), 2 * len(signs)]


@settings(max_examples=50)
@given(seeds, st.integers(1, 400), st.sampled_from([1, 20]))
def test_a_sketch_speaks_of_five_patients_or_none_however_many_samples_each_has(seed, patients, most):
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(patients), rng.integers(1, most + 1, patients))
    levels = rng.integers(0, SIZE, patients)[owners]
    sketch = coarse.sketch(levels, owners, SIZE)
    assert sketch.sum() == (patients if patients >= 5 else 0)
    assert (sketch[sketch > 0] >= 5).all()
    one_each = np.sort(levels[np.unique(owners, return_index=True)[1]])
    below = np.searchsorted(one_each, np.arange(SIZE), side="right")
    beyond = np.minimum(below, patients - below)
    assert (np.abs(sketch.cumsum() - below) <= np.maximum(1.5 * beyond, 10)).all()


def test_a_sketch_does_not_show_where_an_outlier_lies():
    others = [300, 310, 320, 330]
    sketches = [coarse.sketch(np.array([*others, far]), np.arange(5), SIZE) for far in (520, 777, 1023)]
    assert {tuple(np.flatnonzero(sketch)) for sketch in sketches} == {(512,)}
