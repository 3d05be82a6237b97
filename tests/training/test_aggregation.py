from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from feal import engines
from feal.config import Experiment, plugins
from feal.engines.checks import ready_sites
from feal.engines.local import InProcess
from feal.errors import InputError
from feal.methods.algorithm import State
from feal.progress import silent
from feal.server import serve
from feal.storage.folders import RunFolder
from feal.storage.records import CycleRecord
from feal.training.aggregation import RULES, Aggregation
from feal.training.rounds import Train

EXAMPLES = Path(__file__).parents[2] / "strategies"
CLIPPED = f"{EXAMPLES / 'aggregation.py'}:clipped"
SIZES = [5, 20, 75]
START = {"weight": np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3), "bias": np.ones(2, np.float32)}
SMALL = {"device": "cpu", "query.cycles": 1, "train.rounds": 4, "calibration.enabled": False}


def local_models(weights, round_):
    rng = np.random.default_rng(round_)
    return [
        {name: (0.9 * weights[name] + rng.normal(0, 0.1, START[name].shape)).astype("f4") for name in START}
        for _ in SIZES
    ]


def ours(name, options, weights=START, state=None, rounds=range(4)):
    rule, state = Aggregation(name, options), {} if state is None else state
    for round_ in rounds:
        weights = rule(weights, local_models(weights, round_), SIZES, state, START)
    return weights


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-6)


def record(weights):
    return ArrayRecord({name: Array(array) for name, array in weights.items()})


def reply(weights, size):
    content = RecordDict({"arrays": record(weights), "metrics": MetricRecord({"num-examples": size})})
    return Message(content=content, metadata=Metadata(0, "", 0, 0, "", "", 0, 1, "train"))


@pytest.mark.parametrize(
    ("name", "options", "theirs", "their_options"),
    [
        ("fedavg", {}, flower.FedAvg, {}),
        ("fedprox", {"mu": 0.1}, flower.FedProx, {"proximal_mu": 0.1}),
        ("median", {}, flower.FedMedian, {}),
        ("fedavgm", {"rate": 0.7}, flower.FedAvgM, {"server_learning_rate": 0.7, "server_momentum": 0.5}),
        ("fedadam", {"rate": 0.05}, flower.FedAdam, {"eta": 0.05}),
        ("fedyogi", {"tau": 0.01}, flower.FedYogi, {"eta": 0.01, "tau": 0.01}),
    ],
)
def test_four_rounds_equal_one_flower_strategy_that_sees_every_site(name, options, theirs, their_options):
    server, weights = theirs(**their_options), START
    for round_ in range(4):
        server.current_arrays = record(weights) if name == "fedavgm" else weights
        replies = map(reply, local_models(weights, round_), SIZES)
        weights = {n: a.numpy() for n, a in server.aggregate_train(round_ + 1, list(replies))[0].items()}
    assert_close(ours(name, options), weights)


def heavy_ball(step, m, v, t):
    m = 0.5 * m + step
    return m, m, v


def adam(step, m, v, t):
    m, v = 0.9 * m + 0.1 * step, 0.99 * v + 0.01 * step**2
    # Flower corrects the moments' bias as if the first round were the second.
    return 0.01 * np.sqrt(1 - 0.99 ** (t + 1)) / (1 - 0.9 ** (t + 1)) * m / (np.sqrt(v) + 1e-3), m, v


def yogi(step, m, v, t):
    m, v = 0.9 * m + 0.1 * step, v - 0.01 * step**2 * np.sign(v - step**2)
    return 0.01 * m / (np.sqrt(v) + 1e-3), m, v


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("fedavg", lambda step, *_: (step, 0, 0)),
        ("fedavgm", heavy_ball),
        ("fedadam", adam),
        ("fedyogi", yogi),
    ],
)
def test_four_rounds_follow_the_formula(name, formula):
    weights, moments = dict(START), dict.fromkeys(START, (0, 0))
    for round_ in range(4):
        updates = local_models(weights, round_)
        for key in START:
            step = np.average([u[key] for u in updates], axis=0, weights=SIZES) - weights[key]
            change, *moments[key] = formula(step, *moments[key], round_ + 1)
            weights[key] = weights[key] + change
    assert_close(ours(name, {}), weights)


