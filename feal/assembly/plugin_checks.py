"""Users' heads, losses and metrics are loaded, and tried on made-up data before any training."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from feal.config import plugins
from feal.errors import InputError
from feal.federation.statistic import layout_of
from feal.maths.arrays import Arrays
from feal.methods.feal.head import Head
from feal.metrics import Metric, Scorer
from feal.metrics.plugins import Tallied
from feal.models import ModelRunner, runtime
from feal.models.network import Batch, Objective, Step
from feal.query import Strategy
from feal.query.pool import SeveralClassesError
from feal.query.precomputed import as_array
from feal.query.synthetic_pool import SyntheticPool
from feal.targets import Target
from feal.training import options
from feal.training.optimisers import Factory

SAMPLES = 4


class _MalformedError(Exception):
    """The plug-in ran, and gave the wrong thing."""


@contextmanager
def _blaming(key: str, reference: str, form: str) -> Iterator[None]:
    """Whatever goes wrong within is one message, which says what form the plug-in should have."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        said = str(error) if isinstance(error, _MalformedError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{key} '{plugins.name_in(reference)}' cannot be used: {said}. {form}") from error


_HEAD = "A head is a subclass of feal.nn.Head, made as Head(features, classes), whose forward gives logits."
_LOSS = "A loss is a function (network, batch, step) that returns one number as a tensor."
_OPTIMISER = (
    "An optimiser is a function (parameters, lr, weight_decay, **options) that returns a torch Optimizer, "
    "whose step needs no closure and whose state holds only tensors and plain values."
)
_METRIC = "A metric is a function (y_true, y_pred), or a class with tally(alpha, targets) and value(total)."


def head(reference: str, given: Mapping[str, Any], features: int, classes: int) -> Head:
    with _blaming("model.head", reference, _HEAD):
        make = options.bound(reference, given, "model.head_options", positional=2)
        if not isinstance(made := make(features, classes), Head):
            raise _MalformedError(f"it makes a {type(made).__name__}")
        return made


def try_head(reference: str, runner: ModelRunner) -> None:
    with _blaming("model.head", reference, _HEAD), runtime.seeded(0):
        network, batch = runner.build(False).eval(), _batch(runner.target)
        logits = network(batch.inputs)
        shape = (SAMPLES, runner.target.outcomes, *runner.target.target_shape)
        for name, values in ("its logits", logits), ("its α", network.predict(batch.inputs)[0]):
            if values.shape != shape:
                raise _MalformedError(f"{name} have the shape {tuple(values.shape)}, not {shape}")
        if not (network.head.alpha(logits) >= 0).all():
            raise _MalformedError("its α are negative or NaN")
        _try_objective(lambda net, b, step: net.head.loss(net(b.inputs), b.targets, step), runner)


def try_loss(reference: str, given: Mapping[str, Any], runner: ModelRunner) -> None:
    with _blaming("train.loss", reference, _LOSS), runtime.seeded(0):
        _try_objective(options.bound(reference, given, "train.loss_options", positional=3), runner)


def _try_objective(objective: Objective, runner: ModelRunner) -> None:
    target, batch = runner.target, _batch(runner.target)
    network, sent = runner.build(False).train(), runner.build(False).eval()
    shares = torch.from_numpy(
        np.full_like(target.shares(target.strata(target.blank()[1])), 1 / target.outcomes)
    )
    rng = np.random.default_rng(0)
    step = Step(
        1, shares, shares, lambda: sent.members()[0], lambda n: _batch(target, n).inputs, rng, None, target
    )
    loss = objective(network.members()[0], batch, step)
    if not isinstance(loss, torch.Tensor):
        raise _MalformedError(f"the loss is a {type(loss).__name__}")
    if loss.numel() != 1:
        raise _MalformedError(f"the loss is of shape {tuple(loss.shape)}")
    if not loss.isfinite():
        raise _MalformedError("the loss is NaN or infinite")
    if not loss.requires_grad:
        raise _MalformedError("the loss has no gradient")
    loss.backward()


def try_optimiser(reference: str, make: Factory) -> None:
    """Take a step, and then another from the saved state."""
    with _blaming("train.optimiser", reference, _OPTIMISER), runtime.seeded(0):
        layer, moments = torch.nn.Linear(2, 2), Arrays()
        for _ in range(2):
            optimiser = make(dict(layer.named_parameters()), moments, 1e-3, 0.0)
            layer(torch.ones(2)).sum().backward()
            optimiser.step()
            moments = optimiser.moments()


def _batch(target: Target, samples: int = SAMPLES) -> Batch:
    targets = torch.randint(target.outcomes, (samples, *target.target_shape))
    return Batch(torch.rand(samples, *target.input_shape), targets)


def try_statistic(strategy: Strategy) -> None:
    """A statistic may need more of real data than a made-up pool offers, so only its form counts."""
    value: object = 0.0
    with suppress(Exception):
        value = strategy.statistic(SyntheticPool().pool()) if strategy.statistic else value
    if isinstance(value, Mapping) or np.size(as_array(value)) != 1:
        raise InputError(
            f"The statistic of the strategy '{strategy.name}' should be one number. Declare arrays as `sums`."
        )


def try_on_labels(strategy: Strategy, options: Mapping[str, Any], runner: ModelRunner) -> None:
    """Try a strategy on multi-label data. Other faults than its refusal may be the made-up pool's."""
    made_up = SyntheticPool(
        classes=len(runner.target.classes), labels=(0, 1), evidential=runner.evidential, multilabel=True
    )
    try:
        strategy.choose(made_up.pool(), made_up.budget, np.random.default_rng(0), options)
    except SeveralClassesError as error:
        raise InputError(f"The strategy '{strategy.name}' cannot work on multi-label data. {error}") from None
    except Exception:
        return


def metrics(references: Sequence[str], target: Target) -> list[Metric]:
    """Make the target's metrics, and then the user's."""
    found = target.metrics()
    names = {name for metric in found for name in _scores(metric, target, SAMPLES)[1]}
    for reference in references:
        with _blaming("The metric", reference, _METRIC):
            found.append(_metric(reference, target))
            (few, _), (many, new) = (_scores(found[-1], target, n * len(target.classes)) for n in (2, 3))
            if few != many:
                raise _MalformedError("its tally grows with the number of samples, so it cannot be summed")
            if taken := names & {*new, plugins.name_in(reference)}:
                raise _MalformedError(f"another metric is already called '{min(taken)}'")
            names |= {*new, plugins.name_in(reference)}
    return found


def _metric(reference: str, target: Target) -> Metric:
    name, loaded = plugins.name_in(reference), plugins.load(reference)
    made: Any = loaded() if inspect.isclass(loaded) else loaded
    return Tallied(name, made) if hasattr(made, "tally") else target.metric_from(name, made)


def _scores(metric: Metric, target: Target, samples: int) -> tuple[object, dict[str, float]]:
    """Give a metric's layout and scores on made-up predictions that are partly right."""
    (alpha, targets), scorer = target.blank(samples), Scorer([metric])
    scorer.add(alpha + np.random.default_rng(0).random(alpha.shape), targets, np.ones(samples, bool))
    return layout_of(scorer.total), metric.value(scorer.total, scorer.total)
