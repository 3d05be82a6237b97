import os

import made_up
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, rel_entr, softmax

from feal import Experiment, data
from feal.annotation.labels import Labelled
from feal.assembly import runner_for
from feal.assembly.training import schedule_for, trainer_for
from feal.methods.hybrid_edl.oversampling import balanced
from feal.models import runtime
from feal.models.network import Batch
from feal.schema import agree
from feal.training import augment
from feal.training.examples import batches, patches
from feal.training.schedule import RoundConfig

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def site_of(source, settings=None):
    experiment = Experiment.load(
        None,
        {"data.source": source, "data.site": "none", "data.sites": 1, "device": "cpu", **(settings or {})},
    )
    (site,) = data.federate(data.load(experiment.data), experiment.data, 0).values()
    runner = runner_for(experiment, agree({"only": site.summary()}))
    return trainer_for(experiment, runner), site, runner.initial_network(1).weights()


def first_labels(trainer, site, count):
    rows = np.arange(count)
    return Labelled(site.pool.subset(rows), site.pool_truth.targets(rows, trainer.runner.schema))


def round_config(age=0):
    return RoundConfig(rate=3e-3, epochs=1, age=age, all_labels=False)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(0, 100))
def test_oversampling_keeps_every_sample_and_levels_the_classes(labels, seed):
    labels = np.array(labels)
    epoch = balanced(labels, np.random.default_rng(seed))
    assert set(epoch) == set(range(len(labels)))
    assert set(np.unique(labels[epoch], return_counts=True)[1]) == {np.bincount(labels).max()}


def test_each_epoch_draws_anew_and_the_cap_bounds_it():
    labels, rng = np.repeat(range(7), [94, 3, 3, 3, 3, 3, 3]), np.random.default_rng(0)
    assert sorted(balanced(labels, rng)) != sorted(balanced(labels, rng))
    assert np.bincount(labels[balanced(labels, rng, cap=2)]).tolist() == [32] * 7


@given(st.integers(2, 200), st.integers(2, 64))
def test_no_batch_has_one_sample(count, size):
    parts = batches(np.arange(count), size)
    assert np.concatenate(parts).tolist() == list(range(count))
    assert all(2 <= len(part) <= max(size, 3) for part in parts)


@pytest.mark.parametrize("count", [1, 33])
def test_batch_norm_trains_on_awkward_counts(tmp_path, count):
    trainer, site, weights = site_of(
        made_up.table(tmp_path), {"model.head": "postnet", "train.oversample": False}
    )
    weights, _ = trainer.fit(
        weights, {}, first_labels(trainer, site, count), site.pool, round_config(), seed=0
    )
    assert all(np.isfinite(array).all() for array in weights.values())
    assert weights["head.projection.3.num_batches_tracked"] > 0


def test_rounds_with_saved_moments_equal_one_unbroken_adam(tmp_path):
    settings = {
        "train.schedule": "constant",
        "train.augment": False,
        "train.oversample": False,
        "train.epochs": 1,
        "model.head": "softmax",
        "model.backbone": "cnn",
    }
    trainer, site, weights = site_of(made_up.pictures(tmp_path), settings)
    labelled, network = first_labels(trainer, site, 20), trainer.runner.copy(weights).train()
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, weight_decay=5e-4)
    moments = {}
    for round_ in range(3):
        weights, moments = trainer.fit(
            weights, moments, labelled, site.pool, round_config(round_), seed=round_
        )
        inputs, labels = trainer.examples(labelled).batch(np.random.default_rng(round_).permutation(20))
        torch.nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
    for name, array in network.weights().items():
        np.testing.assert_allclose(weights[name], array, atol=2e-4)


def test_training_leaves_the_callers_random_state_alone(tmp_path):
    before = torch.get_rng_state()
    made_up.run(made_up.pictures(tmp_path), tmp_path / "run")
    assert torch.equal(before, torch.get_rng_state())


def test_the_papers_schedule_drops_tenfold_half_way():
    experiment = Experiment(train={"rounds": 100, "schedule": "step", "learning_rate": 5e-4})
    experiment = experiment.updated({"calibration.enabled": False})
    schedule = schedule_for(experiment, made_up.target())
    assert [schedule.round_config(1, r).rate for r in (49, 50)] == pytest.approx([5e-4, 5e-5])


