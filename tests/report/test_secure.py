"""A report says what the sites kept from the server, and claims nothing about it."""

import pandas as pd
import pytest

from feal import report
from feal.report import diagnostics, results, status, verdict

SITES = "north", "south", "west"


def test_a_secure_run_shows_the_federations_counts_and_no_sites(make_run):
    plain, folder = make_run(sites=SITES), make_run(sites=SITES, secure=True, sharing=())
    assert results.read(folder).acquired().tolist() == [results.read(plain).acquired().sum(axis=0).tolist()]
    page = report.write(folder).read_text("utf-8")
    for text in page, " ".join(report.summary(folder).split()), status.read(folder).text():
        assert "the server has class counts only for all sites together" in text
        assert "Each site keeps its own scores" in text
        assert "no test samples" not in text
    assert not {"sites-by-classes", "site-curves"} & {file.stem for file in folder.glob("figures/*")}
    assert "north" not in (folder / "figures/acquired-classes.svg").read_text("utf-8")
    sites = pd.read_csv(folder / "tables/sites.csv", index_col=0)
    assert sites.loc[list(SITES), ["Test", "UAR"]].isna().all(axis=None)
    assert sites.loc["pooled", ["Labels", "Test", "UAR"]].tolist() == [90, 150, pytest.approx(0.8)]
    assert (status.read(folder).secure, status.read(plain).secure) == (True, False)


@pytest.mark.parametrize("secure", [True, False])
def test_the_range_of_sites_is_said_to_be_of_those_that_share_their_scores(make_run, secure):
    said = " ".join(verdict.of_run(results.read(make_run(sites=SITES, secure=secure, sharing=SITES[:2]))))
    assert "The sites that share their scores range from 0.780 (south) to 0.790 (north)." in said
    assert "west keeps its own scores." in said
    assert ("secure aggregation" in said) == secure


def test_labels_that_are_held_back_count_as_spent_and_are_named(make_run):
    run = results.read(make_run(secure=True, sharing=()))
    run.cycles[-1].holdings["north"].held_back = 3
    assert (run.paid("north"), run.paid("south")) == (33, 30)
    assert "The sites hold back 3 labels from training" in status.of_run(run).text()


def test_a_site_that_missed_the_evaluation_is_not_said_to_keep_its_scores(make_run):
    folder = make_run(sites=SITES, sharing=SITES[:2], absent={"west": ["the evaluation of cycle 3"]})
    said = " ".join(verdict.of_run(results.read(folder)))
    assert "The pooled UAR has no test samples from west." in said
    assert "keeps" not in said


def test_the_bound_of_coarse_bins_stands_beside_its_score_and_is_rounded_up(make_run):
    run = results.read(make_run(secure=True, sharing=()), "ece")
    run.cycles[-1].diagnostics[-1].error_bounds = {"ece": 0.0201, "auroc_far": 0.1}
    assert "Coarse bins can have moved ECE by at most 0.021." in verdict.of_run(run)
    assert results.caveats_of([run]) == ["Coarse bins can have moved ECE by at most 0.021."]


def test_coarse_bins_give_accuracy_only_at_their_own_edges(make_run):
    found = results.read(make_run(curve=(0.5,))).cycles[-1].diagnostics[-1]
    found.confidence = [[30, 0, 0, 10, 0], [12, 0, 0, 8, 0], [15, 0, 0, 9, 0]]
    found.error_bounds = {"ece": 0.1}
    assert [each.tolist() for each in diagnostics.above_thresholds(found)] == [
        [0, 0.6],
        [0.6, 0.9],
        [1, 0.25],
    ]
