"""The fast back end gives what the readable loss gives through autograd and torch's own Adam."""

from dataclasses import replace

import made_up
import numpy as np
import pytest
import torch

from feal import Experiment, data
from feal.annotation.labels import Labelled
from feal.assembly import runner_for
from feal.assembly.training import trainer_for
from feal.methods.feal.head import EvidentialHead
from feal.schema import agree
from feal.training import fast
from feal.training.fast.closed_form import SLOPES, ClosedFormHead
from feal.training.fast.dense import Dense
from feal.training.schedule import RoundConfig

ROWS = np.arange(30)
DENSE = [
    {},
    {"data.source": "digits", "train.augment": False},
    {"model.evidence": "relu", "model.width": 7},
    {"model.frozen": True, "train.regulariser": 0.3},
]


def hooked(shape):
    layers = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(shape[0], 8), torch.nn.ReLU())
    layers[1].register_forward_hook(lambda _, __, output: 2 * output)
    return layers


def site_of(folder, settings):
    """A trainer whose epoch is one batch, in the order of the labels."""
    usual = {"data.source": made_up.table(folder), "data.site": "none", "data.sites": 1, "device": "cpu"}
    experiment = Experiment.load(None, usual | settings)
    (site,) = data.federate(data.load(experiment.data), experiment.data, 0).values()
    runner = runner_for(experiment, agree({"only": site.summary()}))
    trainer = replace(trainer_for(experiment, runner), order=lambda *_: ROWS)
    return trainer, Labelled(site.pool.subset(ROWS), site.pool_truth.targets(ROWS, runner.schema))


def step_of(trainer, labelled, age):
    return trainer.step(trainer.examples(labelled), ROWS, age, None, labelled.samples, None)


@pytest.mark.parametrize("evidence", SLOPES)
@pytest.mark.parametrize("age", [0, 3, 20])
def test_the_closed_form_has_the_readable_loss_and_its_gradient(tmp_path, evidence, age):
    trainer, labelled = site_of(tmp_path, {"train.regulariser": 0.3})
    logits = 4 * torch.randn(30, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(age))
    logits[0], logits[1, 0] = -500, 500
    given = logits.requires_grad_(), torch.from_numpy(labelled.targets), step_of(trainer, labelled, age)
    found, expected = (kind(1, 3, evidence).loss(*given) for kind in (ClosedFormHead, EvidentialHead))
    assert type(found.grad_fn) is not type(expected.grad_fn)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(2 * value, logits) for value in (found, expected)))


@pytest.mark.parametrize("settings", [*DENSE, {"model.backbone": hooked}])
def test_two_rounds_give_the_weights_and_moments_of_torchs_adam(tmp_path, monkeypatch, settings):
    trainer, labelled = site_of(tmp_path, settings)
    assert (Dense.of(trainer.runner.shared) is not None) == (settings in DENSE)
    start = trainer.runner.initial_network(1).weights()
    weights, moments, config = start, {}, RoundConfig(rate=3e-3, epochs=4, age=5, all_labels=False)
    for _ in range(2):
        weights, moments = trainer.fit(weights, moments, labelled, labelled.samples, config, seed=0)

    monkeypatch.setattr(fast, "ENABLED", False)
    network = trainer.runner.build(False)
    assert type(network.head) is EvidentialHead
    assert Dense.of(network) is None
    network.load(start)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, weight_decay=trainer.weight_decay)
    inputs, targets = trainer.examples(labelled).batch(ROWS)
    for _ in range(8):
        optimiser.zero_grad()
        network.head.loss(network(inputs), targets, step_of(trainer, labelled, 5)).backward()
        optimiser.step()

    states = {name: optimiser.state[parameter] for name, parameter in network.named_parameters()}
    expected = {f"{kind}/{name}": value for name, state in states.items() for kind, value in state.items()}
    torch.testing.assert_close(weights, network.weights(), rtol=0, atol=1e-5)
    torch.testing.assert_close(
        moments, {name: value.numpy() for name, value in expected.items()}, rtol=1e-3, atol=1e-7
    )


@pytest.mark.parametrize("only", [None, {"head.linear.weight", "head.linear.bias"}])
@pytest.mark.parametrize("settings", [*DENSE, {"data.source": "digits"}])
def test_a_dense_update_is_autograds_bit_for_bit(tmp_path, settings, only):
    trainer, labelled = site_of(tmp_path, settings)
    start = trainer.runner.initial_network(1).weights()
    config = RoundConfig(rate=3e-3, epochs=8, age=5, all_labels=False)
    wrapped = replace(trainer, objective=lambda *given: trainer.objective(*given))
    by_hand, by_autograd = (
        each.fit(start, {}, labelled, labelled.samples, config, 0, only)[0] for each in (trainer, wrapped)
    )
    torch.testing.assert_close(by_hand, by_autograd, rtol=0, atol=0)
