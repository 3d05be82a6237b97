"""`model.personalise`: each site's own model."""

import made_up
import numpy as np
import pandas as pd
import pytest
from faults import study
from made_up import pooled, run
from scipy import linalg
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score
from typer.testing import CliRunner

import feal
from feal.cli.commands import app
from feal.federation.messages import decode, encode
from feal.maths.arrays import summed
from feal.methods.analytic import personal, ridge
from feal.storage.site_state import SiteState

SHARED_RIDGE, PERSONAL_RIDGE = 3.0, 7.0


def three_sites(samples, width):
    rng, sites = np.random.default_rng(0), []
    for site in range(3):
        labels = rng.integers(3, size=samples + site)
        x = ridge.with_bias(rng.normal(site, 1 + site, (len(labels), width)) + labels[:, None])
        scale = personal.site_scale(x.sum(axis=0), (x**2).sum(axis=0))
        weights, groups = rng.uniform(0.5, 2, 3), 100 * site + rng.integers(samples, size=len(labels))
        sites.append(personal.PersonalRegression(x, labels, weights, scale, PERSONAL_RIDGE, groups=groups))
    return sites


def as_one_regression(sites):
    """Each site's features once in columns that all share, and once in columns of its own."""
    rows = [site.x * site.scale for site in sites]
    design = np.hstack([np.vstack(rows) / SHARED_RIDGE**0.5, linalg.block_diag(*rows) / PERSONAL_RIDGE**0.5])
    targets = np.eye(3)[np.concatenate([site.labels for site in sites])]
    return design, targets, np.concatenate([site.weights[site.labels] for site in sites])


@pytest.mark.parametrize("size", [(15, 4), (6, 20)])
def test_the_sites_sums_give_the_pooled_solution_and_its_leave_one_out(size):
    sites = three_sites(*size)
    sums = summed(site.moments() for site in sites)
    spectrum = ridge.Spectrum.of(sums["gram"], sums["cross"])
    design, targets, weights = as_one_regression(sites)

    def fit(rows):
        return Ridge(1.0, fit_intercept=False).fit(design[rows], targets[rows], weights[rows])

    everyone = np.arange(len(design))
    expected = fit(everyone).predict(design)
    found = np.vstack([site.x @ site.solution(spectrum.solution(SHARED_RIDGE)) for site in sites])
    np.testing.assert_allclose(found, expected, atol=1e-7)
    on_true_class = spectrum.on_true_class(SHARED_RIDGE) + sums["own"]
    np.testing.assert_allclose(on_true_class, weights @ (expected * targets), atol=1e-7)

    patients = np.concatenate([site.groups for site in sites])
    refitted = [fit(patients != patients[row]).predict(design[[row]])[0] for row in everyone]
    left_out = np.vstack([site.left_out(spectrum, np.array([SHARED_RIDGE]))[0] for site in sites])
    np.testing.assert_allclose(left_out, refitted, atol=1e-7)


def test_levelled_classes_weigh_the_same_over_the_federation():
    counts = np.array([[30, 0, 2, 0], [1, 9, 2, 0]])
    levelled = (counts * personal.levelling(counts)).sum(axis=0)
    mass = levelled * personal.class_weights(counts.sum(axis=0), levelled)
    np.testing.assert_allclose(mass, [44 / 3] * 3 + [0])


@pytest.fixture(scope="module")
def at_odds(tmp_path_factory):
    """One of three sites has the names of two classes the other way round, which no shared model can suit."""
    file = made_up.table(tmp_path_factory.mktemp("odds"), rows=600, shares=(0.5, 0.5), apart=4)
    rows = pd.read_csv(file)
    rows.loc[rows.site == "s0", "label"] = rows.label.map({"c0": "c1", "c1": "c0"})
    rows.to_csv(file, index=False)
    return file


HEADS = {
    "analytic": {"model.head": "analytic"},
    "edl": {"train.epochs": 100, "train.learning_rate": 0.03, "train.rounds": 2, "model.width": 16},
}
QUICK_AND_SLOW = ["analytic", pytest.param("edl", marks=pytest.mark.slow)]


