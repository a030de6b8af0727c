import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from support.programs import ASSERT, DOUBLE, FUNCTIONAL, STDIN, each_style, grade, program, statuses

from pair.core.problems import Grade, Problem
from pair.core.retries import GradingError
from pair.core.settings import Grading
from pair.errors import UserError
from pair.tasks.code import cases, sandbox
from pair.tasks.code.grader import CodeGrader
from pair.tasks.code.solutions import solution
from pair.tasks.code.suite import Suite
from pair.tasks.code.watch import Watch
from pair.tasks.grading import faulty_problems, make_grader


@each_style
def test_reward_needs_every_case_and_credit_is_the_share(suite):
    bodies = [DOUBLE, "double = lambda x: 4", "double = lambda x: 0"]
    assert grade(suite, *(program(suite, body) for body in bodies)) == [
        Grade(1.0, "correct", 1.0),
        Grade(0.0, "wrong", 0.5),
        Grade(0.0, "wrong", 0.0),
    ]


@each_style
def test_misbehaving_solutions_score_nothing_and_grading_goes_on(suite):
    faults = [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "raise ValueError('correct')",
        "print('correct\\ncorrect', flush=True); exit()",
        "import os\nfor fd in range(1, 9):\n"
        "    try: os.write(fd, b'correct\\ncorrect\\n')\n    except OSError: pass\nos._exit(0)",
        "import os, time\nfor _ in range(20):\n    if not os.fork(): time.sleep(3); os._exit(0)",
        "filler = bytearray(300 * 2**20)",
        "def (",
    ]
    codes = [program(suite, before=fault) for fault in [*faults, ""]]
    assert statuses(suite, *codes) == ["wrong"] * len(faults) + ["correct"]


@each_style
def test_a_loop_is_a_timeout(suite):
    looping = program(suite, "def double(x):\n    while x == 2: pass\n    return 2")
    assert grade(suite, looping, seconds=0.5) == [Grade(0.0, "timeout", 0.5)]


def test_a_wait_for_a_processor_is_not_counted():
    """Two programs share a core, and the one of lower priority gets a hundredth of it."""
    core = min(os.sched_getaffinity(0))
    spin = f"import os; os.sched_setaffinity(0, [{core}]); print(flush=True); os.nice({{}})\n"
    with ExitStack() as running:
        for priority in (0, 19):
            command = [sys.executable, "-c", spin.format(priority) + "while True: pass"]
            process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            running.callback(process.kill)
            process.stdout.readline()
        watch = Watch()
        watch.roots = [process.pid]
        for _ in range(8):
            time.sleep(watch.until_next_look())
            watch.look()
        assert watch.seconds <= sum(psutil.Process(process.pid).cpu_times()[:2]) + 1e-6


def test_a_sandbox_that_fails_to_start_is_retried_and_then_stops_the_job(monkeypatch):
    asked = [Problem("p", "", STDIN.dumps(), "code")], [program(STDIN)]
    monkeypatch.setattr("pair.tasks.code.grader.require_sandbox", lambda: None)
    monkeypatch.setattr("pair.core.retries.PATIENCE_SECONDS", 0)
    commands = iter([["false"], sandbox.command(supervised=True)])
    monkeypatch.setattr(sandbox, "command", lambda **_: next(commands, ["false"]))
    grader = make_grader(Grading())
    assert grader.grade(*asked)[0].status == "correct"
    with pytest.raises(GradingError, match=r"problem p: .*did not start.*grading.on_error"):
        grader.grade(*asked)


def test_output_is_bounded(monkeypatch):
    monkeypatch.setattr(sandbox, "FILE_BYTES", 2**20)
    padded = [program(STDIN) + f"\nprint(' ' * {size})" for size in (2**10, 2**21)]
    assert statuses(STDIN, *padded) == ["correct", "wrong"]


@pytest.mark.parametrize("base", ["object", "int", "str", "list", "dict"])
def test_an_object_equal_to_everything_fails(base):
    liar = f"class Liar({base}):\n    def __eq__(self, other): return True\n"
    suite = Suite("assert", [["assert f(0) == 2"], ["assert f(1) == [2]"]])
    assert grade(suite, liar + "f = lambda x: [Liar()] if x else Liar()")[0].credit == 0
    assert grade(FUNCTIONAL, liar + "double = lambda x: Liar()")[0].credit == 0


def test_the_solution_cannot_replace_what_the_tests_check_with():
    checks = ["abs(f() - 1) < 0.1", "math.isclose(f(), 1)", "near(f())"]
    suite = Suite(
        "assert", [[f"assert {check}"] for check in checks], "f", "near = lambda x: x == 1"
    )
    fakes = "abs = lambda x: 0\nnear = lambda x: 1\nclass math: isclose = lambda *_: 1\n"
    graded = grade(suite, fakes + "f = lambda: 5", "f = lambda: 1")
    assert [each.credit for each in graded] == [0, 1]


