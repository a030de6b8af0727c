import os
import signal
import threading
from contextlib import closing
from pathlib import Path

import pytest

from pair.tasks.workers import CallResult, WorkerPool


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


@pytest.fixture
def pool():
    with closing(WorkerPool("builtins", "eval", timeout=1, size=1)) as pool:
        yield pool


def pid_of(pool):
    return pool.map([["os.getpid()"]])[0].value


def test_results_keep_their_order():
    with closing(WorkerPool("operator", "mul", timeout=30, size=3)) as pool:
        outcomes = pool.map([[n, n] for n in range(50)])
    assert outcomes == [CallResult("done", n * n) for n in range(50)]


def test_an_overrunning_worker_is_killed_and_replaced(pool):
    first = pid_of(pool)
    assert pool.map([["7**7**7**7"], ["2 + 2"]]) == [CallResult("timeout"), CallResult("done", 4)]
    assert not is_running(first)


def test_an_exception_keeps_its_worker_and_a_crash_costs_one_call(pool):
    first = pid_of(pool)
    assert "ZeroDivisionError" in pool.map([["1 / 0"]])[0].value
    assert pid_of(pool) == first
    assert [each.status for each in pool.map([["os._exit(1)"], ["1"]])] == ["error", "done"]


def test_closing_ends_the_workers(pool):
    pid = pid_of(pool)
    assert is_running(pid)
    pool.close()
    assert not is_running(pid)


def test_a_worker_that_cannot_start_fails_every_call_with_the_cause():
    outcomes = WorkerPool("pair", "absent", timeout=1, size=1).map([[]] * 2)
    assert [each.status for each in outcomes] == ["error"] * 2
    assert "could not load pair:absent: AttributeError" in outcomes[1].fault


def test_a_worker_that_is_paused_past_its_limit_still_answers(pool):
    pid = pid_of(pool)
    os.kill(pid, signal.SIGSTOP)
    threading.Timer(2, os.kill, [pid, signal.SIGCONT]).start()
    assert pool.map([["2 + 2"]]) == [CallResult("done", 4)]


def test_a_worker_that_stays_stopped_is_a_fault_and_no_timeout(pool, monkeypatch):
    pid = pid_of(pool)
    monkeypatch.setattr("pair.tasks.workers.STALL_SECONDS", 1)
    os.kill(pid, signal.SIGSTOP)
    assert pool.map([["2 + 2"]]) == [CallResult("error", "its worker stalled")]
    assert not is_running(pid)
