import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from feal.errors import InputError
from feal.query import Pool, available, resolve, select, strategy
from feal.testing import check_strategy

EXAMPLE = f"{Path(__file__).parents[2]}/strategies/rare_classes.py:rare_classes"
USUAL = {"segmentation": False, "evidential": True, "dropout": False}


@pytest.mark.parametrize(
    "name", [*(found.name for found in available()), pytest.param(EXAMPLE, id="example")]
)
def test_keeps_the_contract(name):
    check_strategy(name, **({"steps": 2} if name == "gcnal" else {}))
    if "model" in resolve(name).defaults:
        check_strategy(name, model="both")


def test_the_other_relaxation_rule_keeps_the_contract():
    check_strategy("feal", rule="all", neighbours=2, epistemic=False)


def by_score(scores, budget, rng):
    return np.lexsort((rng.random(len(scores)), -scores))[:budget]


def first_rows_on_ties(pool, budget, rng):
    return np.argsort(pool.features()[:, 0], kind="stable")[:budget]


def global_randomness(pool, budget, rng):
    return np.random.permutation(len(pool))[:budget]


def drops_copies(pool, budget, rng):
    return np.unique(pool.features(), axis=0, return_index=True)[1][:budget]


def divides_by_counts(pool, budget, rng):
    return by_score(pool.probabilities() @ (1 / pool.class_counts), budget, rng)


def forgets_masks(pool, budget, rng):
    return by_score(pool.alpha()[:, 0], budget, rng)


def writes_to_the_pool(pool, budget, rng):
    pool.features()[0] = 0


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (first_rows_on_ties, "dead model.*Break ties"),
        (global_randomness, "other than rng"),
        (drops_copies, "3 distinct points.*returned 3 values"),
        (divides_by_counts, "nothing labelled.*divide by zero"),
        (forgets_masks, "segmentation=False"),
        (writes_to_the_pool, "read-only"),
        (strategy(priority=lambda pool: pool.alpha()[:, 0])(forgets_masks), "priority"),
        (strategy(statistic=lambda pool: np.nan)(forgets_masks), "statistic"),
    ],
)
def test_the_check_finds_each_fault(faulty, message):
    with pytest.raises(AssertionError, match=message):
        check_strategy(faulty)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "a NoneType"),
        ({0, 1}, "a set"),
        ([0], "1 values"),
        ([[0], [1]], r"an array of shape \(2, 1\)"),
        ([[0], [1, 2]], "a ragged list"),
        ([0.0, 1.0], "values of type float64"),
        ([True, False], "values of type bool"),
        ([0, -1], "the index -1"),
        ([0, 300], "the index 300"),
        ([4, 4], "the index 4 more than once"),
    ],
)
def test_a_bad_result_is_described(pool, result, message):
    with pytest.raises(InputError, match=f"2 distinct indices from 0 to 299, but returned {message}"):
        select(lambda pool, budget, rng: result, pool, 2)


@pytest.mark.parametrize(
    ("name", "options", "setting", "message"),
    [
        ("feal", {"neighbors": 3}, {}, "Did you mean 'neighbours'"),
        ("feal", {"neighbours": 0}, {}, "'neighbours' of 'feal' should be greater than or equal to 1"),
        ("feal", {"neighbours": True}, {}, "valid integer"),
        ("feal", {"similarity": "0.5"}, {}, "valid number"),
        ("feal", {"similarity": float("nan")}, {}, "finite"),
        ("feal", {"similarity": 85}, {}, "less than or equal to 1"),
        ("feal", {"rule": "any"}, {}, "'nearest' or 'all', but is 'any'"),
        ("feal", {"relaxation": "no"}, {}, "valid boolean"),
        ("feal", {"seed": 1}, {}, "cannot be an option"),
        ("random", {"model": "local"}, {}, "It takes none"),
        ("bald", {}, {"evidential": False}, "model.dropout"),
        ("gradnorm", {}, {"has_gradients": False}, "needs gradients"),
        ("badge", {}, {"segmentation": True}, "cannot work on segmentation"),
        (lambda pool, budget: [], {}, {}, r"should take \(pool, budget, rng\)"),
        (lambda pool, budget, rng, size: [], {}, {}, "needs a value for its option 'size'"),
        ("entopy", {}, {}, "Did you mean 'entropy'"),
        ("mine.py", {}, {}, "mine.py:FUNCTION"),
    ],
)
def test_refusals_come_before_training(name, options, setting, message):
    with pytest.raises(InputError, match=message):
        resolve(name).check(options, **USUAL | setting)


@pytest.mark.parametrize(("budget", "seed"), [(-1, 0), (2.5, 0), ("5%", 0), (True, 0), (2, -1), (2, None)])
def test_budget_and_seed_are_whole_numbers(pool, budget, seed):
    with pytest.raises(ValueError, match="should be a whole number"):
        select("random", pool, budget, seed)


def test_options_reach_a_plug_in_as_it_annotates_them(pool):
    def plug_in(pool, budget, rng, rows: "tuple[int, int]", other: "Unimported" = 0, **more):  # noqa: F821
        assert (rows, other, more) == ((7, 3), "x", {"anything": 1})
        return rows

    assert select(plug_in, pool, 2, rows=[7, 3], other="x", anything=1).tolist() == [7, 3]
    with pytest.raises(InputError, match="'rows' of 'plug-in' should be a valid tuple"):
        select(plug_in, pool, 2, rows=7)


def test_the_example_prefers_rare_classes():
    pool = Pool.from_arrays([[9, 1], [1, 9], [5, 5]], labels=[0, 0, 0, 1])
    assert select(EXAMPLE, pool, 3).tolist() == [1, 2, 0]


def test_entry_points_are_found_and_a_broken_one_spoils_nothing_else(pool, tmp_path, monkeypatch):
    (tmp_path / "lab_rules.py").write_text('def last(pool, budget, rng):\n  "The end."\n  return [299]\n')
    (info := tmp_path / "lab_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab-rules\nVersion: 1\n")
    entries = ["[feal.strategies]", "tail = lab_rules:last", "feal = lab_rules:last", "gone = lab_rules:gone"]
    (info / "entry_points.txt").write_text("\n".join(entries))
    monkeypatch.syspath_prepend(tmp_path)

    listed = {found.name: found.summary for found in available()}
    assert listed["tail"] == "The end."
    assert "failed to load" in listed["gone"]
    assert select("tail", pool, 1).tolist() == [299]
    assert resolve("feal").paper
    with pytest.raises(InputError, match="'gone' failed to load from lab_rules:gone"):
        resolve("gone")


def test_listing_strategies_imports_neither_torch_nor_scikit_learn():
    code = "import sys, feal.query as q; q.available(); print({'torch', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