@pytest.mark.parametrize("name", [*RULES, CLIPPED])
def test_buffers_are_averaged_and_counters_stay_integers(name):
    def model(weight, variance, count):
        return {"w": np.float32([weight]), "variance": np.float32([variance]), "count": np.array(count)}

    updates = [model(1, 1, 3), model(2, 2, 4), model(3, 10, 9)]
    found = Aggregation(name, {})(model(0, 1, 0), updates, SIZES, {}, {"w"})
    assert [(a.dtype, a.shape) for a in found.values()] == [(a.dtype, a.shape) for a in updates[0].values()]
    assert (found["variance"][0], found["count"]) == pytest.approx((2, 4) if name == "median" else (7.95, 8))


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedyogi"])
def test_the_servers_state_survives_a_checkpoint(name, tmp_path):
    state = {}
    halfway = ours(name, {}, state=state, rounds=range(2))
    State(CycleRecord(cycle=1), halfway, state).save(tmp_path / "checkpoint")
    saved = State.load(tmp_path / "checkpoint")
    np.testing.assert_equal(ours(name, {}, saved.weights, saved.server, range(2, 4)), ours(name, {}))
    assert not np.allclose(ours(name, {}, halfway, {}, range(2, 4))["bias"], ours(name, {})["bias"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fedadan", {}, "Did you mean 'fedadam'"),
        ("fedavg", {"mu": 1}, "Its options: none"),
        ("fedprox", {"mu": -1}, "mu should be a number"),
        ("fedavgm", {"rate": "fast"}, "rate should be a number"),
    ],
)
def test_wrong_settings_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        Aggregation(name, options)


def test_a_rule_that_drops_an_array_is_refused(tmp_path):
    (tmp_path / "rule.py").write_text("def rule(current, *_): return {'bias': current['bias']}")
    with pytest.raises(InputError, match="names and shapes"):
        ours(f"{tmp_path / 'rule.py'}:rule", {})


def training_rounds(out, settings):
    """For each round of a real run, every trained site's (weights sent, weights returned)."""
    rounds = []

    class Overheard(InProcess):
        def exchange(self, requests):
            replies = super().exchange(requests)
            if isinstance(next(iter(requests.values())), Train):
                rounds.append({site: (requests[site].arrays, replies[site].arrays) for site in requests})
            return replies

    experiment = Experiment.load(None, SMALL | settings)
    serve(experiment, out, Overheard(ready_sites(experiment, out, silent), silent), silent)
    return rounds


@pytest.mark.slow
def test_fedprox_pulls_local_models_towards_the_global_one(tmp_path):
    def drift(name, options):
        settings = {"train.aggregation": name, "train.aggregation_options": options, "train.epochs": 10}
        (first,) = training_rounds(tmp_path / f"{name}{options.get('mu')}", settings | {"train.rounds": 1})
        return sum(np.square(b[n] - a[n]).sum() for a, b in first.values() for n in a if n.endswith("weight"))

    free, weak, strong = (drift("fedprox", {"mu": mu}) for mu in (0, 0.1, 10))
    assert free == drift("fedavg", {})
    assert strong < weak < free
    assert strong < free / 10


def test_partial_participation_averages_the_sites_that_were_drawn(tmp_path):
    settings = {"train.participation": 0.5, "data.partition": "dirichlet", "query.budget": "20%"}
    rounds = training_rounds(tmp_path / "a", settings)
    holdings = RunFolder(tmp_path / "a").cycles()[0].holdings
    assert [len(drawn) for drawn in rounds] == [2] * 4
    assert len({tuple(drawn) for drawn in rounds}) > 1
    assert list(map(list, training_rounds(tmp_path / "b", settings))) == list(map(list, rounds))
    sizes, sent = [holdings[site].training for site in rounds[0]], next(iter(rounds[1].values()))[0]
    assert len(set(sizes)) == 2
    for name in (name for name in sent if name.endswith("weight")):
        expected = np.average([update[name] for _, update in rounds[0].values()], axis=0, weights=sizes)
        np.testing.assert_allclose(sent[name], expected, atol=1e-6)


def test_the_example_rule_shortens_only_the_long_step():
    updates = [{"w": np.array(step)} for step in ([1.0, 0.0], [0.0, 2.0], [300.0, 400.0])]
    found = plugins.load(CLIPPED)({"w": np.zeros(2)}, updates, [1, 1, 2], {}, limit=2.5)
    np.testing.assert_allclose(found["w"], np.average([[1, 0], [0, 2], [3, 4]], axis=0, weights=[1, 1, 2]))


def test_the_example_rule_and_backbone_learn(tmp_path):
    examples = {"train.aggregation": CLIPPED, "model.backbone": f"{EXAMPLES / 'backbone.py'}:group_norm_cnn"}
    settings = {"data.imbalance": 1, "data.sites": 2, "query.budget": 80, "train.rounds": 8}
    engines.execute(Experiment.load(None, SMALL | examples | settings), tmp_path, silent)
    folder = RunFolder(tmp_path)
    assert next(s.value for s in folder.cycles()[0].scores if s.metric == "uar") > 0.5
    assert (64, 32, 3, 3) in [array.shape for array in folder.model()[1].values()]
