import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from feal.config import QueryConfig
from feal.server import allocation


@given(
    st.lists(st.tuples(st.integers(1, 500), st.integers(0, 40)), min_size=1, max_size=6),
    st.integers(0, 90),
    st.integers(0, 8),
)
def test_the_total_is_spent_within_floor_and_cap(sites, total, floor):
    weights, highest = np.array(sites).T
    lowest = np.full(len(sites), floor)
    counts = np.minimum(np.outer(weights, np.arange(200)) // 1000, highest[:, None])
    for shares in (
        allocation.proportional(total, weights, lowest, highest),
        allocation.adaptive(total, counts, lowest, highest),
    ):
        assert shares.sum() == min(total, highest.sum())
        assert (shares <= highest).all()
        assert (shares >= np.minimum(lowest, highest)).all() or np.minimum(lowest, highest).sum() > total


def test_proportional_shares_follow_the_pools():
    assert allocation.proportional(60, np.array([600, 300, 100]), np.zeros(3), np.full(3, 99)).tolist() == [
        36,
        18,
        6,
    ]


@given(st.integers(0, 1000))
def test_adaptive_shares_are_those_of_the_pooled_best_scores(seed):
    rng = np.random.default_rng(seed)
    scores = [rng.beta(a, 2, 100) for a in (0.5, 1, 3)]
    counts = np.array([(own[:, None] > allocation.THRESHOLDS).sum(axis=0) for own in scores])
    shares = allocation.adaptive(60, counts, np.zeros(3), np.full(3, 100))
    taken = np.concatenate([np.sort(own)[::-1][:n] for own, n in zip(scores, shares, strict=True)])
    assert taken.min() >= np.sort(np.concatenate(scores))[-60] - 1 / len(allocation.THRESHOLDS)


def test_the_schedule_ends_at_a_sites_limit():
    query, pools = QueryConfig(budget=30, initial="10%", limit="85%"), {"a": 1000, "b": 60}
    assert [allocation.scheduled(query, pools, cycle).tolist() for cycle in (1, 2, 3, 4)] == [
        [100, 6],
        [30, 30],
        [30, 15],
        [30, 0],
    ]
