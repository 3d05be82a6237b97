"""A run folder of format 1, made from generated data and stopped after two of three cycles, keeps working."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import feal
from feal import report
from feal.storage.folders import RunFolder

KEPT = Path(__file__).parents[1] / "format_1"


@pytest.fixture
def study(tmp_path):
    return Path(shutil.copytree(KEPT, tmp_path / "study"))


def test_it_opens_and_its_model_gives_its_recorded_score(study):
    test = pd.read_csv(study / "table.csv").query("split == 'test'")
    metrics = pd.read_csv(study / "run/metrics.csv")
    recorded = metrics[metrics.site.isna() & metrics.calibrated & (metrics.metric == "uar")].value.iloc[-1]
    predicted = feal.load(study / "run").predict(test).prediction
    assert balanced_accuracy_score(test.label, predicted) == pytest.approx(recorded)
    assert f"{recorded:.3f}" in report.write(study / "run").read_text(encoding="utf-8")


def test_it_resumes_and_keeps_all_that_it_had(study):
    assert feal.run(study / "study.toml", study / "run").metrics.cycle.max() == 3
    for file in ("metrics.csv", "sites/s0/labels.csv", "sites/s1/labels.csv"):
        before, after = ((folder / "run" / file).read_text() for folder in (KEPT, study))
        assert after.startswith(before)
        assert len(after) > len(before)


def test_it_says_once_that_its_later_cycles_use_the_corrected_methods(study):
    feal.run(study / "study.toml", study / "run")
    notes = [" ".join(cycle.notes) for cycle in RunFolder(study / "run").cycles()]
    assert ["begun by feal 0.1" in note for note in notes] == [False, False, True]


def test_data_that_is_now_read_otherwise_is_explained_and_the_run_still_opens(study):
    rows = pd.read_csv(study / "table.csv")
    rows.assign(u=-rows.u).to_csv(study / "table.csv", index=False)
    with pytest.raises(
        feal.InputError, match=r"different data.*feal 0\.1, which began this run, misread them"
    ):
        feal.run(study / "study.toml", study / "run")
    assert len(feal.load(study / "run").predict(rows)) == len(rows)
