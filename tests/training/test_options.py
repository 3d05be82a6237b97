"""The options of heads and losses reach the training, and follow their formulas."""

import made_up
import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import log_softmax
from torch.distributions import Dirichlet, kl_divergence
from training.test_training import first_labels, round_config, site_of

from feal import Experiment, InputError
from feal.assembly import check_experiment
from feal.assembly.losses import idle_option
from feal.models.network import Batch

PLUGINS = """
import torch, feal

class Scaled(feal.nn.Head):
    def __init__(self, features, classes, scale: float = 1.0):
        super().__init__()
        self.linear, self.scale = torch.nn.Linear(features, classes), scale

    def forward(self, features):
        return self.scale * self.linear(features)

class Stubborn(Scaled):
    def loss(self, logits, targets, step):
        return logits.square().mean()

def weighted(network, batch, step, weight: float):
    return weight * network(batch.inputs).mean()
"""
RE_EDL = {"risk": "squared", "variance": False, "balance": False}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return made_up.table(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    (file := tmp_path_factory.mktemp("plugins") / "mine.py").write_text(PLUGINS)
    return file


def loss_of(source, settings, age=2):
    """The trainer's loss of twenty samples, with their logits and labels."""
    trainer, site, weights = site_of(source, settings)
    examples, rows = trainer.examples(first_labels(trainer, site, 20)), np.arange(20)
    network, batch = trainer.runner.load(weights), Batch(*examples.batch(rows))
    step = trainer.step(examples, rows, age, lambda: network, site.pool, np.random.default_rng(0))
    logits = network(batch.inputs).detach().double().numpy()
    return trainer.objective(network, batch, step).item(), logits, batch.targets.numpy()


@pytest.mark.parametrize("options", [RE_EDL, RE_EDL | {"variance": True}, {"risk": "log"}])
def test_each_risk_follows_its_formula_under_another_prior(source, options):
    settings = {"model.evidence": "softplus", "model.head_options.prior": 0.3, "train.regulariser": 0}
    found, z, y = loss_of(source, settings | {"train.loss_options": options})
    dirichlets = [stats.dirichlet(alpha) for alpha in np.logaddexp(0, z) + 0.3]
    p, variance = np.array([(d.mean(), d.var()) for d in dirichlets]).swapaxes(0, 1)
    squared = np.square(np.eye(3)[y] - p).sum(axis=1) + options.get("variance", 0) * variance.sum(axis=1)
    log = -(2 - np.bincount(y)[y] / 20) * np.log(p[range(20), y])
    assert found == pytest.approx((log if options["risk"] == "log" else squared).mean())


@pytest.mark.parametrize(("prior", "annealing", "share"), [(1, 0, 1), (0.3, 8, 0.25)])
def test_the_penalty_has_a_weight_for_each_term(source, prior, annealing, share):
    settings = {"model.head_options.prior": prior, "train.regulariser": 0.5}
    without, z, y = loss_of(source, settings | {"train.loss_options": {"kl": 0, "pull": 0}})
    found, *_ = loss_of(
        source, settings | {"train.loss_options": {"kl": 3, "pull": 2, "annealing": annealing}}
    )
    alpha = np.exp(z) + prior
    wrong = torch.tensor(np.where(np.eye(3)[y], prior, alpha))
    kl = kl_divergence(Dirichlet(wrong), Dirichlet(torch.full_like(wrong, prior))).mean().item()
    pull = (3 * prior / alpha.sum(axis=1) * z[range(20), y]).mean()
    assert found - without == pytest.approx(0.5 * (3 * share * kl - 2 * pull))


def test_smoothing_and_gamma_follow_their_formulas(source):
    smoothed, z, y = loss_of(source, {"model.head": "softmax", "train.loss_options.smoothing": 0.2})
    focal, *_ = loss_of(
        source, {"model.head": "softmax", "train.loss": "focal", "train.loss_options.gamma": 0.5}
    )
    log_p = log_softmax(z, axis=1)
    true = log_p[range(20), y]
    assert smoothed == pytest.approx(-0.8 * true.mean() - 0.2 * log_p.mean(), rel=1e-5)
    assert focal == pytest.approx(-(np.sqrt(1 - np.exp(true)) * true).mean(), rel=1e-5)


def test_plug_ins_get_their_options(source, plugins):
    head = {"model.head": f"{plugins}:Scaled"}
    _, plain, _ = loss_of(source, head)
    loss = {"train.loss": f"{plugins}:weighted", "train.loss_options.weight": 5}
    found, scaled, _ = loss_of(source, head | loss | {"model.head_options.scale": 3})
    np.testing.assert_allclose(scaled, 3 * plain, rtol=1e-6)
    assert found == pytest.approx(15 * plain.mean(), rel=1e-4)


@pytest.mark.parametrize(
    "setting",
    [{"train.loss_options.balance": False}, {"model.head_options.prior": 0.5}, {"train.optimiser": "adamw"}],
)
def test_the_fast_path_ignores_no_setting(source, setting):
    def trained(settings):
        trainer, site, weights = site_of(source, {"train.oversample": False} | settings)
        labelled = first_labels(trainer, site, 60)
        return trainer.fit(weights, {}, labelled, site.pool, round_config(), 0)[0]["head.linear.weight"]

    assert np.abs(trained(setting) - trained({})).max() > 1e-5


def test_re_edl_learns_several_labels(tmp_path):
    settings = {"model.head_options.prior": 0.1, "train.loss_options": RE_EDL, "train.regulariser": 0}
    settings |= {"model.evidence": "softplus", "query.budget": 30, "train.rounds": 10}
    assert (
        made_up.pooled(made_up.run(made_up.findings(tmp_path)[0], tmp_path / "run", settings), "auroc") > 0.9
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.head_options.prior": 0}, "model.head_options.prior should be greater"),
        ({"model.head": "postnet", "model.head_options.prior": 2}, "no option of the postnet head"),
        ({"model.head": ":Scaled", "model.head_options.classes": 2}, "Its options: scale"),
        ({"train.loss_options.risk": "mse"}, "risk should be 'digamma', 'log' or 'squared'"),
        ({"train.loss_options.smoothing": 0.1}, "no option of the edl head's loss"),
        ({"model.head": ":Stubborn", "train.loss_options.kl": 2}, "no option of the Stubborn head's loss"),
        ({"train.loss": ":weighted", "train.loss_options.weight": True}, "weight should be a valid number"),
    ],
)
def test_a_wrong_option_is_refused(plugins, settings, message):
    settings = {key: f"{plugins}{v}" if str(v)[0] == ":" else v for key, v in settings.items()}
    with pytest.raises(InputError, match=message):
        check_experiment(Experiment.load(None, settings | {"query.strategy": "random"}))


@pytest.mark.parametrize(
    ("options", "regulariser", "masks", "cause"),
    [
        ({"variance": False}, None, False, "has a variance"),
        ({"variance": False}, None, True, None),
        ({"risk": "log"}, None, True, "Dice"),
        ({"pull": 0}, 0, False, "train.regulariser = 0"),
        ({"kl": 0, "annealing": 3}, None, False, "nothing to anneal"),
        (RE_EDL, 0, False, None),
    ],
)
def test_an_option_that_cannot_act_is_named(options, regulariser, masks, cause):
    found = idle_option(Experiment(train={"loss_options": options, "regulariser": regulariser}), masks)
    assert cause in found if cause else found is None
