"""feal installed outside the checkout, and the engine that starts Flower by itself."""

import json
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TOP_LEVEL = """\
import importlib.metadata, json
files = importlib.metadata.files("feal")
print(json.dumps(sorted({f.parts[0] for f in files if f.parts[0] != ".." and "dist-info" not in f.parts[0]})))
"""


def test_a_wheel_runs_on_flower_offline_with_the_in_process_result_and_leaves_nothing(shell, study):
    clone, programs = shell.copy_of_checkout(), shell.environment(shell.home / "venv")
    shell.run(programs / "pip", "wheel", clone)
    (wheel,) = shell.home.glob("*.whl")
    shell.run(programs / "pip", "install", "--no-compile", wheel)

    output = shell.run(programs / "feal", "run", study.file, "--engine", "flower", "--out", study.out)

    assert shell.processes() == []
    assert not (shell.home / ".flwr").exists()
    assert not Path(study.seen()["environment"]["FLWR_HOME"]).exists()
    assert Path(study.seen()["feal"]).is_relative_to(programs.parent)
    study.assert_it_ran_offline()
    study.assert_same_as_in_process(study.out)
    assert "report.html" in output
    sources = {p.relative_to(clone).as_posix() for p in (clone / "feal").rglob("*") if p.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == sources


def test_a_git_url_installs_one_top_level_name_that_runs(shell, study):
    clone, programs = shell.copy_of_checkout(), shell.environment(shell.home / "venv")
    git = ["git", "-C", clone, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        shell.run(*git, *words)
    shell.run(programs / "pip", "install", "--no-compile", f"git+{clone.as_uri()}")

    assert json.loads(shell.run(programs / "python", "-c", TOP_LEVEL)) == ["feal"]
    shell.run(programs / "feal", "centre", "keys", "node", "north")
    assert (shell.home / "north" / "node.pub").is_file()
    shell.run(programs / "feal", "run", "every-round", "--set", "query.cycles=2", "--out", study.out)
    assert "data:image/svg+xml" in (study.out / "report.html").read_text()
