"""The data's warnings reach a caller in Python, and names are not taken for something else."""

from pathlib import Path

import made_up
import pandas as pd
import pytest

import feal
from feal.config import plugins

SMALL = {"model.head": "analytic", "query.cycles": 1, "query.budget": 6}


@pytest.fixture
def leaking(tmp_path, monkeypatch):
    monkeypatch.setattr("feal.report.write", lambda folder: folder / "report.html")
    rows = pd.read_csv(made_up.table(tmp_path, rows=60, sites=1))
    return rows.assign(patient=[f"p{n % 20}" for n in rows.index])


def heard(call):
    with pytest.warns(UserWarning, match="leaks") as caught:
        result = call()
    ours = [warning for warning in caught if warning.category is UserWarning]
    assert [str(warning.message) for warning in ours] == result.warnings
    assert {warning.filename for warning in ours} == {__file__}
    return result.warnings


@pytest.mark.parametrize("engine", ["local", pytest.param("flower", marks=pytest.mark.slow)])
def test_a_run_warns_whether_it_is_new_or_finished(leaking, tmp_path, engine):
    experiment = feal.Experiment.load(None, SMALL | {"engine": engine})
    first = heard(lambda: feal.run(experiment, tmp_path / "run", data=leaking))
    assert first == heard(
        lambda: feal.run(experiment.updated({"engine": "local"}), tmp_path / "run", data=leaking)
    )


def test_a_comparison_says_each_warning_once(leaking, tmp_path):
    experiment, more = (
        feal.Experiment.load(None, SMALL),
        {"data": leaking, "strategies": "random", "seeds": 2},
    )
    first, again = (heard(lambda: feal.compare(experiment, tmp_path / "out", **more)) for _ in range(2))
    assert first == again == list(dict.fromkeys(first))


def test_a_study_that_waits_for_labels_warns_each_time(leaking, tmp_path):
    experiment = feal.Experiment.load(None, SMALL | {"query.oracle": "human"})
    leaking.loc[leaking.split == "train", "label"] = None
    for _ in range(2):
        with pytest.warns(UserWarning, match="leaks"), pytest.raises(feal.WaitingForLabels):
            feal.run(experiment, tmp_path / "run", data=leaking)


def test_a_folder_is_not_taken_for_the_built_in_set_of_its_name(tmp_path):
    assert feal.Experiment.load(None, {"data.source": Path("digits")}).data.source == str(
        Path.cwd() / "digits"
    )
    (tmp_path / "digits").mkdir()
    (file := tmp_path / "e.toml").write_text('data.source = "digits"')
    with pytest.warns(UserWarning, match=r'Write "\./digits"'):
        assert feal.Experiment.load(file).data.source == "digits"


def test_the_same_text_in_two_folders_is_two_plug_ins(tmp_path):
    for name in "ab":
        (file := tmp_path / name / "reader.py").parent.mkdir()
        file.write_text("def where():\n    return __file__\n")
        assert plugins.load(f"{file}:where")() == str(file)
