"""The plug-ins and the benchmark folder of version 0.1.0 keep working. Never make that folder again."""

import shutil
from pathlib import Path

import pytest

import feal
from feal import report

KEPT = Path(__file__).parent / "format_1"
OWN = "own.py:far_from_usual"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KEPT, tmp_path / "study"))


def test_the_benchmark_opens_and_takes_another_strategy_and_seed():
    assert OWN in (summary := report.summary(Path("benchmark")))
    assert "not comparable" not in summary
    result = feal.compare("study.toml", "benchmark", strategies=[OWN, "random", "entropy"], seeds=2)
    assert result.metrics.groupby(["strategy", "seed"]).cycle.max().tolist() == [2] * 6
    for said in report.summary(result.out), result.report.read_text(encoding="utf-8"):
        assert "not comparable: 3 of 6 have cycles from an earlier version" in said
    before, after = ((f / "metrics.csv").read_text().splitlines() for f in (KEPT / "benchmark", result.out))
    assert set(before) < set(after)
    for file in KEPT.glob("benchmark/trials/**/*.*"):
        assert file.relative_to(KEPT).read_bytes() == file.read_bytes()


def test_what_the_warning_asks_for_ends_it():
    for folder in ("trials", "first-cycles"):
        shutil.rmtree(Path("benchmark", folder))
    assert "not comparable" not in feal.compare("study.toml", "benchmark", seeds=1)._repr_html_()
