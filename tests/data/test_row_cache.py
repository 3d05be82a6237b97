import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest

from feal import machine
from feal.data import cache, row_cache

ROWS = np.arange(200)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def table():
    return row_cache.table("squares", len(ROWS), lambda: 2)


def squares(rows):
    return np.stack([rows + 1, rows**2], axis=1).astype(np.float32)


def test_threads_work_side_by_side():
    together = threading.Barrier(3, timeout=30)
    (filled := table()).fill(ROWS[:24], lambda rows: (together.wait(), squares(rows))[1], 8, threads=3)
    np.testing.assert_array_equal(filled.values[:24], squares(ROWS[:24]))
    assert filled.missing(ROWS).tolist() == ROWS[24:].tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_share_the_work_and_take_over_from_one_that_is_killed(tmp_path):
    def noted(rows):
        with (tmp_path / "computed").open("ab", buffering=0) as file:
            file.write(rows.tobytes())
        time.sleep(0.01)
        return squares(rows)

    def dying(rows):
        return noted(rows) if rows[0] < 16 else os.kill(os.getpid(), signal.SIGKILL)

    def started(rows, compute, threads):
        process = multiprocessing.get_context("fork").Process(
            target=lambda: table().fill(rows, compute, 8, threads)
        )
        process.start()
        return process

    started(ROWS, dying, 1).join()
    assert table().missing(ROWS).tolist() == ROWS[16:].tolist()
    for process in [started(rows, noted, 2) for rows in (ROWS[::3], ROWS[50:], ROWS[::-1])]:
        process.join()
        assert process.exitcode == 0
    assert sorted(np.fromfile(tmp_path / "computed", ROWS.dtype)) == ROWS.tolist()
    np.testing.assert_array_equal(table().values, squares(ROWS))


def test_a_failure_in_another_thread_is_raised_and_finished_rows_stay():
    together, calls = threading.Barrier(2, timeout=30), []

    def failing(rows):
        calls.append(rows)
        if len(calls) <= 2:
            together.wait()
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError
        return squares(rows)

    with pytest.raises(ZeroDivisionError):
        table().fill(ROWS[:16], failing, 8, threads=2)
    assert len(table().missing(ROWS[:16])) <= 8


def test_an_open_table_goes_on_after_an_erasure_and_puts_nothing_back(root):
    (held := table()).fill(ROWS[:10], squares, 8)
    cache.clear_decoded(root)
    held.fill(ROWS, squares, 8)
    np.testing.assert_array_equal(held.values, squares(ROWS))
    assert not any(file.stat().st_size for file in root.rglob("*") if file.is_file())
    assert len(table().missing(ROWS)) == len(ROWS)


def test_a_table_is_opened_once_in_a_process():
    assert table() is table()


def test_a_file_that_was_cut_short_is_begun_anew(root):
    table().fill(ROWS, squares, 64)
    os.truncate(next(root.rglob("*.rows")), 1700)
    (again := table()).fill(ROWS, squares, 64)
    np.testing.assert_array_equal(again.values, squares(ROWS))


@pytest.mark.parametrize(
    ("variables", "threads", "expected"),
    [
        ({}, 1, 8),
        ({"OMP_NUM_THREADS": "3,1"}, 1, 3),
        ({"OMP_NUM_THREADS": "1"}, 2, 2),
        ({"OMP_NUM_THREADS": "64"}, 1, 8),
        ({"OMP_NUM_THREADS": "8", "RAY_RAYLET_PID": "1"}, 2, 2),
        ({machine.SHARE: "4", "RAY_RAYLET_PID": "1"}, 1, 4),
    ],
)
def test_a_process_takes_its_own_share_of_the_cores(monkeypatch, variables, threads, expected):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr("os.environ", variables)
    assert machine.own_cores(threads) == expected
