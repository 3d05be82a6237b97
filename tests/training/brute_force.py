"""A run's rounds of SGD or SCAFFOLD, done again by a plain loop with torch's optimiser.

An epoch is one batch, so that the order of the samples does not matter.
"""

import copy

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from feal.assembly import runner_for
from feal.maths import seeding

SGD = {
    "model.head": "softmax",
    "model.width": 8,
    "train.optimiser": "sgd",
    "train.learning_rate": 0.2,
    "train.weight_decay": 0.05,
    "train.rounds": 5,
    "train.epochs": 3,
    "train.batch_size": 64,
    "train.schedule": "step",
    "train.milestones": [0.6, 0.8],
    "train.oversample": False,
    "query.strategy": "random",
    "query.budget": {"s0": 4, "s1": 9, "s2": 15},
    "calibration.enabled": False,
}
MOMENTUM = SGD | {"train.optimiser_options": {"momentum": 0.9}}
SCAFFOLD = SGD | {"train.aggregation": "scaffold"}
RATES = [0.2, 0.2, 0.2, 0.02, 0.002]


def assert_equal(folder, source):
    learnt = [array.ravel() for array in _in_order(folder.model()[1])]
    np.testing.assert_allclose(np.concatenate(learnt), _weights(folder, source), atol=2e-5)


def _in_order(weights):
    layers = "backbone.1.1.0", "backbone.1.2.0", "head.linear"
    return [weights[f"{layer}.{kind}"] for layer in layers for kind in ("weight", "bias")]


def _labelled(folder, source, cycle):
    table, schema = pd.read_csv(source, index_col="id"), folder.run().agreed
    for site in sorted(table.site.unique()):
        asked = pd.read_csv(folder.path / "sites" / site / "labels.csv")
        rows = table.loc[asked.id[asked.cycle <= cycle]]
        inputs = np.array([(rows[c.name] - c.mean) / c.std for c in schema.columns], np.float32).T
        yield torch.tensor(inputs), torch.tensor([schema.classes.index(label) for label in rows.label])


def _weights(folder, source):
    experiment = folder.run().experiment
    train, runner = experiment.train, runner_for(experiment, folder.run().agreed)
    blank = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))
    for cycle in range(1, experiment.query.cycles + 1):
        sites = list(_labelled(folder, source, cycle))
        if train.restart or cycle == 1:
            first = _in_order(runner.initial_network(cycle).weights())
            x = torch.cat([torch.tensor(array).flatten() for array in first])
            c, controls, kept = 0 * x, [0 * x for _ in sites], {}
        for round_, rate in enumerate(RATES):
            drawn = seeding.generator(experiment.seed, cycle, round_, "participation").permutation(len(sites))
            ends, change = {}, 0
            for k in drawn[: round(train.participation * len(sites))]:
                network = copy.deepcopy(blank)
                nn.utils.vector_to_parameters(x.clone(), network.parameters())
                options = train.optimiser_options
                optimiser = torch.optim.SGD(network.parameters(), weight_decay=train.weight_decay, **options)
                if train.keep_optimiser and k in kept:
                    optimiser.load_state_dict(kept[k])
                optimiser.param_groups[0]["lr"] = rate
                for _ in range(train.epochs):
                    optimiser.zero_grad()
                    shift = parameters_to_vector(network.parameters()) @ (c - controls[k])
                    (nn.functional.cross_entropy(network(sites[k][0]), sites[k][1]) + shift).backward()
                    optimiser.step()
                ends[k], kept[k] = parameters_to_vector(network.parameters()).detach(), optimiser.state_dict()
                if train.aggregation == "scaffold":
                    step = -c + (x - ends[k]) / (train.epochs * rate)
                    controls[k], change = controls[k] + step, change + step
            sizes = {k: len(sites[k][1]) for k in ends}
            x, c = sum(sizes[k] * ends[k] for k in ends) / sum(sizes.values()), c + change / len(sites)
    return x.numpy()
