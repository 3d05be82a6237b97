"""What stands beside a score, and which means a report does not take."""

import html

import pandas as pd
import pytest

from feal import report
from feal.report import benchmark_tables, comparison, joining, results, status
from feal.storage import store
from feal.storage.folders import RunFolder
from feal.storage.records import Cost

LEAK = "The split leaks: 9 of 50 test samples <share> a patient."
FINALS = {"random": [0.6, 0.62], "margin": [0.7, 0.73]}


def edit(file, change):
    change(content := store.read_json(file))
    store.write_json(file, content)


def leaking(folder):
    for file in folder.rglob("run.json"):
        edit(file, lambda run: run.update(caveats=[LEAK]))
    return folder


def test_a_caveat_stands_beside_every_score_of_a_run(make_run):
    folder = leaking(make_run())
    edit(folder / "cycles/3.json", lambda cycle: cycle["holdings"]["north"].update(disputed=3))
    now, page = status.read(folder), html.unescape(report.write(folder).read_text())
    assert (now.caveats[0], now.disputed) == (LEAK, 3)
    for text in now.text(), " ".join(report.summary(folder).split()), page:
        assert LEAK in text
        assert "leaves out 3 audit samples waiting for review" in text
    for name in "sites", "cycles", "classes":
        assert pd.read_csv(folder / f"tables/{name}.csv").Caveat.str.startswith(LEAK).all()
        assert r"9 of 50 test samples \textless{}share" in (folder / f"tables/{name}.tex").read_text()


def test_a_benchmark_has_its_trials_caveats_and_no_mean_of_a_site_that_is_dealt_anew(make_benchmark):
    folder = leaking(make_benchmark(FINALS, sites=("site-1", "site-2"), settings={"data.source": "a.csv"}))
    for seed, file in enumerate(sorted(folder.rglob("run.json"))):
        edit(file, lambda run, seed=seed: run["experiment"].update(seed=seed % 2))
    report.write(folder)
    assert LEAK in report.summary(folder)
    for name in "strategies", "across-sites", "budgets":
        assert set(pd.read_csv(folder / f"tables/{name}.csv").Caveat) == {LEAK}
    assert not [*folder.glob("tables/sites.*"), *folder.glob("figures/site-*")]
    runs = results.read(folder).finished[""]
    together = joining.Joining("", {"federated": runs["margin"], "local": runs["random"]})
    assert {row: gain.estimate.mean for row, gain in together.gains.items()} == {
        "the mean of the sites": pytest.approx(0.105)
    }


@pytest.mark.parametrize(("source", "sites"), [("digits", ("site-1", "site-2")), ("a.csv", ("x", "y"))])
def test_sites_that_stay_the_same_are_not_taken_for_dealt_ones(make_run, source, sites):
    folders = [make_run(sites=sites, settings={"data.source": source, "seed": seed}) for seed in (0, 1)]
    runs = dict(enumerate(map(results.Run.read, folders)))
    assert list(joining.Joining("", {"federated": runs, "local": runs}).gains) == list(sites)


def test_the_traffic_of_evaluation_is_apart_from_trainings(make_benchmark):
    folder = make_benchmark({"random": [0.6]})
    costs = {"train": Cost(bytes_from_sites=10**6), "evaluate": Cost(bytes_from_sites=9 * 10**6)}
    spent = {phase: cost.model_dump() for phase, cost in costs.items()}
    edit(RunFolder(folder / "trials/0").cycle_file(1), lambda cycle: cycle.update(costs=spent))
    header, (row,) = benchmark_tables.costs(comparison.comparisons(results.read(folder))[0]).csv()
    assert [row[header.index(f"MB from sites, {part}")] for part in ("training", "evaluation")] == [1, 9]


@pytest.mark.parametrize(("patients", "kept"), [(None, True), (100, True), (20, False)])
def test_intervals_that_counted_samples_say_so_and_go_once_patients_repeat(make_run, patients, kept):
    folder = make_run(intervals={"uar": (0.7, 0.9)}, patients=patients)
    edit(folder / "cycles/1.json", lambda cycle: cycle.update(intervals={"uar": (0.45, 0.55)}))
    now = status.read(folder)
    assert [point.scores[0].low for point in now.curve] == [0.45 if kept else None, None, 0.7]
    for text in now.text(), " ".join(report.summary(folder).split()):
        assert ("counted samples" in text) == (patients is None)
