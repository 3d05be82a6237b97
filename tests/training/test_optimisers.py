"""Optimisers and SCAFFOLD equal torch's own classes and a plain loop, and refuse what they cannot use."""

import made_up
import numpy as np
import pandas as pd
import pytest
import torch
from faults import study
from training import brute_force
from training.brute_force import MOMENTUM, SCAFFOLD

from feal import Experiment, InputError
from feal.assembly import check_experiment
from feal.storage import store
from feal.storage.folders import RunFolder
from feal.storage.site_state import SiteState
from feal.training import optimisers
from feal.training.rounds import Train

PLUGINS = """
import torch

def rms(parameters, lr, weight_decay, alpha: float = 0.9):
    return torch.optim.RMSprop(parameters, lr, alpha, weight_decay=weight_decay, momentum=0.5)

def fused(parameters, **options):
    return torch.optim.Adam(parameters, fused=True, **options)

def with_closure(parameters, lr, weight_decay):
    return torch.optim.LBFGS(parameters, lr)

def no_optimiser(parameters, lr, weight_decay):
    return 3
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return made_up.table(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    (file := tmp_path_factory.mktemp("plugins") / "mine.py").write_text(PLUGINS)
    return file


@pytest.mark.parametrize(
    ("name", "options", "kind", "theirs"),
    [
        ("sgd", {}, "SGD", {}),
        ("sgd", {"momentum": 0.9, "nesterov": True}, "SGD", {"momentum": 0.9, "nesterov": True}),
        ("adam", {"momentum": 0.5, "eps": 0.1}, "Adam", {"betas": (0.5, 0.999), "eps": 0.1}),
        ("adamw", {"betas": [0.8, 0.9]}, "AdamW", {"betas": (0.8, 0.9)}),
        (":rms", {"alpha": 0.7}, "RMSprop", {"alpha": 0.7, "momentum": 0.5}),
        (":fused", {}, "Adam", {}),
    ],
)
def test_saved_states_make_one_unbroken_optimiser(tmp_path, plugins, name, options, kind, theirs):
    make = optimisers.factory(f"{plugins}{name}" if ":" in name else name, options)
    start, *gradients = torch.randn(4, 5, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    ours, expected = start.contiguous(memory_format=torch.channels_last).requires_grad_(), start.clone()
    reference, moments = getattr(torch.optim, kind)([expected], weight_decay=0.1, **theirs), {}
    for rate, gradient in zip((0.1, 0.05, 0.2), gradients, strict=True):
        optimiser = make({"w": ours}, moments, rate, 0.1)
        (ours * gradient).sum().backward()
        optimiser.step()
        store.write_arrays(tmp_path / "state", optimiser.moments())
        moments = store.read_arrays(tmp_path / "state")[0]
        expected.grad, reference.param_groups[0]["lr"] = gradient, rate
        reference.step()
    torch.testing.assert_close(ours.detach(), expected)


@pytest.mark.parametrize(
    "settings",
    [
        MOMENTUM,
        MOMENTUM | {"train.keep_optimiser": False},
        SCAFFOLD,
        SCAFFOLD | {"train.participation": 0.6, "train.restart": False},
        SCAFFOLD | {"privacy.secure": True, "query.budget": {"s0": 6, "s1": 9, "s2": 15}},
    ],
    ids=["kept", "new", "scaffold", "some sites, no restart", "masked"],
)
def test_rounds_equal_a_plain_loop(tmp_path, source, settings):
    brute_force.assert_equal(made_up.run(source, tmp_path, settings), source)


@pytest.mark.parametrize("settings", [MOMENTUM, SCAFFOLD | {"train.restart": False}], ids=["sgd", "scaffold"])
def test_rounds_that_are_cut_short_resume_to_the_plain_loop(tmp_path, source, settings):
    """The first site has already trained in the round that is lost, and every request comes twice."""

    def interrupting(name, site, request):
        if isinstance(request, Train) and (request.cycle, request.round, name) == (2, 2, "s1"):
            raise KeyboardInterrupt
        study.afresh(name, site, request)
        return study.afresh(name, site, request)

    chosen = made_up.quick(settings | {"data.source": source, "faults.checkpoint_seconds": 0})
    with pytest.raises(KeyboardInterrupt):
        study.run_through(interrupting, Experiment.load(None, chosen), tmp_path)
    assert RunFolder(tmp_path).checkpoint_file.exists()
    brute_force.assert_equal(made_up.run(source, tmp_path, settings), source)


def test_scaffold_stays_near_fedavg_under_a_momentum(tmp_path, source):
    """Under the paper's update of the controls, these weights would overflow."""
    settings = MOMENTUM | {"train.learning_rate": 0.02, "train.epochs": 20, "train.rounds": 12}
    settings |= {"query.cycles": 1, "query.budget": 30}
    plain, corrected = (
        made_up.run(source, tmp_path / rule, settings | {"train.aggregation": rule})
        for rule in ("fedavg", "scaffold")
    )
    assert made_up.pooled(corrected, "accuracy") > made_up.pooled(plain, "accuracy") - 0.05
    assert max(np.abs(array).max() for array in corrected.model()[1].values()) < 10


