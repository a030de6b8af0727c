"""What earns a cluster job a retry, what is checked before it is queued, and what it leaves."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.jobs import job_of

from pair.core.settings import Compute
from pair.errors import UserError
from pair.study import schedule
from pair.study.config.load import load_study
from pair.study.jobs.deadline import LIMIT, OutOfTime
from pair.study.jobs.job import CRASH_FILE, JobState, job_class
from pair.study.jobs.launch import compile_caches
from pair.study.jobs.slurm import check_options, check_queues, has_faulted

# The job's own entry point, with a job that does as it is told and imports no library.
JOB = """
import os, signal, sys
from pathlib import Path
from pair.study.jobs.deadline import OutOfTime
from pair.study.jobs.launch import RanksFailed
from pair.study.jobs.runner import main
from pair.study.kinds.grade import GradeJob
GradeJob.prepares = True
GradeJob.run = lambda job: exec(sys.argv[2])
sys.exit(main(Path(sys.argv[1])))
"""
KILLED = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts a shell script in the place of one of Slurm's commands."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def write(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


@pytest.fixture
def job(tmp_path, command):
    job = job_of("grade", tmp_path / "versions/grade/job", {"grading": {}})
    job.folder.mkdir(parents=True)
    job.write()
    return job


def of_kind(kind, job, **more):
    """A job in the same folder, with only the traits of another kind."""
    other = object.__new__(job_class(kind))
    vars(other).update(vars(job) | more)
    return other


def attempt(job, action):
    environment = os.environ | {LIMIT: "60", "SLURM_JOB_ID": "7"}
    arguments = [sys.executable, "-c", JOB, job.folder, action]
    assert subprocess.run(arguments, env=environment, capture_output=True).returncode != 0


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("{}['column']", "KeyError: 'column'"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "the process crashed: Segmentation fault"),
        ("os.abort()", "the process crashed: Aborted"),
        ("raise OutOfTime", None),
        ("os.kill(os.getpid(), signal.SIGTERM)", None),
        ("raise RuntimeError('[gloo/transport/tcp/pair.cc:534] Connection closed by peer')", None),
        (KILLED, None),
    ],
)
def test_only_a_fault_rules_out_a_retry(job, action, cause):
    attempt(job, action)
    assert (has_faulted(job), job.failure()) == (cause is not None, cause)


@pytest.mark.parametrize(
    "later",
    [
        "2026-01-01 10:00:01,000 WARNING pair.steps: lost contact with another rank: closed\n",
        "Fatal Python error: Aborted\n\nThread 0x1 (most recent call first):\n",
    ],
)
def test_what_other_ranks_then_log_neither_makes_a_fault_nor_hides_its_cause(job, later):
    """In the log of a job that resumes on a release whose jobs keep no state."""
    job.log.write_text(later)
    assert job.failure() is None
    error = "2026-01-01 10:00:00,000 ERROR pair.steps: unexpected failure\nTraceback\nKeyError: 1\n"
    job.log.write_text(error + later)
    assert job.failure() == "KeyError: 1"


def test_a_rank_that_aborts_neither_makes_a_fault_nor_hides_its_cause(job):
    job = of_kind("train", job, compute=Compute(ranks=2))
    (job.folder / CRASH_FILE).write_text("Fatal Python error: Aborted\n")
    assert job.failure() is None
    job.record_failure("KeyError: 1")
    assert job.failure() == "KeyError: 1"


def test_a_new_attempt_forgets_the_last_ones_fault(job):
    attempt(job, "os.abort()")
    attempt(job, "{}['column']")
    assert job.failure() == "KeyError: 'column'"
    attempt(job, KILLED)
    assert (job.failure(), job.state().slurm_job) == (None, "7")


@pytest.mark.parametrize(
    ("kind", "state", "output", "key"),
    [
        ("grade", "OUT_OF_MEMORY", "", "memory_gb.grade"),
        ("train", "FAILED", "error: Detected 1 oom_kill event in StepId=7.0.", "memory_gb.train"),
        (
            "train",
            "FAILED",
            "error: Detected 1 oom-kill event(s) in StepId=7.0.",
            "memory_gb.train",
        ),
        ("report", "TIMEOUT", "", "hours.report"),
        ("train", "TIMEOUT", "", None),
        ("train", "NODE_FAIL", "", None),
    ],
)
def test_a_limit_that_a_retry_would_meet_again_is_a_fault(job, command, kind, state, output, key):
    job, path = of_kind(kind, job), job.folder / "slurm output.log"
    path.write_text(output)
    command("scontrol", f'[ "$3" = 7 ] && echo "JobId=7\n JobState={state} A=b\n StdOut={path}"')
    job.log.touch()
    job.record(JobState(slurm_job="7"))
    os.utime(job.folder / "job.json", (0, 0))
    assert has_faulted(job) == bool(key)
    assert not key or job.failure().endswith(f"raise cluster.{key}")


@pytest.mark.parametrize(("time", "requeued"), [("None", False), ("2026-01-01T10:00:00", True)])
@pytest.mark.parametrize("end", ["os.kill(os.getpid(), signal.SIGTERM)", "raise RanksFailed(143)"])
def test_only_a_preempted_job_requeues_itself(tmp_path, job, command, end, time, requeued):
    command("scontrol", f'echo "$@" >>{tmp_path}/calls; echo PreemptTime={time}')
    attempt(job, end)
    assert ("requeue 7" in (tmp_path / "calls").read_text()) == requeued


def test_accounts_and_partitions_are_checked_against_slurms_lists(command):
    with pytest.raises(UserError, match="sinfo does not start"):
        check_queues([{}])
    command("sinfo", "echo 'main*'; echo gpu")
    command("sacctmgr", "echo '   Lab'; echo '   course'")
    check_queues([{}, {"slurm_account": "lab", "slurm_partition": "gpu,main"}])
    with pytest.raises(UserError, match=r"no Slurm account 'lba'.*Lab, course$"):
        check_queues([{"slurm_account": "lab"}, {"slurm_account": "lba"}])
    with pytest.raises(UserError, match=r"no partition 'cpu'.*gpu, main$"):
        check_queues([{"slurm_partition": "gpu,cpu"}])

    command("sacctmgr", "exit 1")
    command("sshare", "echo lab")
    check_queues([{"slurm_account": "lab"}])
    command("sshare", "echo no accounting >&2; exit 1")
    with pytest.raises(UserError, match=r"'lab' cannot be checked.*no accounting"):
        check_queues([{"slurm_account": "lab"}])


def test_options_that_the_plugin_would_refuse_are_refused_first():
    class Resources(dict):
        __getattr__ = dict.get

    def check(**resources):
        check_options([SimpleNamespace(resources=Resources(resources))])

    check(gres="gpu:h100:8", slurm_extra="--exclusive")
    with pytest.raises(UserError, match="not allowed in the 'slurm_extra'"):
        check(slurm_extra="--gres=gpu:4")
    with pytest.raises(UserError, match="Invalid GRES format"):
        check(gres="gpu=4")


def test_nodes_need_a_share_of_the_ranks_and_a_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"compute\.ranks .* multiple of compute\.nodes \(2\)"):
        load_study({"compute": {"nodes": 2, "ranks": 3}})
    study = load_study({"arms": {"grpo": {}}, "compute": {"nodes": 2, "ranks": 2}})
    local = schedule.Schedule(study, str)
    with pytest.raises(UserError, match="needs --profile slurm"):
        local.start(local.targets())
    assert not Path("results").exists()


def test_compiled_code_passes_from_job_to_job_and_no_job_spoils_anothers(job, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def compile_in(kind, kernel, error=None):
        """Returns the kernels that the job found, by way of an index like Triton's."""
        with compile_caches(of_kind(kind, job)):
            cache = Path(os.environ["TRITON_CACHE_DIR"])
            groups = [json.loads(path.read_text()) for path in cache.glob("*/__grp__*.json")]
            found = {Path(group["child_paths"]["cubin"]).read_text() for group in groups}
            (cache / kernel).mkdir(parents=True)
            (cache / kernel / "cubin").write_text(kernel)
            index = {"child_paths": {"cubin": str(cache / kernel / "cubin")}}
            (cache / kernel / "__grp__kernel.json").write_text(json.dumps(index))
            if error:
                raise error
        assert not cache.exists()
        return found

    assert compile_in("preflight", "a") == set()
    with pytest.raises(KeyError):
        compile_in("train", "half written", KeyError)
    with pytest.raises(OutOfTime):
        compile_in("train", "b", OutOfTime)
    assert compile_in("train", "c") == {"a", "b"}
    assert compile_in("generate", "d") == {"a"}

    archive = job.folder.parents[1] / ".compiled/train-0.zip"
    archive.write_bytes(archive.read_bytes().replace(b"child_paths", b"child_pathz"))
    assert compile_in("train", "e") == set()
    assert compile_in("train", "f") == {"e"}
    assert compile_in("preflight", "g") == set()
    assert compile_in("train", "h") == {"g"}