@pytest.mark.parametrize(
    ("shape", "settings", "rate"),
    [
        ((1, 8, 8), {}, 0.01),
        ((3, 15, 15), {}, 0.0031),
        ((1, 8, 8), {"train.learning_rate": 0.002}, 0.002),
        ((1, 8, 8), {"model.backbone": "cnn"}, 0.003),
        ((1, 16, 16), {"model.backbone": "mlp"}, 0.003),
        ((64,), {}, 0.003),
    ],
)
def test_the_mlps_rate_rises_as_small_images_get_smaller(shape, settings, rate):
    schedule = schedule_for(Experiment.load(None, settings), made_up.target(shape))
    assert schedule.rate == pytest.approx(rate, abs=5e-5)


@pytest.mark.parametrize("evidence", ["exp", "relu"])
def test_the_evidential_loss_learns_a_hundred_classes(tmp_path, evidence):
    source = made_up.table(tmp_path, rows=2000, shares=[0.01] * 100, apart=12, sites=1)
    settings = {
        "model.evidence": evidence,
        "query.initial": "100%",
        "query.cycles": 1,
        "train.rounds": 15,
        "train.batch_size": 64,
    }
    assert made_up.pooled(made_up.run(source, tmp_path / "run", settings), "uar") > (
        0.9 if evidence == "exp" else 0.5
    )


@pytest.mark.parametrize("kinds", [["mirror"], ["flip"], ["warp"], ["flip", "warp"]])
def test_a_mask_follows_its_image(kinds):
    torch.manual_seed(0)
    masks = torch.zeros(32, 24, 24, dtype=torch.long)
    masks[:, 3:11, 5:14] = 1
    images, moved = augment.augment(masks[:, None].float(), masks, kinds)
    assert ((images[:, 0] > 0.5) != moved).float().mean() < 0.005
    assert len(moved.unique(dim=0)) > 1


def test_a_warp_reads_the_points_of_torchs_affine_grid():
    matrices = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.affine_grid(matrices, [5, 1, 6, 9], align_corners=False)
    torch.testing.assert_close(augment._grid(matrices, 6, 9), expected)


@pytest.mark.parametrize("warp", [[], ["warp"]])
@pytest.mark.parametrize(("kinds", "corners"), [([], {0}), (["mirror"], {0, 1}), (["flip"], {0, 1, 2, 3})])
def test_reflections_reach_their_corners_and_no_others(kinds, corners, warp):
    torch.manual_seed(0)
    images = torch.zeros(64, 1, 24, 24)
    images[..., 3:9, 3:9] = 1
    moved, _ = augment.augment(images, torch.zeros(64), kinds + warp)
    assert set(torch.nn.functional.avg_pool2d(moved, 12).flatten(1).argmax(dim=1).tolist()) == corners


def test_splicing_joins_clips_of_one_class():
    torch.manual_seed(0)
    labels = torch.arange(12) % 3
    clips = torch.arange(12.0).view(12, 1, 1, 1).expand(12, 1, 4, 20)
    spliced, _ = augment.augment(clips, labels, ["splice", "roll"])
    assert (spliced % 3 == labels.view(12, 1, 1, 1)).all()
    assert (spliced != clips).any()


def test_stretching_keeps_the_order_of_time_and_moves_the_ends_least():
    ramps = torch.arange(100.0).repeat(256, 2, 1)
    times, _ = augment.augment(ramps, torch.zeros(256), ["stretch"])
    assert torch.equal(times[:, 0], times[:, 1])
    assert (times.diff() >= 0).all()
    farthest = (times - ramps).abs().amax(dim=(0, 1))
    assert [farthest[0], farthest.max(), farthest[-1]] == pytest.approx([1.5, 6, 1.5], abs=0.2)


def test_grain_is_anything_from_none_to_a_channels_own_deviation():
    contrasts = torch.tensor([0, 0.01, 0.3]).view(3, 1, 1)
    images = (0.5 + contrasts * (torch.arange(32) % 2 * 2 - 1)).expand(500, 3, 32, 32)
    added = augment.augment(images, torch.zeros(500), ["grain"])[0] - images
    assert not added[:, 0].any()
    shares = (added / contrasts)[:, 1:].std(dim=(2, 3))
    quantiles = torch.linspace(0, 1, 5)
    torch.testing.assert_close(shares.quantile(quantiles, dim=0).T, quantiles.expand(2, 5), atol=0.1, rtol=0)


