import tracemalloc
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from feal.errors import FealError
from feal.maths import dirichlet
from feal.query import Pool, available, select


class Site:
    """Draws each batch when it is asked for, and counts its passes."""

    def __init__(self, size, pixels=(), poison=None):
        self.size, self.pixels, self.poison, self.passes = size, pixels, poison, Counter()

    def outputs(self, model, labelled):
        self.passes[model, labelled] += 1
        rng = np.random.default_rng(len(model))
        for start in range(0, self.size, 8):
            count = min(8, self.size - start)
            alpha = 1 + rng.random((count, 2, *self.pixels), np.float32)
            yield alpha * (self.poison or 1), rng.random((count, 3), np.float32)

    def pool(self, **more):
        return Pool(self, size=self.size, classes=2, segmentation=bool(self.pixels), **more)


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pixels", [(), (4, 4)])
def test_each_model_is_run_once_and_only_if_needed(pixels):
    site = Site(20, pixels)
    pool = site.pool()
    select("random", pool, 3)
    assert not site.passes
    select("feal", pool, 3)
    select("coreset", pool, 3, model="both")
    select("feal", pool, 5)
    assert site.passes == {("global", False): 1, ("local", False): 1}


def test_batches_are_joined_in_order_with_progress():
    site, reports = Site(20), []
    pool = site.pool(on_progress=lambda *report: reports.append(report))
    alpha, features = (np.vstack(batches) for batches in zip(*site.outputs("local", False), strict=True))
    assert (pool.alpha("local") == alpha).all()
    assert (pool.features("local") == features).all()
    assert reports == [(8, 20), (16, 20), (20, 20)]


def test_a_diverged_model_is_named():
    with pytest.raises(FealError, match="The local model's outputs hold NaN"):
        select("entropy", Site(20, poison=np.nan).pool(), 3, model="local")


def test_arrays_are_read_only_and_the_callers_are_neither_copied_nor_locked(arrays, pool):
    views = pool.alpha(), pool.probabilities(), pool.features(), pool.labels, pool.score(dirichlet.entropy)
    assert not any(view.flags.writeable for view in views)
    assert np.shares_memory(pool.features(), arrays["features"]["global"])
    assert arrays["features"]["global"].flags.writeable


def test_lists_and_tensors_are_accepted():
    import torch

    alpha = torch.tensor([[8.0, 1], [2, 2], [1, 4]], requires_grad=True)
    for given in alpha, alpha.bfloat16(), alpha.long(), alpha.tolist():
        assert select("entropy", Pool.from_arrays(given), np.int64(2)).tolist() == [1, 2]


def test_the_local_model_stands_in_for_a_local_only_one(arrays):
    pool = Pool.from_arrays(local_alpha=arrays["local_alpha"])
    assert (pool.alpha("local-only") == arrays["local_alpha"]).all()


