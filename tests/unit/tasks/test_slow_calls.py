"""Calls that meet at a barrier can all return only if they are in flight together."""

import asyncio
import hashlib
import json
import os
import signal
import sqlite3
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import log

import numpy as np
import psutil
import pytest

from pair.core import overlap, retries
from pair.core.judging import Judging
from pair.core.problems import Episode, Problem, Prompt
from pair.core.rollouts import Group, Rollout
from pair.core.settings import Grading
from pair.errors import UserError
from pair.integrations.rewards import FunctionGrader
from pair.methods.rap_walk import load_judge
from pair.tasks.grading import make_grader
from pair.tasks.workers import WorkerPool

PROBLEM = Problem("p", "Count", "", "text")
EXAMPLE = f"{__file__.rpartition('tests')[0]}docs/examples/llm_judge.py:judge"
SOURCE = """
import os, signal, subprocess, sys, time
from pathlib import Path

def meets(problem, response):
    global shared
    shared, folder = response, Path(__file__).parent
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    (folder / f"{os.getpid()}.here").touch()
    while len(os.listdir(folder)) <= 16:
        time.sleep(0.2)
    return float(shared)

def quick(problem, response):
    return os.getpid()

def computes(problem, response):
    end = time.process_time() + 0.04
    while time.process_time() < end:
        pass
    return os.getpid()

def delegates(problem, response):
    subprocess.run([sys.executable, "-S", "-c", "sum(range(3_000_000))"])
    return os.getpid()

model = None

def loads(problem, response):
    global model
    model = model or b"w" * 150 * 2**20
    time.sleep(0.2)
    return os.getpid()
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr("pair.tasks.reward.usable_cores", lambda: 1)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(overlap, "TELLING_SECONDS", 0)


@pytest.fixture
def in_workers(tmp_path):
    (path := tmp_path / "mine.py").write_text(SOURCE)
    return lambda name, **more: make_grader(Grading(reward=f"{path}:{name}", **more))


def in_process(function, *concurrency):
    return FunctionGrader(function, lambda: (0, 0.0), *concurrency)


def rewards(grader, count):
    with closing(grader):
        grades = grader.grade([PROBLEM] * count, list(map(str, range(count))))
    return [each.reward for each in grades]


def test_sixteen_calls_wait_together_each_on_the_main_thread_of_its_own_process(
    in_workers, tmp_path, eager
):
    assert rewards(in_workers("meets", reward_seconds=60), 20) == list(range(20))
    assert len(list(tmp_path.glob("*.here"))) == 16


@pytest.mark.parametrize(("name", "count"), [("quick", 500), ("computes", 8), ("delegates", 6)])
def test_a_reward_that_does_not_wait_gets_no_more_workers_than_cores(in_workers, name, count):
    assert len(set(rewards(in_workers(name), count))) == 1


def test_a_reward_that_loads_a_model_gets_the_workers_that_fit(in_workers, monkeypatch, caplog):
    monkeypatch.setattr("pair.tasks.workers.MEGABYTES_PER_CALL", 16)
    assert len(set(rewards(in_workers("loads"), 12))) <= 2
    assert "At most 2 workers" in caplog.text


def test_an_interrupted_call_does_not_answer_the_next():
    with closing(WorkerPool("builtins", "eval", timeout=60, size=1)) as pool:
        with pytest.raises(KeyboardInterrupt):
            pool.map([[f"os.kill({os.getpid()}, signal.SIGINT), time.sleep(5)"]])
        (result,) = pool.map([["os.getpid()"]])
        assert psutil.pid_exists(result.value)


@pytest.mark.parametrize("concurrency", [3, 16])
def test_a_function_that_waits_has_that_many_calls_in_flight(concurrency, eager):
    barrier, threads = threading.Barrier(concurrency, timeout=60), set()

    def reward(problem, response):
        threads.add(threading.get_ident())
        barrier.wait()
        return float(response)

    assert rewards(in_process(reward, concurrency), concurrency) == list(range(concurrency))
    assert len(threads) == concurrency


@pytest.mark.parametrize("in_notebook", [False, True])
def test_coroutines_overlap_up_to_the_limit(in_notebook):
    barrier, in_flight, counts = asyncio.Barrier(16), set(), []

    async def reward(problem, response):
        in_flight.add(response)
        counts.append(len(in_flight))
        await asyncio.wait_for(barrier.wait(), 60)
        in_flight.remove(response)
        return float(response)

    async def cell():
        return rewards(in_process(reward), 48)

    found = asyncio.run(cell()) if in_notebook else rewards(in_process(reward), 48)
    assert found == list(range(48)) and max(counts) == 16


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_a_function_that_computes_stays_on_the_callers_thread(on_a_thread):
    def reward(problem, response):
        work = threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 100_000))
        (work.start(), work.join()) if on_a_thread else work.run()
        return threading.current_thread() is threading.main_thread()

    assert rewards(in_process(reward), 8) == [1] * 8


@pytest.mark.parametrize("need", ["signal", "alarm", "sqlite"])
def test_a_function_that_needs_its_thread_is_right_even_if_it_hides_the_error(need, eager, caplog):
    database, went_aside = sqlite3.connect(":memory:"), threading.Event()
    use = {
        "signal": lambda: signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGUSR1)),
        "alarm": lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0),
        "sqlite": lambda: database.execute("select 1"),
    }[need]

    def reward(problem, response):
        if threading.current_thread() is not threading.main_thread():
            went_aside.set()
        assert went_aside.wait(60)
        time.sleep(0.01)
        with suppress(Exception):
            use()
            return float(response)
        return -1

    with closing(database):
        assert rewards(in_process(reward), 8) == list(range(8))
    assert "reward needs one thread" in caplog.text


def group(*texts):
    prompt = Prompt(PROBLEM, ())
    return Group(prompt, [Rollout(prompt, 0, text=text) for text in texts])


def test_a_judges_calls_overlap_across_groups_and_keep_their_places(eager):
    barrier = threading.Barrier(8, timeout=60)

    def judge(problem, first, second):
        barrier.wait()
        return float(f"0.{first.text}{second.text}")

    groups = [group("1", "2", "3"), group("4"), group("5", "6")]
    assert [each.tolist() for each in Judging().verdicts(judge, groups)] == [
        [[0, 0.12, 0.13], [0.21, 0, 0.23], [0.31, 0.32, 0]],
        [[0]],
        [[0, 0.56], [0.65, 0]],
    ]


def test_the_example_asks_a_server_about_every_pair_at_once(monkeypatch, eager):
    barrier = threading.Barrier(6, timeout=60)

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert self.path == "/v1/chat/completions" and body["logprobs"]
            assert self.headers["Authorization"] == "Bearer made-up"
            a, b = body["messages"][0]["content"].split("Response B")
            chances = {"A": 0.15 + 0.3 * ("gold" in a), " B": 0.15 + 0.3 * ("gold" in b)}
            chances |= {" A": 0.15, "B": 0.15, "The": 0.1}
            top = [{"token": token, "logprob": log(each)} for token, each in chances.items()]
            barrier.wait()
            self.send_response(200)
            self.end_headers()
            reply = {"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}
            self.wfile.write(json.dumps(reply).encode())

    monkeypatch.delenv("JUDGE_URL", raising=False)
    with pytest.raises(UserError, match="set JUDGE_URL"):
        load_judge(EXAMPLE)
    judged = group("Done", "tin", "lead")
    judged.rollouts[0].episode = Episode(0, [{"role": "tool", "content": "gold"}])
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        monkeypatch.setenv("JUDGE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("JUDGE_API_KEY", "made-up")
        monkeypatch.setenv("no_proxy", "*")
        try:
            (verdict_RR,) = Judging().verdicts(load_judge(EXAMPLE), [judged])
        finally:
            server.shutdown()
    np.testing.assert_allclose(verdict_RR * 6, [[0, 4, 4], [2, 0, 3], [2, 3, 0]])
