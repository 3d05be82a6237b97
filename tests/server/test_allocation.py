import numpy as np
import pytest
from faults import study
from hypothesis import given
from hypothesis import strategies as st

from feal import Experiment, InputError
from feal.config import QueryConfig
from feal.server import allocation
from feal.storage.folders import RunFolder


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


@pytest.fixture
def source(tmp_path):
    names = {"a": "North", "b": "St. Mary", "c": "west"}
    return study.write(
        tmp_path / "data.csv", [row | {"site": names[row["site"]]} for row in study.rows("abc")]
    )


def spent(out):
    return [[held.labels for held in cycle.holdings.values()] for cycle in RunFolder(out).cycles()]


@pytest.mark.parametrize("sharing", study.quick_first([{}, {"train.sharing": "local"}]), ids=str)
def test_each_site_spends_its_own_budget_and_a_run_grows_by_one_entry(source, tmp_path, sharing):
    settings = {"query.budget": {"north": 3, "St. Mary": "25%", "west": 2}, **sharing}
    settings["query.limit"] = {"North": "100%", "St. Mary": 14, "west": 3}
    experiment = study.experiment(source, settings)
    study.run(experiment, tmp_path / "run")
    study.run(experiment.updated({"query.budget.north": 5, "query.cycles": 3}), tmp_path / "run")
    assert spent(tmp_path / "run") == [[3, 6, 2], [6, 12, 3], [11, 14, 3]]


def test_another_allocation_shares_out_the_tables_total(source, tmp_path):
    settings = {"query.budget": {"north": 9, "St. Mary": 3, "west": 0}, "query.allocation": "proportional"}
    study.run(study.experiment(source, settings), tmp_path / "run")
    assert spent(tmp_path / "run") == [[9, 3, 0], [13, 7, 4]]


def test_a_table_that_does_not_fit_the_sites_is_refused_before_anything_is_stored(source, tmp_path):
    with pytest.raises(InputError, match=r"initial names 'nroth'.*'North'.*'west' twice.*lacks 'North', 'St"):
        study.run(
            study.experiment(source, {"query.initial": {"nroth": 1, "west": 2, "WEST": 3}}), tmp_path / "run"
        )
    assert not (tmp_path / "run/run.json").exists()
    for table in {"west": -1}, {"west": False}, {"west": "many"}, {"west": {"a": 1}}:
        with pytest.raises(InputError, match="should give 'west' a whole number"):
            study.experiment(source, {"query.budget": table})
    with pytest.raises(InputError, match=r"query\.budget should be a whole number of at least 1, or a share"):
        study.experiment(source, {"query.budget": 0})
    with pytest.raises(InputError, match="merges the sites"):
        study.experiment(source, {"query.budget": {"west": 1}, "train.sharing": "central"})


def test_a_table_replaces_a_presets_or_a_methods_amount_whole(tmp_path):
    text = 'preset = "feal"\nquery.limit = { "St. Mary" = 9, b = 1 }\nmethods.m.query.limit = { c = "5%" }'
    (file := tmp_path / "study.toml").write_text(text)
    experiment = Experiment.load(file, {"query.budget.St. Mary": 2, "query.budget.b": "1%"})
    assert (experiment.query.limit, experiment.query.budget) == (
        {"St. Mary": 9, "b": 1},
        {"St. Mary": 2, "b": "1%"},
    )
    assert experiment.updated(experiment.method("m")).query.limit == {"c": "5%"}
