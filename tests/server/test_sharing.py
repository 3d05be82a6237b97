"""The baselines of a federation, an unseen site, and wrong labels."""

import made_up
import numpy as np
import pandas as pd
import pytest
from faults.study import quick_first

import feal
from feal.site import real_site

pytestmark = pytest.mark.slow

HEADS = [{}, {"model.head": "analytic", "model.personalise": True}]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return made_up.table(tmp_path_factory.mktemp("table"), apart=1.5)


def read(folder, site, name):
    return pd.read_csv(folder.site(site) / f"{name}.csv")


def same_weights(first, second):
    np.testing.assert_equal(first.model()[1], second.model()[1])


@pytest.mark.parametrize("budget", quick_first([12, "7%"]))
def test_the_three_ways_share_their_test_samples_and_their_total(table, tmp_path, budget):
    runs = [
        made_up.run(
            table, tmp_path / way, {"train.sharing": way, "data.split": "none", "query.budget": budget}
        )
        for way in ("federated", "local", "central")
    ]
    assert len({tuple(cycle.labels for cycle in run.cycles()) for run in runs}) == 1
    for site in "s0", "s1", "s2":
        first, *others = (read(run, site, "predictions") for run in runs)
        for other in others:
            pd.testing.assert_frame_equal(first[["cycle", "id", "label"]], other[["cycle", "id", "label"]])
            assert not np.allclose(first.probability_c0, other.probability_c0)
    for run in runs:
        assert {score.site for score in run.cycles()[-1].scores} == {"", "s0", "s1", "s2"}
        rows = pd.concat(read(run, site, "predictions") for site in ("s0", "s1", "s2")).query("cycle == 2")
        assert made_up.pooled(run, "accuracy") == pytest.approx((rows.label == rows.prediction).mean())


def test_central_with_one_site_is_federated(table, tmp_path):
    one = {"data.only_sites": ["s1"]}
    same_weights(
        *(made_up.run(table, tmp_path / w, one | {"train.sharing": w}) for w in ("federated", "central"))
    )


@pytest.mark.parametrize("settings", quick_first([*HEADS, {"train.restart": False}]), ids=str)
def test_a_site_alone_has_the_run_that_it_would_have_without_the_others(table, tmp_path, settings):
    experiment = feal.Experiment.load(None, made_up.quick(settings | {"data.source": table}))
    local = experiment.updated({"train.sharing": "local"})
    feal.engines.execute(local, tmp_path / "local", feal.progress.silent, until=1)
    alone = made_up.run(table, tmp_path / "local", settings | {"train.sharing": "local"})
    only = made_up.run(table, tmp_path / "only", settings | {"data.only_sites": ["s1"]})
    same_weights(alone.local_only("s1"), only)
    for name in "labels", "predictions":
        pd.testing.assert_frame_equal(read(alone, "s1", name), read(only, "s1", name))
    given = [feal.load(run.path, site="s1").predict(table) for run in (alone, only)]
    pd.testing.assert_frame_equal(*given)
    with pytest.raises(feal.InputError, match=r"trained alone.*s0, s1, s2"):
        feal.load(alone.path)
    assert "Pooled UAR" in feal.engines.conclude(alone.path)


def test_sites_alone_wait_for_their_annotators_together(table, tmp_path):
    unlabelled = pd.read_csv(table).assign(label=lambda rows: rows.label.where(rows.split == "test"))
    unlabelled.to_csv(tmp_path / "open.csv", index=False)
    with pytest.raises(feal.WaitingForLabels, match=r"(?s)s0: 12 to.*sites/s1/queue.*s2: 12 to"):
        made_up.run(
            tmp_path / "open.csv", tmp_path / "run", {"train.sharing": "local", "query.oracle": "human"}
        )


def test_a_real_centre_refuses_central(table, tmp_path):
    experiment = feal.Experiment.load(None, {"train.sharing": "central"})
    with pytest.raises(feal.InputError, match="a real centre refuses it"):
        real_site("a", experiment, str(table), tmp_path)


@pytest.mark.parametrize(
    "settings", quick_first([*HEADS, {"query.strategy": "bait"}, {"train.sharing": "central"}]), ids=str
)
def test_nothing_of_a_held_out_site_reaches_training_or_the_pooled_score(table, tmp_path, settings):
    rows = pd.read_csv(table)
    rows.loc[rows.site == "s2", list("uvw")] += 50
    rows.to_csv(tmp_path / "shifted.csv", index=False)
    held = made_up.run(tmp_path / "shifted.csv", tmp_path / "held", settings | {"data.hold_out": "S2"})
    without = made_up.run(table, tmp_path / "without", settings | {"data.only_sites": ["s0", "s1"]})
    same_weights(held, without)
    assert held.run().agreed == without.run().agreed
    assert [score for score in held.cycles()[-1].scores if score.site != "s2"] == without.cycles()[-1].scores
    scored = read(held, "s2", "predictions").query("cycle == 2")
    assert len(scored) == 120
    assert made_up.pooled(held, "accuracy", "s2") == pytest.approx((scored.label == scored.prediction).mean())
    assert "s2, held out" in feal.engines.conclude(held.path)


def test_a_site_of_images_is_held_out_of_segmentation(tmp_path):
    source = made_up.pictures(tmp_path, masks=True)
    held = made_up.run(source, tmp_path / "held", {"data.hold_out": "s1", "query.budget": 4})
    same_weights(held, made_up.run(source, tmp_path / "only", {"data.only_sites": ["s0"], "query.budget": 4}))
    assert made_up.pooled(held, "dice", "s1") != made_up.pooled(held, "dice")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.hold_out": "s7"}, "data.hold_out names 's7', which is not a site"),
        ({"data.hold_out": "s0", "data.only_sites": ["s0"]}, "no other site is left"),
        ({"data.hold_out": "s0", "train.sharing": "local"}, "no model would serve"),
        ({"query.noise": 0.1, "query.oracle": "human"}, "for simulated labels"),
    ],
)
def test_what_cannot_be_done_is_refused(table, tmp_path, settings, message):
    with pytest.raises(feal.InputError, match=message):
        made_up.run(table, tmp_path / "run", settings)


def test_a_sample_gets_the_same_wrong_label_whoever_asks(table, tmp_path):
    def labels(name, sites, settings):
        run = made_up.run(table, tmp_path / name, {"query.noise": 0.3, "query.budget": 30} | settings)
        return run, pd.concat(read(run, site, "labels") for site in sites).set_index("id").label

    truth, sites = pd.read_csv(table).set_index("id").label, ["s0", "s1", "s2"]
    run, first = labels("feal", sites, {})
    assert 0.2 < (first != truth[first.index]).mean() < 0.4
    assert run.cycles()[-1].fitted_counts() == first.value_counts().sort_index().tolist()
    tested = read(run, "s0", "predictions")
    assert tested.label.tolist() == truth[tested.id].tolist()
    for _, other in (
        labels("random", sites, {"query.strategy": "random"}),
        labels("central", ["central"], {"train.sharing": "central"}),
    ):
        both = first.index.intersection(other.index)
        assert 60 < len(both) < len(first)
        assert first[both].equals(other[both])


def test_sites_alone_may_differ_in_their_categories(table, tmp_path):
    rows = pd.read_csv(table)
    rows.assign(ward=rows.site).to_csv(tmp_path / "wards.csv", index=False)
    run = made_up.run(
        tmp_path / "wards.csv", tmp_path / "run", {"train.sharing": "local", "model.head": "analytic"}
    )
    assert run.local_only("s0").run().agreed.shape < run.run().agreed.shape
    assert made_up.pooled(run, "accuracy") > 0.6
