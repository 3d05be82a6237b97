"""Which idle settings are refused, with what cause, and which are let be."""

import made_up
import pytest

import feal
from feal import Experiment, benchmark
from feal.assembly.idle import Facts, refuse_idle
from feal.benchmark.checks import Checks
from feal.cli.options import experiment_from
from feal.config import TrainConfig, presets
from feal.engines.checks import ready_sites
from feal.progress import silent
from feal.storage import migrate

ANALYTIC = {"model.head": "analytic"}
MEDIAN = {"train.aggregation": "median"}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    makers = {"table": made_up.table, "images": made_up.pictures, "signals": made_up.signals}
    return {name: make(tmp_path_factory.mktemp(name)) for name, make in makers.items()}


@pytest.fixture
def check(sources, tmp_path):
    def checked(experiment, data="table"):
        return ready_sites(experiment.updated({"data.source": sources[data]}), tmp_path / "run", silent)

    return checked


@pytest.mark.parametrize(
    ("data", "settings", "key", "cause"),
    [
        ("table", ANALYTIC | MEDIAN, "train.aggregation", "the analytic head"),
        ("table", MEDIAN | {"train.sharing": "local"}, "train.aggregation", "at one site"),
        ("table", {"train.sharing": "central", "query.allocation": "adaptive"}, "query.allocation", "merged"),
        (
            "table",
            {"model.head": "softmax", "model.baseline": "bagging", "train.epoch_cap": 3, "query.cycles": 1},
            "cap",
            "bagging",
        ),
        ("table", {"calibration.validation": 0, "calibration.min_gain": 0.1}, "min_gain", "no labels"),
        (
            "table",
            {"query.cycles": 1, "query.options": {"nonsense": 1}},
            "query.options",
            "not the strategy's",
        ),
        ("table", {"data.test": 0.5}, "data.test", "its own split"),
        ("table", {"data.sites": 7}, "data.sites", "names its sites"),
        ("table", {"data.blank": "absent"}, "data.blank", "not multi-label"),
        ("table", {"train.augment": True}, "train.augment", "a table"),
        ("images", {"data.intensity": [0, 90]}, "data.intensity", "8 bits"),
        ("images", {"data.decimal": ","}, "data.decimal", "not a table's columns"),
        ("images", {"data.mels": 32}, "data.mels", "image data"),
        ("signals", {"model.frozen": True, "model.backbone": "resnet18"}, "model.backbone", "as it is"),
        ("signals", {"train.noise": 0.3}, "train.noise", "does not add noise"),
    ],
)
def test_the_message_names_the_key_and_the_cause(check, data, settings, key, cause):
    with pytest.raises(feal.InputError, match=rf"{key} = .* has no effect, because .*{cause}"):
        check(Experiment.load(None, settings), data)


def test_an_experiment_is_checked_however_it_was_built():
    analytic, median = Experiment(model={"head": "analytic"}), TrainConfig(aggregation="median")
    for experiment in (
        Experiment(model={"head": "analytic"}, train=median),
        analytic.updated(MEDIAN),
        analytic.updated({"train": {"aggregation": "median"}}),
        analytic.model_copy(update={"train": median}),
    ):
        with pytest.raises(feal.InputError, match=r"train\.aggregation = 'median' has no effect"):
            refuse_idle(experiment, Facts())


def test_real_centres_cannot_be_chosen_or_dealt_by_a_setting():
    with pytest.raises(feal.InputError, match=r"data\.only_sites.*real centres"):
        refuse_idle(Experiment.load(None, {"data.only_sites": ["north"]}), Facts(real_centres=True))


def test_defaults_presets_and_their_copies_are_let_be(check, tmp_path):
    (copy := tmp_path / "mine.toml").write_text(presets.file("few-labels").read_text().replace("= 4", "= 2"))
    for experiment in (
        Experiment.load(None, ANALYTIC | {"train.rounds": 40}),
        Experiment.load("few-labels", {"query.allocation": "equal"}),
        Experiment.load("feal", ANALYTIC),
        Experiment.load(copy),
    ):
        assert len(check(experiment)) == 3
    with pytest.raises(feal.InputError, match=r"^data\.image_size = 32 has no effect"):
        check(Experiment.load("few-labels", {"data.image_size": 32}))


def test_an_empty_value_on_the_command_line_restores_the_default(tmp_path):
    (file := tmp_path / "e.toml").write_text("train = { regulariser = 0.5, rounds = 3 }")
    assert experiment_from(file, ["train.regulariser=", "train.rounds="]) == Experiment()


@pytest.fixture
def plan(sources):
    def possible(settings, vary=(), methods=None, data=("table",)):
        paths = [str(sources[name]) for name in data]
        experiment = Experiment.load(None, settings | {"data.source": paths[0]})
        strategies = None if methods else "random"
        made = benchmark.Plan.parse(experiment, strategies, 1, list(vary), True, methods=methods, data=paths)
        return Checks(made, silent).possible([])[0]

    return possible


def test_a_benchmark_takes_a_setting_that_acts_in_some_of_its_trials(plan):
    assert len(plan(MEDIAN, methods={"trained": {}, "solved": ANALYTIC})) == 3
    assert len(plan(MEDIAN, vary=["train.sharing=federated,local"])) == 4
    trials = plan({"data.image_size": 8}, data=["table", "images"])
    assert len(trials) == 4
    for trial in trials:  # A worker does not judge its one trial again.
        assert not migrate.unpack(migrate.pack(trial.experiment)).unchecked


@pytest.mark.parametrize(
    ("settings", "more", "message"),
    [
        (ANALYTIC | MEDIAN, {}, "^train.aggregation"),
        (ANALYTIC, {"vary": ["train.aggregation=fedavg,median"]}, "^train.aggregation.*Do not vary it"),
        (ANALYTIC, {"vary": ["model.pretrained=true,false"]}, "^model.pretrained"),
        ({}, {"methods": {"a": MEDIAN, "b": ANALYTIC | MEDIAN}}, "^With the method 'b': train.aggregation"),
    ],
)
def test_a_benchmark_refuses_one_that_acts_in_none(plan, settings, more, message):
    with pytest.raises(feal.InputError, match=message):
        plan(settings, **more)