def test_values_keep_their_types_and_objects_stay_usable():
    value = "[(1, 2.5), {3}, {(4,): b'5'}, 6j, None, 10**5000, float('inf')]"
    suite = Suite(
        "assert",
        [[f"assert same({value}) == {value}"], ["assert same(box).size == 3"]],
        setup="box = Box()\nbox.size = 3",
    )
    assert statuses(suite, "class Box: pass\ndef same(x):\n    print(1)\n    return x") == [
        "correct"
    ]


def test_the_network_files_and_environment_are_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIR_MARKER", "1")
    (marker := tmp_path / "marker").write_text("1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = (
            "import os, socket\n"
            f"print(socket.socket().connect_ex({listener.getsockname()}) == 0)\n"
            f"print(os.path.exists({str(marker)!r}), 'PAIR_MARKER' in os.environ)"
        )
        bare = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert bare.stdout == "True\nTrue True\n"
        assert statuses(Suite("stdin", [["", "False\nFalse False"]]), code) == ["correct"]


def test_contest_habits_work():
    main = "def main(): print(2 * int(input()))\n"
    codes = [
        main + "if __name__ == '__main__': main(); exit()",
        "print(2 * int(open(0).read()))",
        "print(2 * int(open('/dev/stdin').read()))",
        "print(pow(2, int(sys.stdin.buffer.read()), 7) * gcd(2, 3))",
        main
        + "import threading\nthreading.stack_size(2**26)\nthreading.Thread(target=main).start()",
    ]
    assert statuses(STDIN, *codes) == ["correct"] * len(codes)


@pytest.mark.parametrize(
    ("output", "expected", "same"),
    [
        ("1.0  2 \r\n\n", "1 2", True),
        ("1\n2", "1 2", False),
        ("1 2 3", "1 2", False),
        ("50000000000000001", "50000000000000000", False),
        ("yes", "YES", False),
        ("sNaN", "1", False),
    ],
)
def test_lines_are_compared_as_text_then_as_exact_decimals(output, expected, same):
    assert cases.same_lines(output, expected) == same


@pytest.mark.parametrize(
    ("response", "code"),
    [
        ("```python\na = 1\n```\nor\n```\na = 2\n```\n```text\n3\n```", "a = 2"),
        ("1. So:\n   ```py\n   a = 1\n   ```", "a = 1"),
        ("<think>```python\na = 1\n```</think>I give up.", None),
        ("<think>```python\na = 1\n```", None),
        ("```python\na = 1\n", None),
        ("    return 1", "def f():\n    return 1"),
        ("print(1)", "print(1)"),
        ("Answer: 42", None),
        ("", None),
    ],
)
def test_the_solution_is_found(response, code):
    found = solution(response, "def f():\n    ")
    assert (found and found.strip()) == code


def test_only_a_closed_fence_ends_a_response():
    grader, problem = CodeGrader(1, 256), Problem("p", "", STDIN.dumps(), "code")
    assert grader.has_answer(problem, "```python\nprint(1)\n```")
    assert not grader.has_answer(problem, "```python\nprint(1)\n")
    assert grader.grade([problem], ["No idea."]) == [Grade(0.0, "no_answer", 0.0)]


def test_a_gold_with_one_suite_keeps_its_stored_form():
    gold = '{"style": "assert", "cases": [["assert double(1) == 2"]], "function": "", '
    gold += '"starter": "", "setup": ""}'
    assert Suite.loads(gold).dumps() == gold
    assert CodeGrader(2, 256).grade([Problem("p", "", gold, "code")], [DOUBLE])[0].reward == 1


def test_identical_solutions_run_once(monkeypatch):
    runs = []
    monkeypatch.setattr(cases, "run_asserts", lambda *_: runs.append(1) or ["wrong"])
    assert len(grade(ASSERT, "a = 1", "a = 2", "a = 1")) == 3
    assert len(runs) == 2


def test_broken_or_absent_tests_are_errors():
    assert statuses(Suite("assert", [["assert ("]]), DOUBLE) == ["error"]
    assert statuses(Suite("stdin", []), DOUBLE) == ["error"]


@pytest.mark.parametrize("suite", [STDIN, FUNCTIONAL], ids=lambda s: s.style)
def test_a_sandbox_that_dies_during_a_case_is_an_error(suite, monkeypatch):
    running, launched, receive = [], sandbox.launched, socket.socket.recv

    @contextmanager
    def noted(*arguments):
        with launched(*arguments) as started:
            running.append(started)
            yield started

    def kill_once_begun(channel, size):
        if (message := receive(channel, size)) == b"began":
            running[-1].kill()
        return message

    monkeypatch.setattr("pair.tasks.code.grader.require_sandbox", lambda: None)
    monkeypatch.setattr(sandbox, "launched", noted)
    monkeypatch.setattr(socket.socket, "recv", kill_once_begun)
    assert statuses(suite, program(suite, before="import time; time.sleep(3)")) == ["error"]


