"""The random control, and strategies that take the samples with the highest score."""

from typing import Annotated

import numpy as np
from pydantic import Field

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.query.contract import Setting, strategy
from feal.query.options import ModelChoice, models
from feal.query.pool import Measure, Pool
from feal.query.ranking import ranked


@strategy(needs="nothing")
def random(pool: Pool, budget: int, rng: np.random.Generator) -> Array:
    """A uniform draw: the control."""
    return rng.permutation(len(pool))[:budget]


def _of_ensemble(pool: Pool, measure: Measure, model: ModelChoice) -> Array:
    if model != "both":
        return pool.score(measure, model)
    return pool.score(lambda a, b: measure(dirichlet.mean(a) + dirichlet.mean(b)), "global", "local")


@strategy(needs="predictions")
def entropy(pool: Pool, budget: int, rng: np.random.Generator, *, model: ModelChoice = "global") -> Array:
    """The highest entropy of the predicted probabilities."""
    return ranked(_of_ensemble(pool, dirichlet.entropy, model), rng)[:budget]


@strategy(needs="predictions")
def margin(pool: Pool, budget: int, rng: np.random.Generator, *, model: ModelChoice = "global") -> Array:
    """The smallest gap between the two likeliest classes."""
    return ranked(_of_ensemble(pool, dirichlet.closeness, model), rng)[:budget]


@strategy(needs="predictions")
def least_confidence(
    pool: Pool, budget: int, rng: np.random.Generator, *, model: ModelChoice = "global"
) -> Array:
    """The lowest probability of the predicted class."""
    return ranked(_of_ensemble(pool, dirichlet.least_confidence, model), rng)[:budget]


def _needs_spread(setting: Setting) -> str | None:
    if setting.evidential or setting.dropout:
        return None
    return (
        "scores every sample 0 on a softmax head without dropout. Set model.dropout, or an evidential head."
    )


def _disagreement(passes: Array) -> Array:
    """H(mean p) − mean H(p), for p of shape (samples, passes, classes[, H, W])."""
    each = [dirichlet.entropy(passes[:, i]) for i in range(passes.shape[1])]
    return np.asarray(dirichlet.entropy(passes.mean(axis=1)) - np.mean(each, axis=0))


@strategy(needs="an evidential head, or dropout", paper="Gal et al., ICML 2017", obstacle=_needs_spread)
def bald(
    pool: Pool,
    budget: int,
    rng: np.random.Generator,
    *,
    model: ModelChoice = "global",
    passes: Annotated[int, Field(ge=2)] = 20,
) -> Array:
    """The most mutual information between the label and the model's belief."""
    if pool.evidential:
        information = [pool.score(dirichlet.mutual_information, name) for name in models(model)]
    else:
        information = [pool.dropout_score(_disagreement, name, passes) for name in models(model)]
    return ranked(np.mean(information, axis=0), rng)[:budget]


def _discrepancy(alpha: Array, previous: Array) -> Array:
    return np.asarray(0.5 * np.square(dirichlet.mean(alpha) - dirichlet.mean(previous)).sum(axis=1))


@strategy(needs="the previous cycle's model", paper="Huang et al., ICCV 2021")
def tod(pool: Pool, budget: int, rng: np.random.Generator, *, model: ModelChoice = "global") -> Array:
    """The predictions that moved most since the previous cycle."""
    moved = [pool.score(_discrepancy, name, "previous") for name in models(model)]
    return ranked(np.mean(moved, axis=0), rng)[:budget]


def _needs_gradients(setting: Setting) -> str | None:
    if setting.has_gradients:
        return None
    return "needs gradients, and this model is not trained by them. Choose another, such as badge."


@strategy(needs="a backward pass for each sample", paper="Wang et al., AAAI 2022", obstacle=_needs_gradients)
def gradnorm(pool: Pool, budget: int, rng: np.random.Generator, *, model: ModelChoice = "global") -> Array:
    """The largest gradient of the prediction's entropy."""
    return ranked(np.mean([pool.gradient_norms(name) for name in models(model)], axis=0), rng)[:budget]
