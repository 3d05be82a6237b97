"""What leaves a site, and what a selection may depend on."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from faults import study
from PIL import Image
from pydantic import BaseModel

import feal
from feal import WaitingForLabels
from feal.errors import InputError
from feal.evaluation.examination import Examine
from feal.federation import messages
from feal.methods.analytic.sums import Problem, Products
from feal.methods.hybrid_edl.omega_search import Calibrate
from feal.schema import forms as schema
from feal.training.rounds import Train
from feal.training.schedule import RoundConfig

PAGE = Path(__file__).parents[2] / "docs" / "privacy.md"
RUNS = {
    "trained": {"query.allocation": "adaptive", "train.stop_on": "loss"},
    "fairfal": {"query.strategy": "fairfal"},
    "analytic": {"model.head": "analytic"},
    "personal": {"model.head": "analytic", "model.personalise": True, "query.strategy": "bait"},
    "self-trained": {"model.head": "analytic", "model.personalise": True, "model.self_training": True},
    "masks": {"model.width": 2, "train.rounds": 1, "calibration.validation": 0.4},
    "volumes": {"model.width": 2, "train.rounds": 1, "data.unit": "volume"},
    "several labels": {"data.task": "multilabel", "calibration.validation": 0.4},
}


def table_in(folder, case, pool, test):
    table = [row | {"id": f"patient{row['id']}"} for row in study.rows(pool=pool, test=test)]
    if case not in ("masks", "volumes"):
        return table
    rng = np.random.default_rng(0)
    for row in table:
        image = rng.integers(0, 256, (16, 16), np.uint8)
        row.update(path=f"{row['id']}.tif", mask=f"{row['id']}-mask.tif")
        for role, pixels in {"path": image, "mask": image > 200}.items():
            page = Image.fromarray(pixels)
            page.save(folder / row[role], save_all=True, append_images=[page] * (case == "volumes"))
    return [{key: row[key] for key in ("id", "site", "split", "path", "mask")} for row in table]


def listening(heard):
    def meddle(name, site, request):
        heard.append((request, reply := site.handle(request)))
        return reply

    return meddle


@pytest.fixture(
    scope="module",
    params=[pytest.param(case, marks=pytest.mark.slow if case == "volumes" else ()) for case in RUNS],
)
def traffic(request, tmp_path_factory):
    """The table and the exchanges of a small run, and of one with more samples and more labels."""

    def overhear(pool, test, budget):
        folder, heard = tmp_path_factory.mktemp("traffic"), []
        table = table_in(folder, request.param, pool, test)
        experiment = study.experiment(
            study.write(folder / "study.csv", table), RUNS[request.param] | {"query.budget": budget}
        )
        study.run_through(listening(heard), experiment, folder / "run")
        return table, heard

    return overhear(17, 6, 7), overhear(29, 11, 13)


def leaves(value, path=""):
    """A message's every value, by where it lies."""
    if isinstance(value, messages.Message):
        yield from leaves(value.model_dump() | value.arrays, type(value).__name__)
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from leaves(part, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield from leaves(part, f"{path}[{index}]")
    else:
        yield path, value


@pytest.mark.xdist_group("privacy")
def test_no_message_names_a_sample_or_repeats_its_features(traffic):
    table, heard = traffic[0]
    found = [leaf for exchange in heard for message in exchange for leaf in leaves(message)]
    assert not [leaf for leaf in found if re.search(r"patient|\.tif", f"{leaf[0]} {leaf[1]!s:.200}")]
    numbers = [np.ravel(value) for _, value in found if isinstance(value, float | np.ndarray)]
    sent = np.concatenate(numbers).astype(np.float32)
    for row in table if "x0" in table[0] else ():
        assert not np.isin(np.array([row[f"x{i}"] for i in range(4)], np.float32), sent).all()


@pytest.mark.xdist_group("privacy")
def test_no_reply_grows_with_the_number_of_samples(traffic):
    def shape(request, path, value):
        """Counts under candidate ω have a row for each, and the server chose how many."""
        per_candidate = isinstance(request, Calibrate) and path.endswith((".uar", ".overlap"))
        return np.shape(value)[per_candidate:]

    few, many = (
        {(path, shape(request, path, value)) for request, reply in heard for path, value in leaves(reply)}
        for _, heard in traffic
    )
    assert few == many


@pytest.mark.xdist_group("privacy")
def test_the_page_names_every_sum_that_is_sent(traffic):
    heard = (exchange for exchange in traffic[0][1] if not isinstance(exchange[0], Train))
    replies = (reply for _, reply in heard if isinstance(reply, messages.Computed))
    names = {re.sub("^(plain|calibrated)/", "", name) for reply in replies for name in reply.arrays}
    assert names
    assert names <= set(re.findall("`([^`]+)`", PAGE.read_text("utf-8")))


def test_the_page_lists_exactly_each_messages_fields():
    rows = re.findall(r"^\| `([A-Z]\w+)` \|([^|]*)\|", PAGE.read_text("utf-8"), re.MULTILINE)
    listed = sorted((name, sorted(re.findall(r"`(\w+)`", fields))) for name, fields in rows)
    models = {
        model
        for module in (messages, schema)
        for model in vars(module).values()
        if isinstance(model, type) and issubclass(model, BaseModel)
    } | {*messages._descendants(messages.Message), RoundConfig}
    models -= {
        BaseModel,
        messages.Message,
        messages.Request,
        Problem,
        Examine,
        messages.LabelCounts,
        schema.Record,
        schema.Form,
        schema.Named,
    }
    assert listed == sorted(
        (model.__name__, sorted(model.model_fields.keys() - {"arrays"})) for model in models
    )


def test_a_refused_answer_is_explained_at_the_site_alone(tmp_path):
    table = [row | {"label": ""} for row in table_in(tmp_path, "table", pool=9, test=0)]
    changes = {"query.oracle": "human", "data.classes": study.CLASSES}
    experiment, out, heard = (
        study.experiment(study.write(tmp_path / "a.csv", table), changes),
        tmp_path / "run",
        [],
    )
    with pytest.raises(WaitingForLabels):
        study.run(experiment, out)
    queue = out / "sites/a/queue/cycle-1.csv"
    study.write(queue, [row | {"label": "patient is pregnant"} for row in study.read(queue)])
    with pytest.raises(InputError):
        study.run_through(listening(heard), experiment, out)
    assert "pregnant" in queue.with_name("problems.txt").read_text()
    assert messages.Waiting(unanswered=5, refused=5) in [reply for _, reply in heard]
    assert "patient" not in "".join(reply.model_dump_json() for _, reply in heard)


def test_sums_of_features_are_refused_under_any_other_head(tmp_path):
    replies = []

    def also_ask(name, site, request):
        if isinstance(request, Train):
            replies.append(site.handle(Products(cycle=1, class_weights=[1, 1, 1])))
        return site.handle(request)

    experiment = study.experiment(study.write(tmp_path / "a.csv", study.rows()), {"query.cycles": 1})
    study.run_through(also_ask, experiment, tmp_path / "run")
    assert {type(reply) for reply in replies} == {messages.Failure}


@pytest.mark.parametrize("case", study.quick_first(["trained", "analytic", "fairfal", "personal"], 2))
def test_scrambling_unqueried_or_test_labels_changes_no_selection(case, tmp_path):
    table, rng = study.rows(pool=40), np.random.default_rng(0)

    def selections(name, scrambled=lambda row: False):
        rows = [row | {"label": rng.choice(study.CLASSES)} if scrambled(row) else row for row in table]
        source = study.write(tmp_path / f"{name}.csv", rows)
        study.run(study.experiment(source, RUNS[case] | {"query.cycles": 3}), tmp_path / name)
        ledgers = (study.read(tmp_path / name / "sites" / site / "labels.csv") for site in "ab")
        return [(row["id"], row["cycle"], row["role"]) for ledger in ledgers for row in ledger]

    chosen = selections("true")
    queried = {sample for sample, *_ in chosen}
    assert selections("unqueried and test", lambda row: row["id"] not in queried) == chosen
    assert selections("queried", lambda row: row["id"] in queried) != chosen


def test_the_diagram_of_a_cycle_has_the_requests_of_a_real_one_in_their_order(tmp_path):
    @feal.strategy(sums=lambda pool: {"samples": len(pool)})
    def first(pool, budget, rng):
        return np.arange(budget)

    def second_cycle(name, changes):
        heard, source = [], study.write(tmp_path / "a.csv", study.rows())
        changes = changes | {"query.strategy": first, "query.allocation": "adaptive", "query.budget": 10}
        study.run_through(listening(heard), study.experiment(source, changes), tmp_path / name)
        kinds = (type(request).__name__ for request, _ in heard if getattr(request, "cycle", 0) == 2)
        return [kind for kind, _ in itertools.groupby(kinds)]

    steps = re.findall(r"^\| \d\. .*", PAGE.with_name("architecture.md").read_text("utf-8"), re.MULTILINE)
    drawn = [kind for step in steps for kind in re.findall(r"`(\w+)`", step.split("|")[3])]
    assert second_cycle("plain", {}) == [*(kind for kind in drawn if kind != "Validate"), "Conclude"]
    assert second_cycle("stopping", {"train.stop_on": "uar"})[:5] == drawn[:5]
