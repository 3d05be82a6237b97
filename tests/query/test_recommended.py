import numpy as np
import pytest
from scipy.spatial.distance import cdist

import feal


def test_each_pick_adds_most_to_the_weighted_coverage():
    rng = np.random.default_rng(0)
    p, features, known = rng.dirichlet(np.ones(3), 40), rng.normal(size=(40, 5)), rng.normal(size=(6, 5))
    counts, centre = np.array([30.0, 8, 1]), features.mean(axis=0)
    pool = feal.Pool.from_arrays(p * 9, None, features, known, [0] * 6, federation_counts=counts.astype(int))
    distance = cdist(features - centre, np.vstack([features, known]) - centre, "cosine")
    likeness = np.exp(-distance / np.median(distance[:, 40:].min(axis=1)))
    doubt, labelled = 1 - np.diff(np.sort(p, axis=1))[:, -1], list(range(40, 46))
    for pick in feal.select("recommended", pool, 8):
        worth = doubt * (p @ np.sqrt((counts.min() + 1) / (counts + 1)))
        coverage = [worth @ likeness[:, [*labelled, row]].max(axis=1) for row in range(40)]
        assert coverage[pick] == pytest.approx(max(coverage), rel=1e-6)
        labelled.append(pick)
        counts += p[pick]


def test_a_budget_of_several_shortlists_gives_distinct_samples():
    rng = np.random.default_rng(0)
    pool = feal.Pool.from_arrays(1 + rng.exponential(size=(400, 3)), features=rng.normal(size=(400, 4)))
    assert len(set(feal.select("margin-coverage", pool, 250))) == 250
