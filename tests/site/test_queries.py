"""The values that a site hands to a strategy in a real run."""

import made_up
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import feal
from feal import engines
from feal.progress import silent
from feal.storage.folders import RunFolder

MODELS = "global", "local", "local-only", "previous"


def overheard(read, out, settings):
    """What `read(pool)` gives at each query of a run whose picks are random."""
    heard = []

    def listening(pool, budget, rng):
        heard.append(read(pool))
        return rng.permutation(len(pool))[:budget]

    engines.execute(feal.Experiment.load(None, {**settings, "query.strategy": listening}), out, silent)
    return heard


def variation(first, second):
    return np.abs(first - second).sum(axis=1).mean() / 2


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return made_up.table(tmp_path_factory.mktemp("table"), apart=1.5)


def test_under_the_defaults_the_local_model_differs_and_every_part_of_feal_counts(tmp_path):
    def read(pool):
        parts = ("epistemic", "global_aleatoric", "local_aleatoric", "relaxation")
        picks = {part: set(feal.select("feal", pool, 20, **{part: False})) for part in parts}
        whole = set(feal.select("feal", pool, 20))
        apart = variation(pool.probabilities("local"), pool.probabilities("global"))
        return {"variation": apart} | {part: len(whole - own) for part, own in picks.items()}

    heard = pd.DataFrame(overheard(read, tmp_path, {"calibration.enabled": False, "query.cycles": 3}))
    assert len(heard) == 8
    assert heard.pop("variation").min() >= 0.02
    assert (heard.sum() >= 4).all(), heard.sum()


@pytest.mark.parametrize(
    "settings",
    [{"train.participation": 0.34, "train.rounds": 1}, {"train.stop_on": "loss", "train.patience": 1}],
    ids=str,
)
def test_every_site_has_a_local_model_that_fits_its_own_labels_better(table, tmp_path, settings):
    def read(pool):
        own = np.arange(pool.labelled), pool.labels
        losses = [-np.log(pool.probabilities(model, labelled=True)[own]).mean() for model in MODELS[:2]]
        return losses[0] - losses[1]

    plain = {"data.source": table, "train.oversample": False, "calibration.sampling": False}
    gains = overheard(read, tmp_path, made_up.QUICK | plain | settings)
    assert len(gains) == 3
    assert min(gains) > 0.01


def test_omega_is_applied_to_every_model_alike(table, tmp_path):
    def read(pool):
        return [pool.probabilities(model) for model in MODELS]

    settings = made_up.QUICK | {"data.source": table, "train.oversample": False, "query.initial": 40}
    settings |= {
        "calibration.validation": 0.5,
        "calibration.finish": 0,
        "model.width": 16,
        "train.learning_rate": 0.03,
        "query.budget": 1,
    }
    weighted, plain = (
        overheard(read, tmp_path / str(on), settings | {"calibration.sampling": on}) for on in (True, False)
    )
    omega = pd.read_csv(tmp_path / "True/omega.csv").query("cycle == 1").omega.to_numpy()
    assert omega.max() > 1.2
    for found, p in zip(weighted[0], plain[0], strict=True):
        np.testing.assert_allclose(found, p * omega / (p * omega).sum(axis=1, keepdims=True))


@pytest.mark.parametrize(("finish", "labelled"), [(0.25, 20), (0, 15)])
def test_a_strategy_sees_the_labels_that_the_model_was_fitted_to(table, tmp_path, finish, labelled):
    settings = {"data.source": table, "query.budget": 20, "calibration.validation": 0.25}
    heard = overheard(
        lambda pool: (pool.labelled, pool.federation_counts.sum()),
        tmp_path,
        made_up.QUICK | settings | {"calibration.finish": finish},
    )
    assert heard == [(labelled, 3 * labelled)] * 3


@pytest.mark.parametrize("model", ["local-only", "student"])
def test_the_models_trained_for_a_query_follow_their_recipes(table, tmp_path, model):
    """A linear softmax with all labels in one batch, trained here in NumPy from the same initial weights."""

    def read(pool):
        x = np.c_[pool.features(labelled=True), np.ones(pool.labelled)]
        return (
            x,
            np.eye(3)[pool.labels],
            *(pool.probabilities(m, labelled=True) for m in ("global", "previous", model)),
        )

    settings = {"model.frozen": True, "model.head": "softmax", "calibration.enabled": False}
    settings |= {
        "data.source": table,
        "data.only_sites": ["s0"],
        "query.initial": 30,
        "train.learning_rate": 0.3,
    }
    [(x, y, teacher, initial, found)] = overheard(read, tmp_path, made_up.QUICK | settings)
    weights, velocity = np.linalg.lstsq(x, np.log(initial))[0], 0
    rate, epochs = {"local-only": (0.01, 50), "student": (0.001, 500)}[model]
    for _ in range(epochs):
        by_logits = softmax(x @ weights, axis=1) - y
        if model == "student":
            gap = softmax(x @ weights / 4, axis=1) - softmax(np.log(teacher) / 4, axis=1)
            by_logits = 0.1 * by_logits + 0.9 * 4 * gap
        velocity = 0.9 * velocity + x.T @ by_logits / len(x) + 1e-5 * weights
        weights = weights - rate * velocity
    assert variation(found, initial) > 0.1
    np.testing.assert_allclose(found, softmax(x @ weights, axis=1), atol=1e-3)


@pytest.mark.parametrize("calibrated", [False, True])
def test_gradient_norms_are_those_of_the_formula_for_a_linear_softmax(table, tmp_path, calibrated):
    """ω only shifts the logits, so the formula holds for the probabilities that the strategy sees."""

    def read(pool):
        return pool.features(), pool.probabilities(), pool.gradient_norms()

    settings = {"model.frozen": True, "model.head": "softmax", "train.oversample": False}
    settings |= {"calibration.validation": 0.5} if calibrated else {"calibration.enabled": False}
    heard = overheard(read, tmp_path, made_up.QUICK | settings | {"data.source": table})
    assert (max(RunFolder(tmp_path).cycles()[0].omega or [1]) > 1) == calibrated
    for x, p, norms in heard:
        by_logits = -p * (np.log(p) - (p * np.log(p)).sum(axis=1, keepdims=True))
        expected = np.linalg.norm(by_logits, axis=1) * (np.linalg.norm(x, axis=1) + 1)
        np.testing.assert_allclose(norms, expected, rtol=1e-3, atol=1e-6)


def test_gradient_norms_pass_through_the_windows_of_a_large_volume(tmp_path):
    settings = {"data.source": made_up.scans(tmp_path, count=8, masks=True), "data.unit": "volume"}
    settings |= {"model.patch": [12, 18, 12], "model.width": 2, "query.budget": 1, "train.rounds": 1}
    heard = overheard(lambda pool: pool.gradient_norms(), tmp_path / "run", made_up.QUICK | settings)
    assert [len(set(norms[norms > 0])) for norms in heard] == [3, 1]
