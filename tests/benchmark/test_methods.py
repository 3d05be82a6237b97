import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import feal
from feal import report
from feal.benchmark import Plan
from feal.cli.commands import app
from feal.errors import InputError
from feal.storage.folders import RunFolder

pytestmark = pytest.mark.slow

ODD = '=../<b>v1.2, "new"'
METHODS = f"""
[methods.feal]
[methods.soft]
model.head = "softmax"
query.strategy = "entropy"
[methods.'{ODD}']
model.head = "softmax"
query.strategy = "own.py:least_evidence"
"""


def add(study, text):
    file = study.folder / "study.toml"
    file.write_text(file.read_text() + text)


def command(study, name, *words, out="out"):
    words = [name, study.folder / "study.toml", "--out", study.folder / out, *words]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


def test_each_method_is_the_run_of_that_name_and_like_ones_share_a_first_cycle(study):
    add(study, METHODS)
    said = command(study, "benchmark", "--seeds", 2, "--workers", 1, "--control", "soft")
    assert "Final vs soft" in said
    rows = study.metrics()
    assert set(rows.strategy) == {"feal", "soft", f"'{ODD}"}
    assert len(list((study.folder / "out/trials").iterdir())) == 3
    assert len(list((study.folder / "out").glob("first-cycles/**/run.json"))) == 2 * 2
    assert "<b>" not in (study.folder / "out/report.html").read_text()

    assert "leaves its methods aside" in command(study, "run", out="feal")
    assert "aside" not in command(study, "run", "--method", "soft", out="soft")
    values = {}
    for name in "feal", "soft":
        values[name] = rows[(rows.strategy == name) & (rows.seed == "0")].value.tolist()
        assert values[name] == study.metrics(name).value.tolist()
    assert values["feal"] != values["soft"]
    assert RunFolder(study.folder / "soft").run().experiment.model.head == "softmax"


def test_methods_are_added_and_dropped_but_not_changed(study):
    def run(**methods):
        return study.run(None, methods=methods, settings={"query.cycles": 1})

    run(wide={"model.width": 32}, gone={"query.strategy": study.plugin})
    (study.folder / "own.py").unlink()
    assert run(narrow={"model": {"width": 8}}).done == 3
    with pytest.raises(InputError, match=r"model.width was 32 and is now 24.*delete .*trials/wide"):
        run(wide={"model.width": 24})
    with pytest.raises(InputError, match=r"train\.rounds was 2 and is now 3"):
        study.run("random", settings={"query.cycles": 1, "train.rounds": 3})
    shutil.rmtree(study.folder / "out/trials/wide")
    assert run(wide={"model.width": 24}).done == 3


def test_what_wins_between_the_file_a_method_and_vary(study):
    add(study, METHODS + "[methods.own]\nquery.budget = 3\ntrain.rounds = 7\nquery.options.rule = 'all'\n")
    settings = {"query.options.neighbours": 2, "train.rounds": 4, f"methods.{ODD}.train.rounds": 5}
    settings |= {"methods.bare.query.options": {}}
    plan = Plan.parse(study.experiment(settings), None, 1, ["query.budget=6"], False)
    found = {t.label: (t.experiment.train.rounds, t.experiment.query.options) for t in plan.trials()}
    assert found == {
        "feal": (4, {"neighbours": 2}),
        "soft": (4, {}),
        ODD: (5, {}),
        "own": (7, {"neighbours": 2, "rule": "all"}),
        "bare": (4, {}),
    }
    assert {trial.experiment.query.budget for trial in plan.trials()} == {6}
    chosen = Plan.parse(study.experiment(), "random", 1, [], False, methods=f"soft, '{ODD}'")
    assert chosen.labels == ["soft", ODD, "random"]


def test_a_file_that_starts_from_a_preset_keeps_its_methods(tmp_path):
    (tmp_path / "e.toml").write_text('preset = "feal"\n[methods."a.b"]\n[methods.c]\ndata.ood.far = "x"\n')
    methods = feal.Experiment.load(tmp_path / "e.toml").updated({"seed": 1}).methods
    assert methods == {"a.b": {}, "c": {"data.ood.far": str(tmp_path / "x")}}


