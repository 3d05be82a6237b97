"""LoGo's network and preset, and training in bfloat16."""

import made_up
import numpy as np
import pytest
import torch
from torch import nn
from training.test_training import first_labels, round_config, site_of

from feal import Experiment, InputError, engines
from feal.assembly.training import schedule_for
from feal.models import layers, runtime
from feal.progress import silent
from feal.storage.folders import RunFolder

CNN4 = {"model.backbone": "cnn4", "model.width": 8}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return made_up.pictures(tmp_path_factory.mktemp("pictures"))


@pytest.mark.parametrize(("side", "features"), [(32, 256), (28, 64)])
def test_cnn4_computes_what_the_published_order_of_layers_does(side, features):
    ours, images = layers.cnn4((3, side, side)), torch.randn(4, 3, side, side)
    expected = images
    for block in ours[:4]:
        convolved = nn.functional.conv2d(expected, block[0].weight, torch.randn(64), padding=1)
        expected = nn.MaxPool2d(2)(nn.BatchNorm2d(64)(convolved).relu())
    assert ours(images).shape == (4, features)
    torch.testing.assert_close(ours(images), expected.flatten(1), atol=1e-3, rtol=0)


def test_the_protocols_rate_falls_tenfold_after_three_quarters():
    schedule = schedule_for(Experiment.load("logo-protocol"), made_up.target())
    rounds = [schedule.round_config(1, round_) for round_ in range(schedule.total)]
    assert [(r.rate, r.epochs) for r in rounds] == [(0.01, 5)] * 75 + [(0.001, 5)] * 25


def test_the_protocol_runs_on_images_too_small_for_four_poolings(tmp_path):
    settings = {"device": "cpu", "model.width": 8, "train.rounds": 1, "query.cycles": 2, "data.sites": 3}
    engines.execute(Experiment.load("logo-protocol", settings), tmp_path, silent)
    first, second = ({held.labels for held in c.holdings.values()} for c in RunFolder(tmp_path).cycles())
    assert [2 * count for count in first] == list(second)


@pytest.mark.parametrize(
    ("precision", "settings", "dtype"),
    [
        ("auto", CNN4, torch.float32),
        ("bfloat16", CNN4, torch.bfloat16),
        ("bfloat16", {"model.backbone": "mlp"}, torch.bfloat16),
        ("bfloat16", CNN4 | {"model.head": "softmax", "model.baseline": "ensemble"}, torch.bfloat16),
    ],
)
def test_only_training_is_in_bfloat16(source, monkeypatch, precision, settings, dtype):
    monkeypatch.setattr(runtime, "has_bfloat16", lambda _: True)
    trainer, site, weights = site_of(source, settings | {"precision": precision})
    seen = set()
    for member in trainer.runner.shared.members():
        member.backbone.register_forward_hook(lambda module, _, out: seen.add((module.training, out.dtype)))
    learnt, _ = trainer.fit(weights, {}, first_labels(trainer, site, 8), site.pool, round_config(), 0)
    next(trainer.runner.outputs(trainer.runner.load(learnt), site.pool))
    assert seen == {(True, dtype), (False, torch.float32)}
    assert {array.dtype for array in learnt.values() if array.ndim} == {np.dtype("float32")}


def test_a_cpu_without_bfloat16_says_so_before_any_label_is_spent(source, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True}, raising=False)
    with pytest.raises(InputError, match=r'this CPU has no instructions for it.*"float32"'):
        made_up.run(source, tmp_path / "run", CNN4 | {"precision": "bfloat16"})
    assert not list(tmp_path.rglob("ledger.sqlite"))


@pytest.mark.parametrize("settings", [{}, {"model.head": "softmax", "model.baseline": "ensemble"}])
def test_a_hook_gets_the_weights_of_each_epoch_and_changes_nothing(source, settings):
    trainer, site, weights = site_of(source, settings | {"model.backbone": "mlp"})
    labelled, seen = first_labels(trainer, site, 8), []
    update = weights, {}, labelled, site.pool, round_config().model_copy(update={"epochs": 3}), 0
    trainer.fit(*update, after_epoch=seen.append)
    assert len({b"".join(array.tobytes() for array in each.values()) for each in seen}) == len(seen) == 3
    np.testing.assert_equal(seen[-1], trainer.fit(*update)[0])


@pytest.mark.parametrize(
    ("shape", "stride", "dtype"),
    [
        ((2, 3, 3), 1, torch.float32),
        ((4, 1), 2, torch.float32),
        ((1,), 2, torch.float32),
        ((4, 4), 2, torch.bfloat16),
    ],
)
def test_a_cpus_gradients_in_bfloat16_are_near_those_in_float32(shape, stride, dtype):
    layer = getattr(torch.nn, f"Conv{len(shape)}d")(24, 32, 3, stride, padding=1)
    maps = torch.randn(4, 24, *shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    (exact,) = torch.autograd.grad(layer(maps.float()).square().sum(), layer.weight)
    with runtime.precision(torch.device("cpu"), "bfloat16"):
        output = layer(maps)
        assert torch.is_autocast_enabled("cpu")
    (gradient,) = torch.autograd.grad(output.float().square().sum(), layer.weight)
    assert output.dtype == dtype
    assert (gradient - exact).norm() < 0.02 * exact.norm()