@pytest.mark.parametrize("head", QUICK_AND_SLOW)
def test_a_site_that_differs_gains_and_predicts_with_the_model_that_was_scored(at_odds, tmp_path, head):
    settings = HEADS[head] | {"query.budget": 30, "query.strategy": "margin"}
    plain = run(at_odds, tmp_path / "plain", settings)
    own = run(at_odds, tmp_path / "own", settings | {"model.personalise": True})
    assert pooled(plain, "uar", "s0") < 0.7 < 0.8 < pooled(own, "uar", "s0")
    assert study.read(own.site("s0") / "labels.csv") != study.read(plain.site("s0") / "labels.csv")

    test = pd.read_csv(at_odds).query("site == 's0' and split == 'test'")
    predicted = feal.load(own.path, site="s0").predict(test).prediction
    assert balanced_accuracy_score(test.label, predicted) == pytest.approx(pooled(own, "uar", "s0"))
    by_folder = feal.load(own.path, site=own.site("s0")).predict(test).prediction
    assert by_folder.tolist() == predicted.tolist()
    with pytest.warns(UserWarning, match="'elsewhere' took no part"):
        outsider = feal.load(own.path, site="elsewhere")
    pd.testing.assert_frame_equal(outsider.predict(test), feal.load(own.path).predict(test))
    assert balanced_accuracy_score(test.label, outsider.predict(test).prediction) < 0.5

    test.to_csv(tmp_path / "new.csv", index=False)
    words = ["predict", own.path, tmp_path / "new.csv", "--site", "s0", "--out", tmp_path / "p.csv"]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    assert pd.read_csv(tmp_path / "p.csv").prediction.tolist() == predicted.tolist()


@pytest.mark.parametrize("head", QUICK_AND_SLOW)
def test_the_personal_part_stays_at_its_site_and_survives_a_new_process(at_odds, tmp_path, head):
    experiment, sent = study.experiment(at_odds, HEADS[head] | {"model.personalise": True}), []

    def listening(name, site, request):
        reply = study.afresh(name, site, request)
        sent.extend([*request.arrays.values(), *reply.arrays.values()])
        return reply

    assert study.run_through(listening, experiment, tmp_path / "a") == study.run(experiment, tmp_path / "b")
    kept = [array for array in SiteState(tmp_path / "a/sites/s0").personal(2).values() if array.ndim == 2]
    assert kept
    assert not [own for own in kept for array in sent if array.shape == own.shape and np.allclose(array, own)]


def test_own_normalisation_layers_are_all_that_differs(tmp_path):
    source = made_up.pictures(tmp_path)
    folder = run(source, tmp_path / "run", {"model.personalise": "norm", "model.width": 8, "query.cycles": 1})
    shared, own = folder.model()[1], SiteState(folder.site("s0")).personal(1)
    assert {array.ndim for array in own.values()} == {1}
    assert not any(name.startswith("head.") for name in own)
    assert all((array != shared[name]).any() for name, array in own.items())
    with pytest.raises(feal.InputError, match="no normalisation layers"):
        run(made_up.table(tmp_path), tmp_path / "mlp", {"model.personalise": "norm"})


@pytest.mark.slow
def test_a_site_keeps_the_recall_of_classes_that_are_rare_there(tmp_path):
    skewed = {"data.partition": "dirichlet", "data.concentration": 0.3, "data.imbalance": 1}
    skewed |= {"model.head": "analytic", "query.strategy": "recommended", "query.cycles": 4}
    means = []
    for personalise in False, True:
        scores = (
            run("digits", tmp_path / str(personalise), skewed | {"model.personalise": personalise})
            .cycles()[-1]
            .scores
        )
        means.append(np.mean([s.value for s in scores if s.site and s.metric == "uar"]))
    assert means[1] > means[0] - 0.03


def test_the_shared_and_the_personal_models_each_abstain_as_often_as_asked(at_odds, tmp_path):
    own = run(
        at_odds,
        tmp_path / "run",
        {"model.head": "analytic", "model.personalise": True, "calibration.abstain": 0.8},
    )
    rows = pd.read_csv(at_odds)
    personal = [feal.load(own.path, site=site).predict(part).abstain for site, part in rows.groupby("site")]
    assert pd.concat(personal).mean() == pytest.approx(0.2, abs=0.06)
    assert feal.load(own.path).predict(rows).abstain.mean() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("head", HEADS)
def test_every_request_and_reply_survives_the_wire(tmp_path, head):
    def by_wire(name, site, request):
        return decode(*encode(site.handle(decode(*encode(request)))))

    source = study.write(tmp_path / "table.csv", study.rows())
    experiment = study.experiment(
        source, {"model.head": head, "model.personalise": True, "query.strategy": "bait"}
    )
    assert study.run_through(by_wire, experiment, tmp_path / "wire") == study.run(
        experiment, tmp_path / "plain"
    )