def test_a_torch_optimiser_is_a_plug_in_as_it_is(tmp_path, source):
    brute_force.assert_equal(
        made_up.run(source, tmp_path, MOMENTUM | {"train.optimiser": torch.optim.SGD}), source
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sgd", {"betas": [0.9, 0.99]}, "betas is no option of sgd. Its options: momentum, nesterov"),
        ("sgd", {"momentum": 1}, "train.optimiser_options.momentum should be less than 1, but is 1"),
        ("sgd", {"nesterov": True}, "nesterov should be false without a momentum"),
        ("adam", {"momentum": 0.5, "betas": [0.9, 0.99]}, "betas should begin with the momentum"),
        ("lion", {}, "train.optimiser should be 'adam', 'adamw', 'sgd' or a plug-in"),
        (":rms", {"lr": 0.1}, "belongs in train.learning_rate"),
        (":rms", {"alfa": 0.1}, "no option of rms. Its options: alpha"),
        (":rms", {"alpha": "high"}, "train.optimiser_options.alpha should be a valid number"),
        (":with_closure", {}, "'with_closure' cannot be used.*closure"),
        (":no_optimiser", {}, "it makes a int"),
    ],
)
def test_a_wrong_optimiser_is_refused_before_any_data_is_read(plugins, name, options, message):
    name = f"{plugins}{name}" if ":" in name else name
    with pytest.raises(InputError, match=message):
        check_experiment(Experiment.load(None, {"train.optimiser": name, "train.optimiser_options": options}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.milestones": [75]}, "shares of the rounds"),
        ({"train.milestones": [0.75, 0.5]}, "rising"),
        ({"train.aggregation": "scaffold"}, 'needs train.optimiser = "sgd"'),
    ],
)
def test_wrong_milestones_and_scaffold_without_sgd_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Experiment.load(None, settings)


@pytest.mark.parametrize("lacking", ["label != 'c2'", "site != 's2'"], ids=["a class", "a site"])
def test_the_servers_control_stays_the_sum_of_the_sites_as_a_run_gains(tmp_path, lacking):
    rows = pd.read_csv(source := made_up.table(tmp_path))
    settings = SCAFFOLD | {"train.restart": False, "query.budget": 12}
    for cycles, known in (1, rows.query(lacking)), (2, rows):
        known.to_csv(source, index=False)
        folder = made_up.run(source, tmp_path / "run", settings | {"query.cycles": cycles})
    name, marks = "control/head.linear.weight", folder.cycles()[-1].optimisers
    controls = [SiteState(folder.path / "sites" / site).state(mark)[name] for site, mark in marks.items()]
    total = store.read_arrays(folder.onward_file(2))[0][f"server/{name}"]
    assert np.shape(controls) == (3, 3, 8)
    np.testing.assert_allclose(total, sum(controls), atol=1e-6)
