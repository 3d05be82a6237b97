from collections import Counter

import numpy as np
import pandas as pd
import pytest

from feal.errors import InputError


@pytest.fixture
def pool(save, simulate):
    def counts(sizes, seed=0, sites=None, **settings):
        labels = np.repeat(list("abcd")[: len(sizes)], sizes)
        frame = pd.DataFrame({"x": np.random.default_rng(0).random(len(labels)), "label": labels})
        frame = frame.assign(site=np.resize(sites, len(labels))) if sites else frame
        found = simulate(save("t.csv", frame.to_csv(index=False)), seed, test=0.0, **settings)
        return Counter(label for site in found.sites.values() for label in site.pool_truth.labels)

    return counts


@pytest.mark.parametrize("sites", [None, ["north", "south", "south"]])
@pytest.mark.parametrize(
    ("sizes", "ratio", "kept"),
    [
        ([100, 20], 10, [100, 10]),
        ([20, 400], 10, [20, 200]),
        ([100, 20], 1, [20, 20]),
        ([100, 96], 1, [100, 96]),
        ([90, 200, 12, 40], 8, [48, 96, 12, 24]),
        ([160, 30, 20], 16, [160, 30, 10]),
    ],
)
def test_the_pool_ends_at_the_ratio_and_rare_classes_stay_the_rare_ones(pool, sizes, ratio, kept, sites):
    for seed in range(2):
        assert pool(sizes, seed, sites, imbalance=ratio) == dict(zip("abcd", kept, strict=False))


def test_a_ratio_that_the_pool_cannot_have_is_refused(pool):
    with pytest.raises(InputError, match=r"imbalance = 50 cannot be reached.*40 samples in the largest"):
        pool([40, 30], imbalance=50)


def test_shares_multiply_the_ratio_that_the_data_has(pool):
    found = {tuple(pool([100, 20], seed, imbalance=10, thinning="shares").values()) for seed in range(6)}
    assert found == {(100, 2), (10, 20)}