def test_python_methods_take_objects_and_several_data_sets(study):
    calls = []

    def last(pool, budget, rng):
        calls.append(budget)
        return range(len(pool) - budget, len(pool))

    (study.folder / "b").mkdir()
    pd.read_csv(study.folder / "table.csv")[:120].to_csv(study.folder / "b/table.csv", index=False)
    data = [study.folder / "table.csv", study.folder / "b/table.csv"]
    options = {"methods": {"mine": {"query.strategy": last}}, "seeds": 1, "data": data}
    rows = feal.compare(study.experiment(), study.folder / "out", **options).metrics
    pools = {
        t["varied"]["data.source"]: RunFolder(study.folder / "out" / t["folder"]).run()
        for t in study.trials()
    }
    assert {name: sum(s.pool for s in run.sites.values()) for name, run in pools.items()} == {
        f"{study.folder.name}/table.csv": 120,
        "b/table.csv": 90,
    }
    assert (set(rows.strategy), set(rows["data.source"]), len(calls)) == ({"mine"}, set(pools), 8)
    feal.compare(study.experiment(), study.folder / "out", **options)
    assert len(calls) == 8


def test_an_impossible_cell_is_skipped_with_its_reason(study):
    outcome = study.run(
        vary=["model.head=edl,softmax", "train.loss=auto,focal"], settings={"query.cycles": 2}
    )
    assert (outcome.done, outcome.failures) == (4, {})
    assert sum(note.startswith("Skipping") for note in study.notes) == 4
    said = " ".join(report.summary(study.folder / "out").split())
    assert 'random with model.head = edl, train.loss = focal was skipped: train.loss = "focal" needs' in said
    assert "feal with model.head = softmax, train.loss = auto was skipped: The strategy" in said


def test_the_metric_is_recorded_and_a_misspelt_one_stops_after_one_cycle(study):
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        study.run(seeds=3, metric="acuracy")
    assert len(list((study.folder / "out").glob("**/cycles/*.json"))) == 1
    study.run("random", metric="ece")
    assert "pooled ECE" in study.notes[-1]
    assert report.summary(study.folder / "out").startswith("random reaches ECE")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": "sofft"}, "no method 'sofft'. Did you mean 'soft'"),
        ({"methods": "feal", "strategies": "feal"}, "Two of"),
        ({"methods": {"a": {}, "A": {}}}, "Two of"),
        ({"methods": {"all-labels": {}}}, "--ceiling"),
        ({"methods": {" ": {}}}, "name should be some text"),
        ({"methods": {"a": "softmax"}}, "should be a table"),
        ({"methods": {"a": {"seed": 1}}}, "paired by seed"),
        ({"methods": {"a": {"data": {"source": "digits"}}}}, "its own --data"),
        ({"methods": {"a": {}, "b": {"model.haed": "edl"}}}, "method 'b': Unknown key.*'model.head'"),
        ({"methods": {"a": {}, "b": {"model.head": "softmax"}}}, "method 'b'.*evidential head"),
        ({"methods": {"a": {}, "b": {"data.test": 0.5}}}, "method 'b'.*other test samples"),
        ({"methods": {"a": {"query.oracle": "human"}}}, "would ask people"),
        ({"control": "sotf"}, "control 'sotf'.*Did you mean 'soft'"),
        ({"vary": ["methods.soft.train.rounds=1,2"]}, "cannot change"),
        ({"data": ["digits", "digits"]}, "twice"),
        ({"data": ["digits", "two-clusters"], "vary": ["data.source=a,b"]}, "not with both"),
    ],
)
def test_bad_methods_are_refused_before_anything_is_written(study, arguments, message):
    add(study, METHODS)
    with pytest.raises(InputError, match=message):
        study.run(**{"strategies": None} | arguments)
    assert not (study.folder / "out").exists()


def test_a_method_may_change_the_data_where_the_test_samples_stay(study):
    methods = {"all": {}, "blind": {"data.ignore": ["a", "b"]}}
    for _ in range(2):
        assert study.run(None, methods=methods, settings={"query.cycles": 1}).done == 2
    first, second = (rows.value.tolist() for _, rows in study.metrics().groupby("strategy"))
    assert first != second
