"""A job that the server forks must behave as one that starts by itself."""

import json
import os
import signal
import subprocess
import sys

import pytest

from pair.study.jobs.handover import THREAD_LIMITS, VARIABLE, start_server
from pair.study.jobs.job import ForeignJob
from pair.study.jobs.lease import is_held
from pair.study.jobs.source import Source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the server")

PROBE = """
import os, sys, time
import numpy as np
from pair.errors import require
from pair.study.jobs.job import Job

IMPORTER = os.getpid()
np.random.random()

class ProbeJob(Job):
    def run(self):
        forked = IMPORTER != os.getpid()
        print(forked, os.environ["COLOUR"], os.getcwd(), np.random.random(), flush=True)
        require(self.title != "fails", "a setting is wrong")
        if self.title == "exits":
            sys.exit(3)
        if self.title == "dies":
            os.kill(os.getpid(), 9)
        if self.title == "waits":
            time.sleep(60)
"""


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    source = Source()
    source.files["pair/study/kinds/probe.py"] = PROBE.encode()
    root = source.snapshot(tmp_path_factory.mktemp("code"))
    start_server(root)
    return root, os.environ.pop(VARIABLE)


@pytest.fixture
def launch(snapshot, tmp_path):
    def start(title, **compute):
        folder = tmp_path / "probe" / title
        settings = {"compute": {"device": "cpu"} | compute}
        job = ForeignJob(kind="probe", title=title, folder=folder, settings=settings, cause="")
        job.folder.mkdir(parents=True)
        job.write()
        environment = {"PYTHONPATH": str(snapshot[0]), VARIABLE: snapshot[1], "COLOUR": title}
        return job, subprocess.Popen(
            [sys.executable, "-P", "-m", "pair.steps", f"probe/{title}"],
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def test_a_forked_job_has_its_commands_surroundings_and_its_own_random_numbers(launch, tmp_path):
    draws = set()
    for title in ("red", "blue"):
        job, process = launch(title)
        forked, colour, directory, draw = process.communicate()[0].split()
        assert (forked, colour, directory, process.returncode) == ("True", title, str(tmp_path), 0)
        assert json.loads(job.manifest.read_bytes())
        draws.add(draw)
    assert len(draws) == 2


def test_a_job_with_several_threads_runs_by_itself(launch):
    _, process = launch("wide", threads=2)
    assert process.communicate()[0].startswith("False wide")


@pytest.mark.parametrize(("title", "status"), [("fails", 1), ("exits", 1), ("dies", 137)])
def test_a_failure_reaches_the_command(launch, title, status):
    job, process = launch(title)
    errors = process.communicate()[1]
    assert process.returncode == status and not job.manifest.exists()
    assert ("a setting is wrong" in errors) == (title == "fails")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_fork_ends_with_its_command(launch, number):
    job, process = launch("waits")
    assert process.stdout.readline().startswith("True") and is_held(job.folder)
    process.send_signal(number)
    # The pipe closes only when the fork has gone.
    process.communicate()
    assert not is_held(job.folder) and not job.manifest.exists()


def test_the_jobs_libraries_start_no_worker_thread_as_they_are_imported():
    script = """
import sys, polars
from pair.study.jobs.job import job_class, kind_names
from pair.study.jobs.runner import import_libraries
from pair.study.jobs.server import has_worker_threads
for kind in kind_names():
    import_libraries(job_class(kind))
assert "torch" in sys.modules
assert not has_worker_threads()
polars.DataFrame({"a": [2, 1]}).sort("a")
assert has_worker_threads()
"""
    limits = dict.fromkeys(THREAD_LIMITS, "1")
    subprocess.run([sys.executable, "-c", script], env=os.environ | limits, check=True)
