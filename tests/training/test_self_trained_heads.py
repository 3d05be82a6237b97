"""`model.self_training` under a trained head."""

import made_up
import numpy as np
import pandas as pd
import pytest
from faults import study
from made_up import pooled, run
from sklearn.metrics import balanced_accuracy_score
from torch import nn

import feal
from feal.annotation.labels import Labelled
from feal.assembly.networks import runner_for
from feal.methods import pseudo_labels
from feal.site import policy, simulated_sites
from feal.storage.site_state import SiteState
from feal.training import self_training
from feal.training.fast.dense import Dense
from feal.training.self_training import SCALES
from feal.training.trainer import Trainer

PERSONAL = {"model.frozen": True, "model.personalise": True, "query.cycles": 1, "query.budget": 12}
PERSONAL |= {
    "train.rounds": 8,
    "train.learning_rate": 0.03,
    "train.weight_decay": 0.05,
    "query.strategy": "margin",
}


def clusters(folder):
    """Two classes lie apart along one direction of many, which a few labels point out only roughly."""
    rows = pd.read_csv(source := made_up.table(folder, rows=900, shares=(0.5, 0.5), apart=0))
    noise = np.random.default_rng(1).normal(size=(len(rows), 100))
    features = pd.DataFrame(noise + 0.45 * (rows.label == "c0").to_numpy()[:, None]).add_prefix("f")
    rows.drop(columns=list("uvwxyz")).join(features).to_csv(source, index=False)
    return source


def flat(shape):
    return nn.Flatten()


def decided(folder):
    return next(d for d in folder.cycles()[-1].decisions if d.setting == "model.self_training")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return clusters(tmp_path_factory.mktemp("clusters"))


@pytest.mark.parametrize("head", ["edl", pytest.param("softmax", marks=pytest.mark.slow)])
def test_the_pool_improves_the_personal_heads_and_changes_nothing_else(source, tmp_path, head):
    settings = PERSONAL | {"model.head": head}
    plain = run(source, tmp_path / "plain", settings)
    taught = run(source, tmp_path / "taught", settings | {"model.self_training": "auto"})
    assert decided(taught).choice is True
    assert decided(taught).evidence["labels"] == 36
    assert pooled(taught, "uar") > pooled(plain, "uar") + 0.02
    assert pooled(taught, "ece") < pooled(plain, "ece") + 0.02

    assert taught.cycles()[-1].omega == plain.cycles()[-1].omega
    assert study.read(taught.site("s0") / "labels.csv") == study.read(plain.site("s0") / "labels.csv")
    np.testing.assert_equal(taught.model()[1], plain.model()[1])
    test = pd.read_csv(source).query("site == 's0' and split == 'test'")
    predicted = feal.load(taught.path, site="s0").predict(test).prediction
    assert balanced_accuracy_score(test.label, predicted) == pytest.approx(pooled(taught, "uar", "s0"))


def test_the_labels_keep_it_off_where_the_clusters_are_not_the_classes(tmp_path):
    """A rare class is the tail of one cloud. Pseudo-labels that level the classes push its border inwards."""
    rows = pd.read_csv(source := made_up.table(tmp_path, rows=600, apart=0))
    rows.assign(label=np.where(rows.u > 0.8, "high", "low")).to_csv(source, index=False)
    settings = PERSONAL | {"query.budget": 40, "train.oversample": False}
    plain = run(source, tmp_path / "plain", settings)
    auto = run(source, tmp_path / "auto", settings | {"model.self_training": "auto"})
    assert decided(auto).choice is False
    assert decided(auto).evidence["with"] < decided(auto).evidence["without"]
    np.testing.assert_equal(*(SiteState(folder.site("s0")).personal(1) for folder in (auto, plain)))


@pytest.mark.slow
def test_under_masks_it_needs_no_consent_to_sums_of_features(source, tmp_path):
    folder = run(source, tmp_path / "run", PERSONAL | {"model.self_training": True, "privacy.secure": True})
    assert decided(folder).evidence["with"] > decided(folder).evidence["without"]
    assert not policy.sums_features(simulated_sites(folder.run().experiment, folder.path)["s0"].method)


@pytest.mark.slow
def test_a_run_that_stops_and_whose_sites_start_anew_gives_the_same_bytes(tmp_path):
    source = study.write(tmp_path / "table.csv", study.rows())
    settings = PERSONAL | {
        "model.self_training": True,
        "query.cycles": 2,
        "query.budget": 6,
        "train.rounds": 2,
    }
    experiment = feal.Experiment.load(None, made_up.quick(settings | {"data.source": source}))
    study.run(experiment, tmp_path / "a", until=1)
    assert study.run_through(study.afresh, experiment, tmp_path / "a") == study.run(
        experiment, tmp_path / "b"
    )


