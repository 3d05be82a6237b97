"""One round of training at one site."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from feal import aggregation
from feal.config import Experiment
from feal.data import Samples
from feal.maths.arrays import Array, Arrays
from feal.models import Network, backbones, runtime
from feal.training import kafal
from feal.training.augment import augment
from feal.training.examples import Examples, balanced, batches
from feal.training.learner import Learner

BAG_SIZE = 200


@dataclass(frozen=True)
class LocalState:
    """A site's model after its last update, and Adam's moments, which it keeps through a cycle."""

    weights: Arrays
    moments: Arrays


def learning_rate(experiment: Experiment, round_: int) -> float:
    train, model = experiment.train, experiment.model
    fine_tuning = backbones.is_published(model.backbone) and not model.frozen
    base = train.learning_rate or (5e-4 if fine_tuning else 3e-3)
    elapsed = round_ / train.rounds
    if train.schedule == "cosine":
        return base * (1 + math.cos(math.pi * elapsed)) / 2
    return base / 10 if train.schedule == "step" and elapsed >= 0.5 else base


def fit(
    learner: Learner,
    weights: Arrays,
    moments: Arrays,
    examples: Examples,
    pool: Samples,
    round_: int,
    seed: int,
) -> LocalState:
    """Train from the global `weights`. Only KAFAL's loss reads the unlabelled `pool`."""
    experiment, rng = learner.experiment, np.random.default_rng(seed)
    network = learner.load(weights).train()
    parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
    optimiser = _adam(parameters, moments, learning_rate(experiment, round_), experiment.train.weight_decay)
    pull = aggregation.proximal_weight(experiment.train)
    anchors = [(p, p.detach().clone()) for p in parameters.values()] if pull else []
    extra = (
        kafal.Kafal(learner, weights, examples, pool, round_, rng)
        if experiment.train.loss == "kafal"
        else None
    )

    with runtime.seeded(seed, learner.device):
        for member, rows, shares in _steps(network, examples, experiment, rng):
            inputs, targets = augment(*examples.batch(rows), learner.augmentations)
            if extra is None:
                first, *others = (
                    learner.task.loss(member.head, z, targets, shares, round_) for z in member.exits(inputs)
                )
                loss = sum(others, first)
            else:
                loss = extra.loss(member, inputs, targets, shares)
            loss.backward()
            for parameter, anchor in anchors:
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach() - anchor, alpha=pull)
            optimiser.step()
            optimiser.zero_grad()
    network.eval().finish(examples.batch(rows) for rows in learner.blocks(len(examples)))
    kept = {
        f"{key}/{name}": value for name, p in parameters.items() for key, value in optimiser.state[p].items()
    }
    return LocalState(network.weights(), {key: value.cpu().numpy() for key, value in kept.items()})


def _steps(
    network: Network, examples: Examples, experiment: Experiment, rng: np.random.Generator
) -> Iterator[tuple[Network, Array, Tensor]]:
    """For each step: the network or ensemble member to train, its batch, and its epoch's class shares."""
    train = experiment.train
    for number, member in enumerate(network.members()):
        for _ in range(train.epochs):
            if experiment.model.baseline == "bagging":
                order = rng.permutation(
                    _bag(examples.strata, np.random.default_rng([experiment.seed, number]))
                )
            elif train.oversample:
                order = balanced(examples.strata, rng, train.epoch_cap)
            else:
                order = rng.permutation(len(examples))
            shares = examples.shares(order)
            yield from ((member, rows, shares) for rows in batches(order, train.batch_size))


def _bag(strata: Array, rng: np.random.Generator) -> Array:
    """A member's own balanced subset, the same in every round: the smallest class's size, or `BAG_SIZE`."""
    sizes = np.unique(strata, return_counts=True)[1]
    return balanced(strata, rng, cap=max(sizes.min(), BAG_SIZE) * len(sizes) / len(strata))


def _adam(
    parameters: dict[str, torch.nn.Parameter], moments: Arrays, rate: float, decay: float
) -> torch.optim.Adam:
    optimiser = torch.optim.Adam(parameters.values(), lr=rate, weight_decay=decay, fused=True)
    for key, array in moments.items():
        kind, _, name = key.partition("/")
        parameter = parameters[name]
        # Copied into the parameter's memory layout, which the fused kernel takes for granted.
        blank = parameter.new_empty(()) if kind == "step" else torch.empty_like(parameter)
        optimiser.state[parameter][kind] = blank.copy_(torch.from_numpy(array))
    return optimiser
