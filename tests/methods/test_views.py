"""`model.views` and `query.first`, in whole runs."""

import made_up
import numpy as np
import overdue
import pandas as pd
import pytest
from federation.centres import Centres
from made_up import pooled, run
from PIL import Image
from sklearn.linear_model import Ridge
from torch import nn

import feal
from feal.engines.flower.deadline import in_time
from feal.federation.messages import Failure
from feal.methods.analytic import hits
from feal.models import feature_augmentation
from feal.site import simulated_sites


def flat(shape):
    return nn.Flatten()


def drawings(folder, shapes):
    """Each class is one of `shapes`, under heavy noise."""
    rng, rows = np.random.default_rng(0), []
    for i in range(240):
        image = 100 + 40 * shapes[i % 2] + rng.normal(0, 30, (8, 8))
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(folder / f"{i}.png")
        rows.append({"path": f"{i}.png", "label": f"c{i % 2}", "site": f"s{i // 2 % 2}"})
    pd.DataFrame(rows).assign(split=np.where(np.arange(240) < 120, "train", "test")).to_csv(
        folder / "manifest.csv", index=False
    )
    return folder / "manifest.csv"


ROW, COLUMN = np.indices((8, 8)) - 3.5
SHAPES = {
    "none": [COLUMN < 0, COLUMN > 0],
    "mirror": [(ROW < -2) & (abs(COLUMN) < 3), (ROW > 2) & (abs(COLUMN) < 3)],
    "all": [np.hypot(ROW, COLUMN) < 1.6, np.hypot(ROW, COLUMN) > 4.4],
}


@pytest.mark.parametrize(("head", "views"), [("analytic", "auto"), ("edl", "auto"), ("edl", "hits")])
@pytest.mark.parametrize(
    "symmetry", ["mirror", *(pytest.param(s, marks=pytest.mark.slow) for s in ("none", "all"))]
)
def test_auto_averages_over_the_symmetries_that_keep_the_class(tmp_path, symmetry, head, views):
    source = drawings(tmp_path, SHAPES[symmetry])
    settings = {"model.backbone": flat, "model.frozen": True, "model.head": head, "query.budget": 30}
    settings |= {"train.rounds": 8, "train.learning_rate": 0.05, "query.strategy": "random"}
    folder = run(source, tmp_path / "auto", settings | {"model.views": views})
    assert feature_augmentation.CANDIDATES[feature_augmentation.chosen(folder.model()[1])] == symmetry
    assert pooled(folder, "uar") > 0.9

    test = pd.read_csv(source).query("split == 'test'")
    found = feal.load(folder.path, backbone=flat).predict(source).set_index("id").prediction[test.path]
    assert np.mean(found.to_numpy() == test.label) == pytest.approx(pooled(folder, "accuracy"))


@pytest.mark.parametrize(("head", "views"), [("analytic", "auto"), ("edl", "hits")])
def test_views_that_are_not_chosen_cost_only_the_labelled_images(tmp_path, monkeypatch, head, views):
    source, events = drawings(tmp_path, SHAPES["mirror"]), []
    settings = {"model.backbone": flat, "model.frozen": True, "model.head": head, "model.views": views}
    settings |= {"query.budget": 25, "query.cycles": 2, "query.strategy": "margin", "model.personalise": True}
    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "lazy"))
    lazy = run(source, tmp_path / "a", settings, events.append)
    computed = [event.total for event in events if event.is_features and event.done == event.total]
    assert computed[0] == 240
    assert sum(computed) == 2 * 240 + 3 * 100

    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "eager"))
    everything = simulated_sites(lazy.run().experiment, tmp_path / "b")["s0"].data.dataset.everything()
    everything.in_view(1).in_view(2)
    monkeypatch.setattr("feal.data.samples.Samples.in_view", lambda samples, view: samples)
    eager = run(source, tmp_path / "b", settings)
    for file in "metrics.csv", "sites/s0/predictions.csv", "sites/s1/labels.csv":
        assert (lazy.path / file).read_text() == (eager.path / file).read_text()


