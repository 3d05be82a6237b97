"""However a run is cut short, the same command ends in the result of one that was not."""

import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from faults import crashes, study

from feal.annotation.ledger import Ledger
from feal.errors import FealError, InputError
from feal.server import server
from feal.training.rounds import Train

EVERY_ROUND = {"faults.checkpoint_seconds": 0}
STATEFUL = {
    "fedadam, participation, tod": {
        "train.aggregation": "fedadam",
        "train.participation": 0.5,
        "train.rounds": 3,
        "query.strategy": "tod",
        "query.cycles": 3,
    },
    "fedavgm, early stopping, adaptive": {
        "train.aggregation": "fedavgm",
        "train.stop_on": "loss",
        "train.patience": 1,
        "train.rounds": 4,
        "train.learning_rate": 0.5,
        "query.allocation": "adaptive",
    },
    "fedyogi, carried weights, fairfal": {
        "train.aggregation": "fedyogi",
        "train.restart": False,
        "query.strategy": "fairfal",
        "query.cycles": 3,
    },
    "analytic": {"model.head": "analytic"},
}


def assert_all_resume(copies, experiment, expected):
    for copy in copies:
        assert study.run(experiment, copy) == expected, copy.name
        assert not list(copy.glob("sites/**/*.partial"))


@pytest.mark.parametrize("step", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_a_crash_at_every_write(step, two_sites, undisturbed, tmp_path):
    experiment, out = study.experiment(two_sites, EVERY_ROUND), tmp_path / "run"
    copies = crashes.at_every_write(lambda: study.run(experiment, out), out, tmp_path)
    written = {copy.name.partition("-")[2] for copy in copies}
    assert {"run.json", "ledger.sqlite", "checkpoint.safetensors", "model.safetensors"} <= written
    assert any(list(copy.glob("sites/*/ledger.sqlite-journal")) for copy in copies)
    assert_all_resume(copies[::step], experiment, undisturbed(experiment))


@pytest.mark.parametrize(
    ("case", "step"),
    [
        ("analytic", 25),
        *(pytest.param(case, 4, marks=pytest.mark.slow) for case in STATEFUL),
        *(pytest.param(case, 1, marks=[pytest.mark.slow, pytest.mark.exhaustive]) for case in STATEFUL),
    ],
)
def test_crashes_where_more_than_the_weights_is_carried(case, step, two_sites, undisturbed, tmp_path):
    experiment, out = study.experiment(two_sites, EVERY_ROUND | STATEFUL[case]), tmp_path / "run"
    copies = crashes.at_every_write(lambda: study.run(experiment, out), out, tmp_path)
    assert_all_resume(copies[step - 1 :: step], experiment, undisturbed(experiment))


def test_early_stopping_does_stop_in_that_case(two_sites, tmp_path):
    study.run(study.experiment(two_sites, STATEFUL["fedavgm, early stopping, adaptive"]), tmp_path)
    assert min(cycle.rounds for cycle in study.RunFolder(tmp_path).cycles()) < 4


@pytest.fixture
def a_second_a_round(monkeypatch):
    monkeypatch.setattr(server, "time", SimpleNamespace(monotonic=itertools.count().__next__))


@pytest.mark.slow
@pytest.mark.usefixtures("a_second_a_round")
def test_crashes_while_sites_are_ahead_of_the_checkpoint(two_sites, undisturbed, tmp_path):
    changes = {"train.rounds": 6, "query.cycles": 1, "faults.checkpoint_seconds": 3}
    experiment, out = study.experiment(two_sites, changes), tmp_path / "run"
    copies = crashes.at_every_write(lambda: study.run_through(study.afresh, experiment, out), out, tmp_path)
    assert_all_resume([c for c in copies if "local" in c.name], experiment, undisturbed(experiment))


@pytest.mark.usefixtures("a_second_a_round")
def test_an_interrupted_cycle_goes_on_from_its_last_checkpoint(two_sites, undisturbed, tmp_path):
    experiment = study.experiment(
        two_sites, {"train.rounds": 6, "query.cycles": 1, "faults.checkpoint_seconds": 3}
    )
    trained = []

    def interrupt_once(name, site, request):
        if isinstance(request, Train) and name == "b":
            trained.append(request.round)
            if trained == [0, 1, 2, 3, 4]:
                raise KeyboardInterrupt
        return site.handle(request)

    with pytest.raises(KeyboardInterrupt):
        study.run_through(interrupt_once, experiment, tmp_path)
    assert study.run_through(interrupt_once, experiment, tmp_path) == undisturbed(experiment)
    assert trained == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "room", [2, 7, 20, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 3, 4, 12, 17, 19, 21, 30))]
)
def test_a_full_disk_is_explained_and_loses_no_label(room, two_sites, undisturbed, tmp_path, monkeypatch):
    """From the `room`th write on, the kernel lets no file grow."""
    resource = pytest.importorskip("resource")
    experiment = study.experiment(two_sites, EVERY_ROUND)
    expected, limits = undisturbed(experiment), resource.getrlimit(resource.RLIMIT_FSIZE)
    writes, recorded = itertools.count(1), {}

    def entries():
        return {site: Ledger(tmp_path / "sites" / site / "ledger.sqlite").entries(2) for site in "ab"}

    def filling(write):
        def counted(*arguments):
            if next(writes) == room:
                recorded.update(entries())
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
            write(*arguments)

        return counted

    monkeypatch.setattr(study.store, "write_bytes", filling(study.store.write_bytes))
    monkeypatch.setattr(Ledger, "_append", filling(Ledger._append))
    try:
        with pytest.raises(
            FealError, match=f"Could not (write|use the label ledger) {tmp_path}.*same command"
        ):
            study.run(experiment, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert entries() == recorded
    assert study.run(experiment, tmp_path) == expected


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_sigkill_at_random_moments(two_sites, undisturbed, tmp_path):
    """Forked, so that the time is spent in the run and not in importing torch."""
    experiment = study.experiment(two_sites, EVERY_ROUND | {"train.rounds": 3, "query.cycles": 3})
    expected, rng, killed = undisturbed(experiment), random.Random(0), 0

    def start(out):
        child = multiprocessing.get_context("fork").Process(target=study.run, args=(experiment, out))
        child.start()
        return child

    began = time.monotonic()
    start(tmp_path / "whole").join()
    duration = time.monotonic() - began
    assert study.outcome(tmp_path / "whole") == expected
    for attempt in itertools.count():
        child = start(out := tmp_path / str(attempt))
        child.join(rng.uniform(0, duration))
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        assert study.run(experiment, out) == expected
        killed += child.exitcode != 0
        if killed >= int(os.environ.get("FEAL_KILLS", "5")):
            break


@pytest.mark.slow
def test_a_second_process_is_refused_and_ctrl_c_stops_the_first(two_sites, tmp_path):
    changes = EVERY_ROUND | {"train.rounds": 1_000_000}
    command = [sys.executable, "-m", "feal", "run", "--out", str(tmp_path)]
    command += [f"--set={key}={value}" for key, value in study.settings(two_sites, changes).items()]
    experiment, checkpoint = study.experiment(two_sites, changes), study.RunFolder(tmp_path).checkpoint_file

    def saved_rounds():
        return study.store.read_arrays(checkpoint)[1]["record"]["rounds"] if checkpoint.exists() else 0

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        try:
            while not saved_rounds():
                assert first.poll() is None, first.stderr.read()
                time.sleep(0.1)
            with pytest.raises(InputError, match="Another process is working in"):
                study.run(experiment, tmp_path)
            first.send_signal(signal.SIGINT)
            said = first.communicate(timeout=120)[1]
        finally:
            first.kill()
    assert first.returncode == 130
    assert "the same command resumes it" in said
    assert "Traceback" not in said

    def one_round(name, site, request):
        reply = site.handle(request)
        if isinstance(request, Train):
            raise SystemExit(request.round)
        return reply

    with pytest.raises(SystemExit) as resumed:
        study.run_through(one_round, experiment, tmp_path)
    assert resumed.value.code == saved_rounds()
