"""The strategies for pretrained features, against their formulas written out naively."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.preprocessing import normalize

from feal.query import Pool, resolve, select


def test_each_pick_of_uherding_adds_most_to_the_uncertain_coverage(arrays, pool):
    points, known = (
        normalize(arrays[name]["global"].astype(float)) for name in ("features", "labelled_features")
    )
    doubt = 1 - np.diff(np.sort(normalize(arrays["global_alpha"], "l1")))[:, -1]
    likeness = np.exp(-cdist(points, np.vstack([points, known]), "sqeuclidean") / pdist(known).min() ** 2)
    labelled = list(range(300, 320))
    for pick in select("uherding", pool, 10):
        coverage = [doubt @ likeness[:, [*labelled, row]].max(axis=1) for row in range(300)]
        assert coverage[pick] == pytest.approx(max(coverage), rel=1e-5)
        labelled.append(pick)


def test_dropquery_takes_the_centre_of_each_cluster_of_unsteady_samples(monkeypatch):
    rng = np.random.default_rng(0)
    blob, unsteady = np.repeat(np.arange(4), 30), np.arange(120) % 3 == 0
    features = 20 * np.eye(4)[blob] + rng.normal(size=(120, 4))
    votes = np.where(unsteady[:, None], [1, 1, 0], [1, 0, 0])
    monkeypatch.setattr(Pool, "dropout_votes", lambda self, passes, rate: votes)
    pool, points = Pool.from_arrays(np.tile([3.0, 1], (120, 1)), features=features), normalize(features)
    members = [np.flatnonzero(unsteady & (blob == b)) for b in range(4)]
    centres = {rows[cdist(points[rows], [points[rows].mean(axis=0)]).argmin()] for rows in members}
    assert set(select("dropquery", pool, 4, candidates=10)) == centres
    assert set(select("dropquery", pool, 50, candidates=0)) > set(np.flatnonzero(unsteady))

    # 40 samples change in most passes, which is under 25 for each label, so one change is enough.
    members = [np.flatnonzero(blob == b) for b in range(4)]
    wider = {rows[cdist(points[rows], [points[rows].mean(axis=0)]).argmin()] for rows in members}
    assert set(select("dropquery", pool, 4)) == wider != centres


def test_each_pick_of_bait_most_lowers_the_error_on_all_sites_pools(arrays, pool):
    def embedded(alpha, features):
        top = normalize(alpha, "l1").max(axis=1, keepdims=True)
        return normalize(features.astype(float)) * np.sqrt(top * (1 - top))

    v = embedded(arrays["global_alpha"], arrays["features"]["global"])
    known = embedded(arrays["labelled_alpha"]["global"], arrays["labelled_features"]["global"])
    own = resolve("bait").sums(pool)
    np.testing.assert_allclose(own["fisher_pool"], v.T @ v, atol=1e-4)
    np.testing.assert_allclose(own["fisher_labelled"], known.T @ known, atol=1e-4)

    alone, elsewhere = select("bait", pool, 8), np.diag([500.0] + [0] * 7)
    pool.sums = own | {"fisher_pool": own["fisher_pool"] + elsewhere}
    everything, information = v.T @ v + known.T @ known + elsewhere, known.T @ known + 0.1 * np.eye(8)
    picks = select("bait", pool, 8).tolist()
    for number, pick in enumerate(picks):
        errors = np.array([np.trace(np.linalg.solve(information + np.outer(x, x), everything)) for x in v])
        assert errors[pick] == pytest.approx(np.delete(errors, picks[:number]).min(), rel=1e-5)
        information += np.outer(v[pick], v[pick])
    assert picks != alone.tolist()


def test_class_coverage_spends_on_each_class_where_its_outline_is_in_doubt():
    """Of 40 images, 5 are unsure of class 1 and 5 others of class 2, which is a far smaller object."""
    alpha = np.ones((40, 3, 16, 16))
    alpha[:, 0] = 1e5
    alpha[:5, 1, :12], alpha[5:10, 2, :2, :3] = 1e5, 1e5
    features = np.random.default_rng(0).normal(size=(40, 30))
    pool = Pool.from_arrays(alpha, features=features, labelled_features=np.empty((0, 30)))
    assert np.bincount(select("class-coverage", pool, 6) // 5).tolist() == [3, 3]
    assert np.bincount(select("entropy", pool, 5) // 5).tolist() == [5]