@pytest.mark.slow
def test_centres_that_run_out_of_time_over_their_features_are_asked_until_they_have_them(tmp_path):
    """A centre that is interrupted opens anew, and so has lost the nonce of its masks."""
    settings = made_up.quick(overdue.SETTINGS | {"query.budget": 40, "query.cycles": 1})
    experiment = feal.Experiment.load(None, settings | {"data.source": drawings(tmp_path, SHAPES["all"])})
    hurried, calm = (
        Centres(experiment, tmp_path / name, all={"min_centres": 2, "analytic": True}) for name in "ab"
    )

    def under_a_deadline(name, site, request):
        try:
            with in_time(3600, lambda: hurried.restart(name)):
                return site.handle(request)
        except feal.FealError as error:
            return Failure.of(error)

    assert hurried.run(under_a_deadline) == calm.run()
    assert len(hurried.replies(Failure)) > 4


def test_the_hits_are_those_of_a_ridge_that_is_fitted_without_each_label(tmp_path):
    settings = {"model.backbone": flat, "model.frozen": True, "model.views": "hits", "query.cycles": 1}
    folder = run(drawings(tmp_path, SHAPES["none"]), tmp_path / "run", settings | {"train.rounds": 1})
    experiment = feal.Experiment.load(None, settings | {"data.source": tmp_path / "manifest.csv"})
    site = simulated_sites(experiment, folder.path)["s0"]
    labelled = site.labels(1).training
    y, right = labelled.targets, []
    weights = len(y) / 2 / np.bincount(y)[y]
    for x in np.hsplit(labelled.samples.batch(np.arange(len(y)), site.schema).numpy(), 3):
        x = np.hstack([x, np.ones((len(y), 1))])
        ridge = Ridge(hits.RIDGE * x.shape[1], fit_intercept=False)
        fits = (ridge.fit(x[k], np.eye(2)[y[k]], weights[k]) for k in ~np.eye(len(y), dtype=bool))
        right.append([fit.predict(x[[i]]).argmax() == y[i] for i, fit in enumerate(fits)])
    right = np.array(right, int)
    assert right[0].sum() > right[2].sum()
    assert site.handle(hits.CountHits(cycle=1)).arrays["hits"].tolist() == (right @ right.T).tolist()


@pytest.mark.parametrize(("fewer", "view"), [(3, 2), (5, 0)])
def test_more_views_win_unless_they_have_clearly_fewer_hits(fewer, view):
    """The first view alone gets `6 + fewer` labels right, and the others alone get 6."""
    right = np.array([[1] * (26 + fewer) + [0] * 6, *[[1] * 20 + [0] * (6 + fewer) + [1] * 6] * 2])
    assert hits.best_view(right @ right.T) == view


def test_a_view_that_changes_the_class_loses_it(tmp_path):
    settings = {
        "model.backbone": flat,
        "model.frozen": True,
        "model.head": "analytic",
        "model.views": "mirror",
    }
    assert pooled(run(drawings(tmp_path, SHAPES["none"]), tmp_path / "run", settings), "uar") < 0.65


@pytest.mark.slow
def test_a_covering_first_batch_meets_every_cluster_and_is_shared_by_the_strategies(tmp_path):
    source = made_up.table(tmp_path, shares=[1 / 6] * 6, apart=30, sites=2)
    settings = made_up.QUICK | {"data.source": source, "query.budget": 6, "query.first": "coverage"}
    feal.compare(
        feal.Experiment.load(None, settings), tmp_path / "b", strategies=["random", "margin"], seeds=1
    )
    at_random = run(source, tmp_path / "run", settings | {"query.first": "random"})

    def first(folder):
        return [pd.read_csv(file).query("cycle == 1") for file in sorted(folder.glob("sites/*/labels.csv"))]

    one, other = (first(tmp_path / f"b/trials/{name}/seed-0") for name in ("random", "margin"))
    assert [batch.id.tolist() for batch in one] == [batch.id.tolist() for batch in other]
    assert [batch.label.nunique() for batch in one] == [6, 6]
    assert min(batch.label.nunique() for batch in first(at_random.path)) < 6


def test_frozen_features_are_made_anew_for_other_weights(tmp_path, monkeypatch):
    source = made_up.pictures(tmp_path)
    (tmp_path / "own.py").write_text(
        "import os, torch\n\ndef body(shape):\n    torch.manual_seed(int(os.environ['WEIGHTS']))\n"
        "    return torch.nn.Conv2d(3, 4, 3)\n"
    )
    settings, means = (
        {"model.backbone": f"{tmp_path / 'own.py'}:body", "model.frozen": True, "query.cycles": 1},
        [],
    )
    for number, seed in enumerate("010"):
        monkeypatch.setenv("WEIGHTS", seed)
        means.append(run(source, tmp_path / str(number), settings).run().agreed.columns[0].mean)
    assert means[0] == means[2] != means[1]
