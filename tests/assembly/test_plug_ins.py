"""Users' own heads, losses, metrics and summed statistics."""

import ast
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
import torch
from faults import study
from made_up import pooled, run
from sklearn import metrics as sk

import feal
import feal.nn
from feal.config import plugins
from feal.testing import check_strategy

EXAMPLES = Path(__file__).parents[2] / "strategies"
HEAD, LOSS = f"{EXAMPLES}/head.py:CosineHead", f"{EXAMPLES}/loss.py:remembering"
METRICS = [f"{EXAMPLES}/metrics.py:kappa", f"{EXAMPLES}/metrics.py:Brier"]
SUMMING = f"{EXAMPLES}/federation_wide.py:far_from_all"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return made_up.table(tmp_path_factory.mktemp("table"))


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.name)
def test_an_example_uses_public_names_only(file):
    public = {"feal": {*feal.__all__, "nn"}, "feal.nn": set(feal.nn.__all__)}
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            assert all(name.name in public or not name.name.startswith("feal") for name in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("feal"):
            assert {name.name for name in node.names} <= public[node.module]
        elif isinstance(node, ast.Attribute):
            assert node.attr in public.get(ast.unparse(node.value), {node.attr})
            assert not node.attr.startswith("_") or node.attr.startswith("__")


def test_the_examples_work_together_and_the_metrics_are_scikit_learns(table, tmp_path):
    settings = {"model.head": HEAD, "train.loss": LOSS, "metrics": METRICS, "query.strategy": SUMMING}
    folder = run(table, tmp_path, settings | {"train.rounds": 8})
    with pytest.raises(feal.InputError, match="--head"):
        feal.load(tmp_path)
    test = pd.read_csv(table).query("split == 'test'").reset_index(drop=True)
    predicted = feal.load(tmp_path, head=HEAD).predict(test[list("uvwxyz")])
    assert "head.prototypes" in folder.model()[1]
    assert pooled(folder, "uar") > 0.75
    for site in "", "s1":
        own = test.site.str.contains(site)
        labels, rows = test.label[own], predicted[own]
        assert pooled(folder, "kappa", site) == pytest.approx(sk.cohen_kappa_score(labels, rows.prediction))
        brier = np.square(rows.filter(like="probability_") - pd.get_dummies(test.label)[own].to_numpy())
        assert pooled(folder, "brier", site) == pytest.approx(brier.sum(axis=1).mean())


def test_they_work_on_masks_too(tmp_path):
    def f1(y_true, y_pred):
        return sk.f1_score(y_true.ravel(), y_pred.ravel())

    settings = {"model.head": HEAD, "train.loss": LOSS, "metrics": [f1], "model.width": 4, "query.cycles": 1}
    folder = run(
        made_up.pictures(tmp_path, masks=True),
        tmp_path / "run",
        settings | {"train.rounds": 10, "train.learning_rate": 0.03},
    )
    assert 0 < pooled(folder, "f1") == pytest.approx(pooled(folder, "dice"))


def test_a_loss_that_restates_the_default_gives_the_default_and_another_does_not(table, tmp_path):
    def restated(network, batch, step):
        logits = network(batch.inputs)
        return feal.nn.evidential_loss(logits, batch.targets, round=step.round, class_counts=step.shares)

    def plain(network, batch, step):
        return torch.nn.functional.cross_entropy(network(batch.inputs), batch.targets)

    default, same, other = (
        run(table, tmp_path / str(n), {"train.loss": loss, "query.cycles": 1}).model()[1][
            "head.linear.weight"
        ]
        for n, loss in enumerate(["auto", restated, plain])
    )
    np.testing.assert_allclose(same, default, atol=1e-5)
    assert np.abs(other - default).max() > 1e-3


def test_a_head_without_evidence_is_treated_as_a_softmax(table, tmp_path):
    class Plain(feal.nn.EvidentialHead):
        evidential = False

        def alpha(self, logits):
            return logits.softmax(dim=1)

    with pytest.raises(feal.InputError, match="needs an evidential head"):
        run(table, tmp_path / "own", {"model.head": Plain})
    own, softmax = (
        run(table, tmp_path / name, {"model.head": head, "query.strategy": "margin"})
        for name, head in {"own": Plain, "softmax": "softmax"}.items()
    )
    assert own.cycles()[-1].scores == softmax.cycles()[-1].scores
    assert not own.run().evidential


def test_a_strategys_sums_are_those_of_all_sites_in_every_cycle(table, tmp_path):
    heard, class_sums = [], plugins.load(SUMMING).sums

    @feal.strategy(sums=class_sums)
    def listening(pool, budget, rng):
        heard.append((class_sums(pool), pool.sums, pool.federation_counts))
        return np.arange(budget)

    run(table, tmp_path, {"query.strategy": listening, "query.cycles": 3})
    assert [sums["labels"].sum() for _, sums, _ in heard] == [36] * 3 + [72] * 3
    for cycle in heard[:3], heard[3:]:
        for _, sums, counts in cycle:
            np.testing.assert_array_equal(sums["labels"], counts)
            np.testing.assert_allclose(sums["features"], sum(own["features"] for own, *_ in cycle))


def test_a_site_whose_pool_is_used_up_still_adds_its_sums(tmp_path):
    rows = [row for row in study.rows() if row["site"] == "a" or row["split"] == "test" or row["id"] < "0038"]
    changes = {"query.strategy": SUMMING, "query.cycles": 3}
    study.run(study.experiment(study.write(tmp_path / "small.csv", rows), changes), tmp_path / "run")
    assert study.RunFolder(tmp_path / "run").cycles()[-1].labels == 15 + 5


def test_the_summing_example_keeps_the_contract_and_works_without_a_federation():
    check_strategy(SUMMING)
    pool = feal.Pool.from_arrays(np.ones((3, 2)), None, [[1.0], [5], [9]], [[0.0], [2], [10]], [0, 0, 1])
    assert feal.select(SUMMING, pool, 1).tolist() == [1]


class Wide(feal.nn.EvidentialHead):
    def __init__(self, features, classes):
        super().__init__(features, classes + 1)


class Negative(feal.nn.EvidentialHead):
    def alpha(self, logits):
        return -logits.abs()


class EachSample:
    def tally(self, alpha, targets):
        return {"labels": targets}

    def value(self, total):
        return 0


def uar(y_true, y_pred):
    return 1


def first(**declared):
    return feal.strategy("first", **declared)(lambda pool, budget, rng: np.arange(budget))


@pytest.mark.parametrize(
    ("key", "code", "said"),
    [
        ("model.head", torch.nn.Linear, "it makes a Linear. A head is a subclass of feal.nn.Head"),
        ("model.head", lambda features: None, "TypeError"),
        ("model.head", Wide, r"its logits have the shape \(4, 4\), not \(4, 3\)"),
        ("model.head", Negative, "its α are negative"),
        ("train.loss", lambda logits, targets: 0, r"TypeError.*\(network, batch, step\)"),
        ("train.loss", lambda network, batch, step: network(batch.inputs), r"the loss is of shape \(4, 3\)"),
        ("train.loss", lambda network, batch, step: batch.inputs.sum(), "no gradient"),
        ("metrics", [EachSample], "grows with the number of samples"),
        ("metrics", [lambda y_true, y_pred: "good"], "ValueError"),
        ("metrics", [uar], "already called 'uar'"),
        ("query.strategy", first(sums=lambda pool: {"each": pool.features()}), "same shapes at every site"),
        ("query.strategy", first(sums=lambda pool: pool.class_counts), "should be a dict"),
        ("query.strategy", first(sums=lambda pool: {"x": 1 / 0}), "ZeroDivisionError"),
        ("query.strategy", first(sums=lambda pool: {"x": "text"}), "real numbers"),
        ("query.strategy", first(statistic=lambda pool: pool.class_counts), "Declare arrays as `sums`"),
    ],
)
def test_a_malformed_plug_in_is_refused_before_anything_is_written(table, tmp_path, key, code, said):
    with pytest.raises(feal.InputError, match=said):
        run(table, tmp_path, {key: code})
    assert not list(tmp_path.iterdir())
