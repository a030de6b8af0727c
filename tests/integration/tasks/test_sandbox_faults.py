"""Programs that are signalled or sleep, and a sandbox that stops starting."""

import signal
from contextlib import contextmanager, suppress

import psutil
import pytest
from support.programs import ASSERT, STDIN, each_style, program, statuses

from pair.tasks.code import cases, sandbox
from pair.tasks.code.watch import Watch


@each_style
def test_a_sleeper_meets_the_wall_clock(suite, monkeypatch):
    monkeypatch.setattr("pair.tasks.code.grader.require_sandbox", lambda: None)
    monkeypatch.setattr(sandbox, "START_SECONDS", 2)
    monkeypatch.setattr(sandbox, "WALL_PER_CPU_SECOND", 0)
    assert statuses(suite, program(suite, before="import time; time.sleep(999)")) == ["timeout"]


@pytest.fixture
def launches(monkeypatch):
    """Each sandbox that starts. Programs may sleep for two seconds in all."""
    running, launched = [], sandbox.launched

    @contextmanager
    def noted(*arguments, **options):
        with launched(*arguments, **options) as started:
            running.append(started)
            yield started

    monkeypatch.setattr("pair.tasks.code.grader.require_sandbox", lambda: None)
    monkeypatch.setattr(sandbox, "START_SECONDS", 2)
    monkeypatch.setattr(sandbox, "WALL_PER_CPU_SECOND", 0)
    for module in (sandbox, cases):
        monkeypatch.setattr(module, "launched", noted)
    return running


@pytest.mark.parametrize("suite", [STDIN, ASSERT], ids=lambda s: s.style)
@pytest.mark.parametrize("sent", ["SIGSTOP", "SIGKILL"])
def test_a_program_that_signals_itself_is_wrong_and_no_fault(suite, sent, launches):
    before = f"import os, signal; os.kill(0, signal.{sent})"
    assert statuses(suite, program(suite, before=before)) == ["timeout"]


@pytest.mark.parametrize("suite", [STDIN, ASSERT], ids=lambda s: s.style)
@pytest.mark.parametrize("sent", [signal.SIGSTOP, signal.SIGKILL], ids=lambda s: s.name)
def test_a_program_that_the_machine_signals_is_run_again(suite, sent, launches, monkeypatch):
    left, look = [sent], Watch.look

    def signal_once(watch):
        for process in psutil.Process(launches[0].pid).children(True) if left else ():
            with suppress(psutil.Error):
                if process.name() == "marked":
                    process.send_signal(left.pop())
        look(watch)

    monkeypatch.setattr(Watch, "look", signal_once)
    before = "import time\nopen('/proc/self/comm', 'w').write('marked'); time.sleep(0.8)"
    assert statuses(suite, program(suite, before=before)) == ["correct"]
    assert not left


@each_style
@pytest.mark.parametrize("healthy_starts", [1, 2])
@pytest.mark.parametrize("broken", [["false"], ["true"], ["/no/such/program"]], ids=str)
def test_a_sandbox_that_stops_starting_is_an_error(suite, healthy_starts, broken, monkeypatch):
    healthy = iter([sandbox.command] * healthy_starts)
    monkeypatch.setattr(
        sandbox, "command", lambda **options: next(healthy, lambda **_: broken)(**options)
    )
    # The file makes the second case need a sandbox of its own.
    assert statuses(suite, program(suite, before="open('/tmp/left', 'w')")) == ["error"]