@pytest.mark.parametrize(("lost", "won", "on"), [(0, 1, True), (10, 6, True), (11, 5, False), (0, 0, False)])
def test_it_is_on_unless_it_loses_by_more_than_a_standard_error(lost, won, on):
    right = np.array([[1] * (20 + lost) + [0] * won, [1] * 20 + [0] * lost + [1] * won])
    assert self_training.decided(right.shape[1], right @ right.T, 1.0, always=False).choice is on


def test_sites_with_too_few_labels_to_try_it_or_with_no_pool_left_go_on(tmp_path):
    source = study.write(tmp_path / "table.csv", study.rows(pool=4))
    settings = PERSONAL | {"model.self_training": True, "query.cycles": 2, "query.budget": 2}
    first, last = run(source, tmp_path / "run", settings).cycles()
    assert first.decisions[0].evidence == {"labels": 0, "with": 0, "without": 0, "error": 0, "scale": 1}
    assert last.decisions[0].evidence["with"] == last.decisions[0].evidence["without"] > 0


def test_an_epoch_is_a_quarter_real_and_levels_the_predicted_classes():
    guessed = np.repeat([0, 1, 2], [900, 100, 1])
    epoch = self_training.mixed(
        np.arange(40_000) % 50, 50 + np.arange(1001), guessed, np.random.default_rng(0)
    )
    assert (len(epoch), np.count_nonzero(epoch < 50)) == (40_000, 10_000)
    expected = np.array([900 / 905, 100 / 105, 1 / 6])
    drawn = np.bincount(guessed[epoch[epoch >= 50] - 50]) / 30_000
    np.testing.assert_allclose(drawn, expected / expected.sum(), atol=0.01)


def test_folds_keep_patients_whole_and_share_out_each_class():
    rng = np.random.default_rng(0)
    patients = rng.permutation(np.repeat(np.arange(18), 2))
    labels = patients % 3
    fold_of = self_training.folds(Labelled(type("Samples", (), {"groups": patients}), labels))
    assert pd.Series(fold_of).groupby(patients).nunique().max() == 1
    assert (pd.crosstab(fold_of, labels).to_numpy() == 4).all()


def test_the_scale_takes_back_the_confidence_that_no_hits_bear_out():
    confidence = np.array([50 + 20 * SCALES, 50 + 40 * SCALES])
    assert self_training.best_scale(np.array([60, 60]), confidence) == 0.5
    assert self_training.best_scale(np.array([60, 85]), confidence) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model.personalise": False}, "model.personalise"),
        ({"model.frozen": False}, "model.frozen"),
        ({"model.head": "postnet"}, "edl"),
    ],
)
def test_it_is_refused_where_it_cannot_act(source, tmp_path, change, cause):
    with pytest.raises(feal.InputError, match=f"model.self_training = true has no effect.*{cause}"):
        run(source, tmp_path / "run", PERSONAL | {"model.self_training": True} | change)


@pytest.mark.slow
def test_with_a_choice_of_views_the_fast_path_gives_autograds_heads(tmp_path, monkeypatch):
    source = made_up.pictures(tmp_path, size=4)
    settings = PERSONAL | {"model.backbone": flat, "model.views": "hits", "model.self_training": True}
    settings |= {"query.budget": 6, "train.rounds": 2}
    fast = run(source, tmp_path / "fast", settings)
    assert Dense.of(runner_for(fast.run().experiment, fast.run().agreed).shared)
    monkeypatch.setattr(Trainer, "_dense", property(lambda _: None))
    slow = run(source, tmp_path / "slow", settings)
    assert fast.model()[1]["backbone.chosen_views"].argmax() > 0
    np.testing.assert_equal(*(SiteState(folder.site("s0")).personal(1) for folder in (fast, slow)))


def test_in_an_open_set_samples_like_the_unknown_ones_get_no_pseudo_label(tmp_path, monkeypatch):
    source, seen = made_up.table(tmp_path, shares=(0.3, 0.3, 0.4), apart=12, sites=1), []
    surest = pseudo_labels.surest
    monkeypatch.setattr(pseudo_labels, "surest", lambda z, share: seen.append(len(z)) or surest(z, share))
    folder = run(source, tmp_path / "run", PERSONAL | {"model.self_training": True, "data.unknown": ["c2"]})
    asked = pd.read_csv(folder.site("s0") / "labels.csv").id
    unasked = pd.read_csv(source).query("split == 'train' and id not in @asked")
    assert len(asked) == 12
    assert set(seen) == {(unasked.label != "c2").sum()}
