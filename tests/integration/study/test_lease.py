"""Who counts as alive, and one command for each study."""

import os
import socket
import subprocess
import sys
import time

import pytest
from support.projects import SMOKE, checkout, environment, snakemake

from pair.errors import UserError
from pair.study.jobs import lease

# It holds the study until it is killed, and needs no job of ours to do so.
WAITING_RULE = """
rule wait:
    input: lambda wildcards: schedule() and []
    shell: "touch began; while test ! -e end; do sleep 0.1; done"
"""


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("answer", "namespace", "is_held"),
    [(PermissionError, "", True), (ProcessLookupError, "", False), (ProcessLookupError, "7", True)],
    ids=["another user's", "dead", "in another container"],
)
def test_a_holder_is_dead_only_if_this_machine_would_see_it(
    tmp_path, monkeypatch, answer, namespace, is_held
):
    def kill(process, number):
        raise answer

    (tmp_path / "lease").mkdir()
    (tmp_path / "lease/1").write_text(f"{socket.gethostname()} 12345 3 {namespace}")
    monkeypatch.setattr(os, "kill", kill)
    assert lease.is_held(tmp_path) == is_held


def test_a_holder_is_alive_by_the_file_servers_clock(tmp_path, monkeypatch):
    (tmp_path / "lease").mkdir()
    (tmp_path / "lease/1").write_text("other-node 1 9")
    now = time.time()
    monkeypatch.setattr(lease.time, "time", lambda: now + 3600)
    assert lease.is_held(tmp_path)
    os.utime(tmp_path / "lease/1", (now - 100, now - 100))
    assert not lease.is_held(tmp_path)


def test_a_command_is_refused_by_a_live_one_and_outlasts_a_silent_one(tmp_path, monkeypatch, quick):
    with (
        lease.alone(tmp_path, "working"),
        pytest.raises(UserError, match=rf"is working \(process {os.getpid()} "),
        lease.alone(tmp_path, "working"),
    ):
        pass
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.2)
    (tmp_path / "lease/2").write_text("other-node 1 9")
    with lease.alone(tmp_path, "working"):
        assert (tmp_path / "lease/3").exists()


def test_a_second_snakemake_is_refused_until_the_first_is_killed(tmp_path):
    with (checkout(tmp_path) / "Snakefile").open("a") as file:
        file.write(WAITING_RULE)
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "wait", *SMOKE]
    first = subprocess.Popen(command, cwd=tmp_path, env=environment(tmp_path))
    try:
        while not (tmp_path / "began").exists():
            assert first.poll() is None
            time.sleep(0.05)
        last_line = snakemake(tmp_path, *SMOKE, succeeds=False).splitlines()[-1]
        assert f"another command is running the study smoke (process {first.pid} " in last_line
        assert not list(tmp_path.glob("results/smoke/versions/train/*"))
    finally:
        first.kill()
        first.wait()
        (tmp_path / "end").touch()
    assert "waiting" not in snakemake(tmp_path, "wait", *SMOKE)
    assert not lease.is_held(tmp_path / "results/smoke" / lease.CONTROLLER)