def test_noise_has_the_deviation_asked_for(tmp_path):
    noisy, _ = augment.augment(torch.zeros(100, 1, 100), torch.zeros(100), ["noise"], noise=0.5)
    assert noisy.std().item() == pytest.approx(0.5, abs=0.02)
    source = made_up.signals(tmp_path)
    settings = {"train.augment": ["noise"], "query.cycles": 1}
    quiet, loud = (made_up.run(source, tmp_path / str(n), settings | {"train.noise": n}) for n in (0.1, 3))
    assert made_up.pooled(quiet, "ece") != made_up.pooled(loud, "ece")


@needs_gpu
def test_a_step_on_a_gpu_does_not_wait_for_it(tmp_path):
    trainer, site, weights = site_of(made_up.pictures(tmp_path), {"device": "cuda"})
    examples, rows = trainer.examples(first_labels(trainer, site, 20)), np.arange(20)
    network = trainer.runner.load(weights).train()
    step = trainer.step(examples, rows, 5, lambda: network, site.pool, np.random.default_rng(0))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.objective(
            network,
            Batch(*augment.augment(*examples.batch(rows), trainer.augmentations, trainer.noise)),
            step,
        )
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("age", [0, 1])
def test_kafals_loss_follows_its_formula(tmp_path, age):
    settings = {"model.head": "softmax", "train.loss": "kafal", "model.frozen": True}
    trainer, site, weights = site_of(made_up.table(tmp_path), settings)
    examples, rows = trainer.examples(first_labels(trainer, site, 30)), np.arange(30)
    teacher = trainer.runner.copy({name: -array for name, array in weights.items()})
    step = trainer.step(examples, rows, age, lambda: teacher, site.pool, np.random.default_rng(1))
    (x, y), w, b = (
        (t.numpy() for t in examples.batch(rows)),
        *(weights[f"head.linear.{n}"] for n in ("weight", "bias")),
    )
    counts, rng = np.bincount(y), np.random.default_rng(1)
    expected = -log_softmax(x @ w.T + b + np.log(counts), axis=1)[rows, y].mean()
    if age:
        pool = trainer.runner.inputs(site.pool, rng.choice(len(site.pool), 30, replace=False)).numpy()
        partner, beta = (
            torch.randperm(30, generator=torch.Generator().manual_seed(0)).numpy(),
            rng.beta(2, 2, 30),
        )
        logits = (beta[:, None] * pool + (1 - beta[:, None]) * pool[partner]) @ w.T + b
        rarity = (1 / counts / (1 / counts).sum())[(-logits).argmax(axis=1)]
        divergence = rel_entr(softmax(-logits, axis=1), softmax(logits, axis=1)).mean(axis=1)
        expected += ((beta * rarity + (1 - beta) * rarity[partner]) * divergence).mean()
    with runtime.seeded(0):
        found = trainer.objective(trainer.runner.load(weights), Batch(*examples.batch(rows)), step)
    assert found.item() == pytest.approx(expected, rel=1e-5)


def test_a_gpu_is_asked_for_deterministic_kernels_only_for_the_while(monkeypatch):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    with runtime.repeatable(torch.device("cuda", 0)):
        assert torch.are_deterministic_algorithms_enabled()
        assert os.environ.pop("CUBLAS_WORKSPACE_CONFIG") == ":4096:8"
    assert not torch.are_deterministic_algorithms_enabled()


def test_patches_keep_their_masks_and_half_are_on_a_small_structure():
    inputs, masks = torch.arange(9600.0).view(1, 1, 40, 40, 6), torch.zeros(1, 40, 40, 6, dtype=torch.uint8)
    masks[0, 39, 7, 2] = 2
    torch.manual_seed(0)
    cut, targets = patches(inputs.expand(400, -1, -1, -1, -1), masks.expand(400, -1, -1, -1), (4, 4, 6))
    assert cut.shape == (400, 1, 4, 4, 6)
    assert torch.equal(masks.flatten()[cut[:, 0].long()], targets)
    assert 160 < targets.flatten(1).any(dim=1).sum() < 240