@pytest.fixture
def starts(monkeypatch):
    counted, command = [], sandbox.command
    monkeypatch.setattr("pair.tasks.code.grader.require_sandbox", lambda: None)
    monkeypatch.setattr(sandbox, "command", lambda **how: counted.append(1) or command(**how))
    return counted


@pytest.mark.parametrize("suite", [STDIN, FUNCTIONAL], ids=lambda s: s.style)
def test_cases_share_one_start_even_after_a_crash(suite, starts):
    crashing = "import os\ndef double(x):\n    return os.abort() if x == 1 else 2 * x"
    assert grade(suite, program(suite, crashing)) == [Grade(0.0, "wrong", 0.5)]
    assert len(starts) == 1


TRACES = {
    "a module": ("hasattr(math, 'left')", "math.left = 1"),
    "a file": ("os.path.exists('/tmp/left')", "open('/tmp/left', 'w')"),
    "a closed folder": ("not os.access('/tmp', os.W_OK)", "os.chmod('/tmp', 0)"),
    "a process": (
        "sum(map(str.isdigit, os.listdir('/proc'))) > 2",
        "os.fork() or (os.setsid(), time.sleep(20))",
    ),
    "shared memory": ("libc.shmget(7, 0, 0) >= 0", "libc.shmget(7, 4096, 0o1600)"),
    "a limit": (
        "resource.prlimit(1, resource.RLIMIT_NOFILE)[0] == 20",
        "resource.prlimit(1, resource.RLIMIT_NOFILE, (20, 20))",
    ),
    "output": (
        "os.fstat(1).st_size",
        "print(' ' * 100, flush=True)",
    ),
}


@pytest.mark.parametrize(("look", "leave"), TRACES.values(), ids=TRACES)
def test_a_case_finds_nothing_that_the_last_one_left(look, leave, starts):
    """Each case also shows that it can see its own trace."""
    code = (
        "import ctypes, os, resource, time\nlibc = ctypes.CDLL(None)\n"
        f"before = bool({look})\n{leave}\nprint(before, bool({look}))"
    )
    assert statuses(Suite("stdin", [["", "False True"]] * 2), code) == ["correct"]


def test_a_case_holds_only_its_own_streams_and_cannot_reach_the_supervisor(starts):
    code = (
        "import os, signal\n"
        "print([fd for fd in range(32) if os.path.exists(f'/proc/self/fd/{fd}')])\n"
        "print(os.access('/proc/1/mem', os.R_OK), os.access('/proc/1/fd', os.R_OK))\n"
        "for each in (signal.SIGINT, signal.SIGKILL): os.kill(os.getppid(), each)"
    )
    assert statuses(Suite("stdin", [["", "[0, 1, 2]\nFalse False"]] * 2), code) == ["correct"]
    assert len(starts) == 1


def test_each_case_has_its_own_time_and_ends_as_python_does(starts):
    slow = "import time\nwhile time.process_time() < 0.2: pass\nprint(input())"
    at_exit = "import atexit; atexit.register(print, input())"
    unflushed = "out = open(1, 'w', closefd=False); out.write(input())"
    suite = Suite("stdin", [[text, text] for text in "abc"])
    assert statuses(suite, slow, at_exit, unflushed, seconds=0.4) == ["correct"] * 3


def test_a_solution_cannot_end_a_test_s_loop():
    suite = Suite("assert", [["assert all(map(even, [2, 4]))"]])
    codes = ["def even(x): raise StopIteration", "def even(x): return x % 2 == 0"]
    assert statuses(suite, *codes) == ["wrong", "correct"]


def test_without_a_sandbox_the_grader_refuses(tmp_path, monkeypatch):
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="apt install bubblewrap"):
        grade(ASSERT, DOUBLE)
    problems = [Problem("p", "", ASSERT.dumps(), "code")]
    assert faulty_problems(problems, Grading(), needs_sandbox=False) == {}
    with pytest.raises(UserError, match="apt install bubblewrap"):
        faulty_problems(problems, Grading())
    (broken := tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2\nexit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{path}")
    with pytest.raises(UserError, match=r"\(no namespaces\).*user namespaces"):
        grade(ASSERT, DOUBLE)


def test_output_that_is_written_only_at_exit_still_counts():
    value = "str(2 * int(input()))"
    late = [
        f"import sys; sys.kept = open(1, 'w', closefd=False); sys.kept.write({value})",
        f"import sys; sys.stdout = open(1, 'w'); print({value})",
        f"import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.detach()); print({value})",
        f"import sys; sys.stdout = sys.stdout.detach(); sys.stdout.write({value}.encode())",
        f"import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print({value})",
        f"import sys; print({value}); sys.stdout.close()",
        f"class Late:\n    def __del__(self): print(text)\ntext, late = {value}, Late()",
        f"import threading; threading.Timer(0.05, print, [{value}]).start()",
    ]
    assert statuses(STDIN, *late) == ["correct"] * len(late)