def test_empty_labelled_arrays_mean_that_nothing_is_labelled():
    pool = Pool.from_arrays(np.ones((3, 2)), features=np.eye(3), labelled_features=[], labels=[])
    assert pool.features(labelled=True).shape == (0, 3)
    assert pool.class_counts.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"global_alpha": [1, 2, 3]}, r"global_alpha should have the shape \(samples, classes\)"),
        ({"global_alpha": np.ones((3, 1))}, "global_alpha has 1 classes, and needs at least 2"),
        ({"local_alpha": np.ones((4, 2))}, "local_alpha has 4 samples, but global_alpha has 3"),
        ({"local_alpha": np.ones((3, 5))}, "local_alpha has 5 classes, but global_alpha has 2"),
        ({"local_alpha": np.ones((3, 2, 4, 4))}, "local_alpha has a value for each pixel"),
        ({"local_alpha": [[1, 1], [1, np.nan], [1, 1]]}, "local_alpha holds NaN.* row 1"),
        ({"local_alpha": [[1, 1], [1, 1], [1, -2]]}, "local_alpha is negative in row 2.*not logits"),
        ({"features": [[1], [1, 2], [1]]}, "features is not a rectangular array"),
        ({"features": [["a"], ["b"], ["c"]]}, "features should be a dense array of real numbers"),
        ({"features": np.full((3, 2), 1e200)}, "infinite as float32"),
        ({"features": {"globl": np.eye(3)}}, "Did you mean 'global'"),
        ({"labelled_features": np.ones((2, 4))}, "labelled_features has 4 features, but features has 3"),
        ({"labelled_features": np.ones((2, 3)), "labels": [0]}, "labels has 1 labelled samples"),
        ({"labels": [0, 2]}, "from 0 to 1, but hold 2"),
        ({"labels": [0.5]}, "but hold 0.5"),
        ({"pixels": "edge"}, "mean, boundary, top"),
        ({"dropout_probabilities": np.ones((4, 3, 2))}, "evidential=False"),
        ({"global_alpha": None, "features": None}, "needs an array over the pool"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        Pool.from_arrays(**{"global_alpha": np.ones((3, 2)), "features": np.eye(3), **change})


@pytest.mark.parametrize(
    ("name", "without", "named"),
    [
        ("feal", ["local_alpha"], "local_alpha"),
        ("feal", ["features"], "features"),
        ("tod", ["previous_alpha"], "previous_alpha"),
        ("gradnorm", ["gradient_norms"], "gradient_norms"),
        ("coreset", ["labelled_features"], "labelled_features"),
        ("kafal", ["labels"], "labels"),
        ("fairfal", ["labelled_alpha"], "labelled_alpha"),
        ("logo", ["local_alpha", "local_only_alpha"], "local_only_alpha or local_alpha"),
    ],
)
def test_what_a_pool_lacks_is_named(arrays, name, without, named):
    pool = Pool.from_arrays(**{key: value for key, value in arrays.items() if key not in without})
    with pytest.raises(ValueError, match=f"'{name}' needs {named},"):
        select(name, pool, 5)


def test_a_score_must_reduce_the_classes(pool):
    with pytest.raises(ValueError, match=r"to \(300,\), but gave \(300, 4\)"):
        pool.score(dirichlet.mean)


def test_pixels_are_reduced_as_documented():
    alpha = 1 + np.random.default_rng(0).random((2, 2, 10, 12))
    alpha[:, 0] += 1
    alpha[0, 1, :, 7:] += 3
    each = stats.entropy(alpha, axis=1)
    expected = {
        "mean": each.mean(axis=(1, 2)),
        "top": np.sort(each.reshape(2, -1))[:, -12:].mean(axis=1),
        "boundary": [each[0, :, 5:9].mean(), each[1].mean()],
    }
    for how, values in expected.items():
        assert Pool.from_arrays(alpha, pixels=how).score(dirichlet.entropy) == pytest.approx(values), how


def test_pixel_maps_are_never_all_in_memory():
    site = Site(1000, (32, 32))
    one_models_maps = 1000 * 2 * 32 * 32 * 4
    assert peak_bytes(lambda: select("entropy", site.pool(), 5, model="both")) < one_models_maps / 4


@pytest.mark.parametrize(("name", "copies"), [("feal", 1.6), ("badge", 1.6), ("coreset", 2.2)])
def test_features_are_not_copied_to_float64_and_progress_is_shown(name, copies):
    rng, reports = np.random.default_rng(0), []
    features = rng.random((20_000, 512), np.float32) ** 2
    pool = Pool.from_arrays(*rng.random((2, 20_000, 3)), features, on_progress=lambda *r: reports.append(r))
    options = {"similarity": 0.2, "rule": "all"} if name == "feal" else {}
    assert peak_bytes(lambda: select(name, pool, 5, **options)) < copies * features.nbytes
    assert len(reports) > 1
    assert reports == sorted(reports)
    assert reports[-1] == (5, 5)


@pytest.mark.parametrize("strategy", available(), ids=lambda strategy: strategy.name)
def test_every_strategy_runs_from_one_array_of_each_kind(arrays, strategy):
    shared = {key: value["global"] if isinstance(value, dict) else value for key, value in arrays.items()}
    if strategy.name == "dropquery":
        dropped = np.random.default_rng(0).dirichlet(np.ones(4), (3, 300))
        shared |= {"dropout_probabilities": dropped, "evidential": False}
    assert len(set(select(strategy, Pool.from_arrays(**shared), 30))) == 30
