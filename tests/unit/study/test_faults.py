"""What earns a cluster job a retry, and what it leaves."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.jobs import job_of

from pair.core.settings import Compute
from pair.errors import UserError
from pair.study import schedule
from pair.study.config.load import load_study
from pair.study.jobs.deadline import LIMIT, OutOfTime
from pair.study.jobs.job import CRASH_FILE, JobState, job_class
from pair.study.jobs.launch import compile_caches

# The job's own entry point, with a job that does as it is told and imports no library.
JOB = """
import os, signal, sys
from pathlib import Path
from pair.study.jobs.deadline import OutOfTime
from pair.study.jobs.runner import main
from pair.study.kinds.grade import GradeJob
GradeJob.prepares = True
GradeJob.run = lambda job: exec(sys.argv[2])
sys.exit(main(Path(sys.argv[1])))
"""
KILLED = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.fixture
def job(tmp_path):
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
    assert job.failure() == cause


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


def test_only_a_fault_under_this_command_counts_whatever_the_nodes_clock_says(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def command():
        started = schedule.Schedule(load_study({"arms": {"grpo": {}}}), str, on_cluster=True)
        started.start(started.targets())
        return started

    def fail(began):
        job.record(JobState(began=began, failure="KeyError: 1"))
        job.log.touch()
        os.utime(job.log, (began, began))

    first = command()
    job = next(each for each in first.plan.jobs.values() if each.kind == "train")
    fail(began=2**32)
    assert first.is_beyond_retry(job.folder)
    second = command()
    assert not second.is_beyond_retry(job.folder) and not list(second.failures(has_stopped=True))

    second.note_ending(job.folder, "it lost a node", is_final=False)
    assert not second.is_beyond_retry(job.folder) and not list(second.failures())
    (line,) = second.failures(has_stopped=True)
    assert line.startswith("Error: it lost a node; it has no retry left")
    fail(began=1)
    assert second.is_beyond_retry(job.folder)
    assert list(second.failures()) == [f"Error: KeyError: 1 ({job.log})"]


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
