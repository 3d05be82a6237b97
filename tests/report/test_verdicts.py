import shutil

import numpy as np
import pytest
from scipy import stats

from feal import InputError, report
from feal.report import benchmark_tables, closing, comparison, results

RANDOM = [0.60, 0.70, 0.65, 0.55, 0.75]
BETTER = [0.66, 0.75, 0.72, 0.60, 0.81]
SIMILAR = [0.62, 0.68, 0.66, 0.53, 0.77]
WORSE = [0.50, 0.61, 0.53, 0.46, 0.65]


def said(folder):
    return " ".join(report.summary(folder).split())


def groups(folder):
    return comparison.comparisons(results.read(folder))


def by_name(table):
    header, rows = table.csv()
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


@pytest.fixture(scope="module")
def four(make_benchmark):
    finals = {"random": RANDOM, "bad": WORSE, "feal": BETTER, "like": SIMILAR, "all-labels": [0.95, 0.97]}
    return make_benchmark(finals, sites=("a", "b", "c", "d"), untested=("d",))


def test_the_verdict_names_winners_losers_and_ties(four):
    text = said(four)
    assert text.startswith("feal beats random on final UAR.")
    assert "random beats bad." in text
    assert "The seeds cannot tell like from random." in text
    assert "With all labels, UAR is 0.960" in text


def test_the_leading_table_holds_what_scipy_finds(four):
    rows = by_name(closing.strategies_table(groups(four)[0]))
    assert list(rows) == ["feal", "like", "random", "bad", "all-labels"]
    p = {n: stats.ttest_rel(v, RANDOM) for n, v in {"feal": BETTER, "like": SIMILAR, "bad": WORSE}.items()}
    for factor, name in zip((3, 2, 1), sorted(p, key=lambda name: p[name].pvalue), strict=True):
        assert rows[name]["p (Holm)"] == pytest.approx(factor * p[name].pvalue)
        assert rows[name]["Final vs random low"] == pytest.approx(p[name].confidence_interval().low)
    assert [row["Outcome"] for row in rows.values()] == ["better", "cannot tell", None, "worse", None]
    # Each curve is a straight line from 0.4 at 40 labels to its final score at 120.
    assert rows["feal"]["Area"] == pytest.approx((0.4 + np.mean(BETTER)) / 2)
    assert rows["feal"]["Labels to match"] == pytest.approx(40 + 80 * 0.25 / (np.mean(BETTER) - 0.4))
    assert rows["bad"]["Labels to match"] == "not reached"


def test_the_win_matrix_counts_seeds_and_marks_real_differences(four):
    rows = by_name(*benchmark_tables.wins(groups(four)[0]))
    assert list(rows["like"].values()) == ["like", "0–5 ▼", None, "3–2", "5–0 ▲"]


def test_the_mean_and_the_worst_site_leave_out_a_site_without_a_test_set(four):
    across, _ = benchmark_tables.sites(groups(four)[0], ["a", "b", "c"])
    row = by_name(across)["random"]
    assert [row["Pooled"], row["Mean of sites"], row["Worst site"]] == pytest.approx([0.65, 0.63, 0.62])


@pytest.mark.parametrize(
    ("finals", "headline"),
    [
        ({"feal": SIMILAR, "random": RANDOM}, "These seeds cannot tell feal and random apart"),
        ({"feal": RANDOM, "random": RANDOM}, "These seeds cannot tell feal and random apart"),
        ({"feal": [0.9, 0.9], "random": [0.5, 0.5]}, "These seeds cannot tell feal and random apart"),
        ({"feal": WORSE, "random": RANDOM}, "random beats feal"),
        ({"feal": [0.9], "random": [0.5]}, "It takes two or more shared seeds"),
        ({"feal": [0.9, 0.8], "random": [None, None, 0.5, 0.4]}, "It takes two or more shared seeds"),
        ({"entropy": RANDOM, "feal": BETTER}, "feal beats entropy"),
        ({"entropy": RANDOM, "feal": SIMILAR}, "These seeds cannot tell feal and entropy apart"),
        ({"feal": [0.7]}, "feal reaches UAR 0.700 over 1 seed."),
        ({"all-labels": [0.9]}, "No strategy has finished a trial."),
        ({}, "No trial has finished yet."),
    ],
)
def test_headlines(make_benchmark, finals, headline):
    assert said(make_benchmark(finals)).startswith(headline)


def test_a_strategy_that_finished_only_the_easy_seeds_does_not_win(make_benchmark):
    text = said(
        make_benchmark({"lucky": [None, 0.65, 0.601, None, 0.699], "random": [0.3, 0.7, 0.65, 0.3, 0.75]})
    )
    assert text.startswith("random beats lucky")
    assert "finished different seeds" in text


def test_each_setting_is_judged_alone_and_then_against_the_first(make_benchmark):
    folder = make_benchmark(
        {("feal", "5"): BETTER, ("random", "5"): RANDOM, ("feal", "9"): WORSE, ("random", "9"): SIMILAR}
    )
    text = said(folder)
    assert "[query.budget = 5] feal beats random" in text
    assert "[query.budget = 9] random beats feal" in text
    assert "Worse than with query.budget = 5: feal with query.budget = 9. For a paper:" in text


def test_failed_unfinished_and_lost_trials_are_named_and_left_out(make_benchmark):
    unfinished = [
        {"strategy": "bald", "seed": 3, "error": "out of \x1b[2Jmemory"},
        {"strategy": "tod", "seed": 4},
    ]
    folder = make_benchmark({"feal": [0.1, 0.7]}, unfinished=unfinished)
    shutil.rmtree(folder / "trials" / "2")
    text = said(folder)
    assert text.startswith("feal reaches UAR 0.700 over 1 seed.")
    assert "bald, seed 3 failed: out of \ufffd[2Jmemory" in text
    assert "feal, seed 0 cannot be read" in text
    assert "1 trial still to finish (tod, seed 4)." in text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {},
            "Pooled UAR is 0.800 with 60 labels. It began at 0.500 with 20 labels. "
            "Without calibration it ends at 0.700.",
        ),
        ({}, "north 30 50 0.790 0.900 0.050 0.875 south 30 50 0.780 0.900 0.050 0.875 pooled 60 100 0.800"),
        ({}, "One run cannot show that a strategy is better than another"),
        ({"settings": {"calibration.enabled": False}}, "Pooled UAR is 0.800 with 60 labels."),
        ({"settings": {"query.cycles": 9}}, "This is cycle 3 of the 9 planned."),
        (
            {"segments": True},
            "Dice HD95 Dice b HD95 b Dice c HD95 c north 30 50 0.790 12.5 0.790 10.0 0.395 20.0",
        ),
        ({"untested": ("south",)}, "south 30 0 – – – – pooled 60 50"),
        ({"untested": ("north", "south")}, "Trained on 60 labels, with no score: no site has a test set."),
        ({"curve": ()}, "No cycle has finished yet."),
    ],
)
def test_a_runs_summary(make_run, options, expected):
    assert expected in said(make_run(**options))


@pytest.mark.parametrize("call", [report.summary, report.write])
def test_any_other_folder_is_refused_and_left_alone(tmp_path, call):
    with pytest.raises(InputError, match=r"neither run\.json nor benchmark\.json"):
        call(tmp_path)
    assert not list(tmp_path.iterdir())
