"""What a benchmark answers beyond "which strategy?": sharing, unseen sites, and several data sets."""

import made_up
import pandas as pd
import pytest
from scipy import stats

from feal import report

pytestmark = pytest.mark.slow


def finals(study, **equal):
    rows = study.metrics().astype({"value": float}).query("metric == 'uar' and calibrated == 'true'")
    rows = rows[rows.cycle == rows.cycle.max()]
    for column, value in equal.items():
        rows = rows[rows[column] == value]
    return rows


def table(study, name):
    report.write(study.folder / "out")
    found = pd.read_csv(study.folder / f"out/tables/{name}.csv")
    return found.set_index(found.columns[0])


@pytest.mark.parametrize("as_methods", [False, True])
def test_sites_that_are_dealt_anew_are_told_together_whether_joining_was_worth_it(study, as_methods):
    one_cycle = {"query.cycles": 1, "query.budget": 24}
    ways = "federated", "local", "central"
    if as_methods:
        study.run(None, seeds=3, methods={way: {"train.sharing": way} for way in ways}, settings=one_cycle)
    else:
        study.run("feal", seeds=3, vary=[f"train.sharing={','.join(ways)}"], settings=one_cycle)
    column = "strategy" if as_methods else "train.sharing"
    scores = finals(study).query("site != ''").pivot(index=["site", "seed"], columns=column, values="value")
    found = table(study, "joining-1")
    expected = [(scores.federated - scores.local).mean(), scores.central.mean(), 24]
    assert found.index.tolist() == ["the mean of the sites"]
    assert found[["Gain", "All data pooled", "Labels alone"]].iloc[0].tolist() == pytest.approx(expected)
    assert "joining the federation" in report.summary(study.folder / "out")


def test_leaving_each_site_out_gives_the_mean_of_the_unseen_sites(study):
    made_up.table(study.folder)
    study.run(seeds=2, vary=["data.hold_out=s0,s1,s2"], settings={"query.cycles": 2, "data.sites": None})
    rows = finals(study)
    unseen = rows[rows.site == rows["data.hold_out"]].groupby("strategy").value.mean()
    assert table(study, "unseen-sites")["Mean of unseen sites"].to_dict() == pytest.approx(unseen.to_dict())
    assert "Leave one site out" in report.summary(study.folder / "out")


def test_several_data_sets_give_mean_ranks_and_a_latex_table(study):
    (study.folder / "table.csv").rename(study.folder / "first.csv")
    data = [str(study.folder / "first.csv"), str(made_up.table(study.folder, apart=1))]
    study.run("feal,random,coreset", seeds=2, data=data, settings={"query.cycles": 2})
    means = finals(study, site="").groupby(["strategy", "data.source"]).value.mean().unstack()
    ranks = stats.rankdata(-means.round(12), axis=0).mean(axis=1)
    assert table(study, "data-sets")["Mean rank"][means.index].tolist() == pytest.approx(ranks)
    for name in "data-sets", "setting-1-budgets":
        assert r"\textbf{" in (study.folder / f"out/tables/{name}.tex").read_text()
