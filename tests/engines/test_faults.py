"""A simulation whose actors die or hang, or whose owner is stopped."""

import signal
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.slow
FEAL = [sys.executable, "-m", "feal"]


def on_flower(study, *settings):
    return [*FEAL, "run", study.file, "--engine", "flower", "--out", study.out, *settings]


def test_a_dead_actor_and_a_hung_site_cost_nothing_but_time(shell, study):
    study.file.write_text(study.file.read_text() + "faults = { timeout = 20.0 }\n")
    (study.folder / "die").touch()
    process = shell.start(*on_flower(study))
    assert any("lost a Ray actor" in line for line in process.stdout)
    (study.folder / "hang").touch()
    output, _ = process.communicate(timeout=600)

    assert process.returncode == 0, output
    assert not (study.folder / "hang").exists()
    assert shell.processes() == []
    study.assert_same_as_in_process(study.out)


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGINT,
        *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (signal.SIGTERM, signal.SIGKILL)),
    ],
    ids=lambda n: n.name,
)
def test_a_signal_leaves_no_process(shell, study, number):
    (study.folder / "hang").touch()
    process = shell.start(*on_flower(study))
    while (study.folder / "hang").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.1)
    family = psutil.Process(process.pid).children(recursive=True)
    assert "raylet" in {member.name() for member in family}

    process.send_signal(number)
    output, _ = process.communicate(timeout=600)
    if number == signal.SIGKILL:
        psutil.wait_procs(family, timeout=60)

    assert process.returncode != 0
    assert "Traceback" not in output
    assert shell.processes() == []
