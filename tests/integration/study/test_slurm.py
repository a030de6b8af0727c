"""The shipped profile, on real Slurm daemons for two nodes, in namespaces of their own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file
from support import missing
from support.projects import SMOKE, checkout, finished

from pair.core.storage.documents import FORMAT_VERSION
from pair.study.jobs.job import Job

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
NAMESPACES = ("--net", "--mount", "--uts")
PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
PROFILE = ("--profile", "slurm", "--seconds-between-status-checks", "1")
ONE_ARM = ("only=grpo", "audit={enabled: false}", "training={budget_tokens: 9000}")
FORGED = json.dumps({"format_version": FORMAT_VERSION, "outputs": {}})
OWN_RULE = """
rule mine:
    output: "mine.txt"
    resources: mem_mb=100, runtime=5
    shell: "echo $SLURM_JOB_ID > {output}"
"""

# Notes the environment of each process of a step, and leaves a file where a compiler would.
WITNESS = """
import json, os, socket, sys
if "pair.steps" in sys.orig_argv:
    folder, *role = sys.orig_argv[sys.orig_argv.index("pair.steps") + 1 :]
    names = ("SLURM_", "CUDA_", "PAIR_", "HF_HUB_OFF", "TRITON_", "TORCHINDUCTOR_", "VLLM_CACHE")
    seen = {name: value for name, value in os.environ.items() if name.startswith(names)}
    seen |= {"folder": folder, "role": role, "node": socket.gethostname(), "pid": os.getpid()}
    if role == ["--as-rank"]:
        os.makedirs(seen["TRITON_CACHE_DIR"], exist_ok=True)
        seen["compiled"] = os.listdir(seen["TRITON_CACHE_DIR"])
        open(f"{seen['TRITON_CACHE_DIR']}/{folder.split('/')[-2]}", "w").close()
    with open(os.path.dirname(__file__) + "/seen.jsonl", "a") as file:
        print(json.dumps(seen), file=file)
"""


def wait_for(condition, process, output):
    deadline = time.monotonic() + 600
    while not (result := condition()):
        assert process.poll() is None, output.read_text()
        assert time.monotonic() < deadline, output.read_text()
        time.sleep(0.05)
    return result


def starts(folder):
    """How often work on a job has begun."""
    return (folder / "log.txt").read_text().count(" starts, ")


class Cluster:
    def __init__(self, daemons, folder, project):
        self.project = project
        self.output = project / "output.txt"
        self._daemons = daemons
        self._enter = ["nsenter", f"--target={daemons.pid}", *NAMESPACES, f"--wd={project}"]
        self._enter += ["env", f"SLURM_CONF={folder}/slurm.conf"]

    def call(self, *command):
        return subprocess.run([*self._enter, *command], capture_output=True, text=True).stdout

    def stop_or_start_controller(self):
        self._daemons.stdin.write(b"\n")
        self._daemons.stdin.flush()

    def jobs(self, rule, states="all"):
        rows = self.call("squeue", "--noheader", f"--states={states}", "--format=%i %j")
        return sorted((row.split()[0] for row in rows.splitlines() if f" {rule}" in row), key=int)

    def wait_to_say(self, words, process):
        wait_for(lambda: words in self.output.read_text(), process, self.output)

    @contextmanager
    def snakemake(self, *arguments):
        """Kills Snakemake on leaving, which lets its jobs run on."""
        command = [sys.executable, "-m", "snakemake", *PROFILE, *SMOKE]
        paths = [str(self.project / "witness"), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "XDG_CACHE_HOME": str(self.project / "cache"),
        }
        with self.output.open("w") as output:
            process = subprocess.Popen(
                [*self._enter, *command, *arguments],
                env=environment,
                stdout=output,
                stderr=output,
                # A test run in the background would hand on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def run(self, *arguments, succeeds=True):
        with self.snakemake(*arguments) as process:
            assert (process.wait(600) == 0) == succeeds, self.output.read_text()
        return self.output.read_text()

    def seen(self, kind, *role):
        lines = (self.project / "witness/seen.jsonl").read_text().splitlines()
        processes = [each for each in map(json.loads, lines) if each["role"] == list(role)]
        return [each for each in processes if f"/{kind}/" in each["folder"]]


def error_in(output):
    (error,) = [line for line in output.splitlines() if line.startswith("Error: ")]
    return error


def in_one_process(folder):
    """The folder of the same job, run again without Slurm and without ranks."""
    job = Job.read(folder)
    twin = replace(
        job, folder=folder.with_name("twin"), compute=replace(job.compute, nodes=1, ranks=1)
    )
    twin.folder.mkdir()
    twin.write()
    subprocess.run([sys.executable, "-m", "pair.steps", twin.folder], check=True)
    return twin.folder


def weights(folder):
    tensors = load_file(folder / "model/model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


@pytest.fixture
def cluster(tmp_path):
    for program in PROGRAMS:
        if not shutil.which(program, path=PATH):
            missing(program)
    if not find_spec("snakemake_executor_plugin_slurm"):
        missing("Snakemake's Slurm plugin")
    if subprocess.run(["unshare", *NAMESPACES, "true"], capture_output=True).returncode:
        missing("the right to make namespaces")
    project = checkout(tmp_path)
    (project / "witness").mkdir()
    (project / "witness/sitecustomize.py").write_text(WITNESS)
    script, log = Path(__file__).with_name("slurm_cluster.sh"), project / "daemons.txt"
    # The path of a socket must be short.
    with (
        TemporaryDirectory() as folder,
        log.open("w") as output,
        subprocess.Popen(
            ["unshare", *NAMESPACES, "bash", script, folder],
            env=os.environ | {"PATH": PATH},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        ) as daemons,
    ):
        # Until then, a client would reach for the machine's own cluster.
        wait_for(Path(folder, "started").exists, daemons, log)
        cluster = Cluster(daemons, folder, project)
        wait_for(lambda: "2 idle\n" in cluster.call("sinfo", "--format=%D %T"), daemons, log)
        yield cluster


def test_a_study_outlives_a_submit_limit_a_killed_task_an_outage_and_a_killed_snakemake(cluster):
    resources = "cluster={memory_gb: {train: 40, preflight: 4}, hours: {train: 2}}"
    compute = "compute={nodes: 2, ranks: 2, checkpoint_minutes: 0.001}"
    study = ("--config", *ONE_ARM, resources, compute)
    run = cluster.project / "results/smoke/runs/grpo/seed-0"

    with cluster.snakemake(*study) as first:
        wait_for(lambda: any(run.glob("resume/step-*")), first, cluster.output)
        (killed,) = cluster.jobs("train")
        (task,) = [each for each in cluster.seen("train", "--as-node") if each["node"] == "second"]
        os.kill(task["pid"], signal.SIGKILL)
        wait_for(lambda: starts(run) == 2, first, cluster.output)
        _, retried = cluster.jobs("train")
        cluster.call("scontrol", "suspend", retried)
        cluster.wait_to_say("one job at a time, please", first)
        cluster.stop_or_start_controller()
        cluster.wait_to_say("Waiting for Slurm, which does not answer", first)
        cluster.stop_or_start_controller()
        wait_for(lambda: cluster.jobs("train", "suspended"), first, cluster.output)
    before = finished(cluster.project)
    assert not (run / "manifest.json").exists()

    with cluster.snakemake(*study) as second:
        cluster.wait_to_say("Picking up this study's jobs from Slurm's queue: 1", second)
        cluster.call("scontrol", "resume", retried)
        assert second.wait(600) == 0, cluster.output.read_text()

    assert cluster.jobs("train", "failed") == [killed]
    assert cluster.jobs("train", "completed") == [retried]
    assert len(cluster.jobs("preflight")) == 1
    assert starts(run) == 2
    assert "resumed from step" in (run / "log.txt").read_text()
    steps = pl.read_parquet(run / "steps.parquet")
    assert steps["step"].diff().drop_nulls().eq(1).all()
    assert steps["generated_tokens"][-1] >= 9000
    assert (cluster.project / "results/smoke/report/index.html").is_file()

    after = finished(cluster.project)
    queued = [path for path in after if not Job.read(path.parent).is_local]
    assert len(cluster.jobs("")) == len(queued) + 1 > 5
    assert any(path.parents[1].name == "probe" for path in before)
    assert before.items() <= after.items()
    assert not list(cluster.project.glob("results/smoke/versions/*/*-earlier-*"))
    for path in after.keys() - {run.resolve() / "manifest.json"}:
        assert starts(path.parent) == 1, path

    on_node, (local,) = cluster.seen("train")[0], cluster.seen("model")
    assert (on_node["PAIR_TIME_LIMIT_MINUTES"], on_node["HF_HUB_OFFLINE"]) == ("120", "1")
    assert "PAIR_TIME_LIMIT_MINUTES" not in local
    assert {each["node"] for each in cluster.seen("preflight", "--as-rank")} == {"first", "second"}
    ranks = cluster.seen("train", "--as-rank")
    assert sorted(each["node"] for each in ranks) == ["first", "first", "second", "second"]
    for rank in ranks:
        assert rank["PAIR_LEASE"].startswith(rank["folder"])
        # What the killed attempt compiled is not passed on.
        assert rank["compiled"] == ["preflight"]
        for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "VLLM_CACHE_ROOT"):
            assert not Path(rank[name]).is_relative_to(cluster.project)
    assert "Nothing to be done" in cluster.run(*study)

    alone = in_one_process(run.resolve())
    expected = pl.read_parquet(alone / "steps.parquet")
    assert steps["generated_tokens"].equals(expected["generated_tokens"])
    assert expected["gradient_norm"].max() > 0
    np.testing.assert_allclose(steps["gradient_norm"], expected["gradient_norm"], rtol=1e-3)
    moved = weights(alone) - weights(Job.read(alone).inputs["model"])
    assert np.linalg.norm(weights(run) - weights(alone)) < 0.01 * np.linalg.norm(moved)


def test_a_fault_costs_one_job_at_most_and_each_node_gives_its_gpus_to_one_task(cluster):
    study = ("--config", *ONE_ARM, "compute={device: cuda, ranks: 2, threads: 2}")
    study += ("cluster={gpu_model: nvidia_a100-sxm4-80gb}",)
    output = cluster.run("--set-resources", "grade:slurm_partition=cpu", *study, succeeds=False)
    assert "invalid partition specified: cpu" in error_in(output)
    assert not cluster.jobs("")

    # The fake GPUs must not pass for real ones on a machine that has some.
    (cluster.project / "witness/sitecustomize.py").write_text(
        WITNESS + "    os.environ['CUDA_VISIBLE_DEVICES'] = ''\n"
    )
    assert "sees 0 GPUs, and the study needs 2" in error_in(cluster.run(*study, succeeds=False))
    assert cluster.jobs("") == cluster.jobs("preflight")
    assert {each.get("PAIR_ON_CLUSTER") for each in cluster.seen("data")} == {"1"}
    (task,) = cluster.seen("preflight")
    assert (task["SLURM_NTASKS"], task["CUDA_VISIBLE_DEVICES"]) == ("1", "0,1")
    job = cluster.call("scontrol", "show", "job", task["SLURM_JOB_ID"]).split()
    assert {"NumNodes=1", "NumTasks=1", "NumCPUs=4"} <= set(job), job
    assert not any(field.startswith("NtasksPerTRES") for field in job)

    # With the preflight's result forged, the training job meets the same fault.
    study = ("--config", *ONE_ARM, "compute={device: cuda, nodes: 2, ranks: 4, threads: 2}")
    study += ("probe=false",)
    defaults = ("gres='gpu:nvidia_a100-sxm4-80gb:1'", "cpus_per_gpu=3", "tasks_per_gpu=0")
    study = ("--default-resources", *defaults, *study)
    cluster.call("scontrol", "update", "partition=main", "state=down")
    with cluster.snakemake("--until", "train", *study) as process:
        wait_for(lambda: cluster.jobs("preflight", "pending"), process, cluster.output)
    with cluster.snakemake("--until", "train", *study) as process:
        cluster.wait_to_say("Picking up", process)
        for path in cluster.project.glob("results/smoke/versions/preflight/*/job.json"):
            path.with_name(".manifest.json").write_text(FORGED)
        cluster.call("scontrol", "update", "partition=main", "state=up")
        assert process.wait(600) != 0
    assert "sees 0 GPUs, and the study needs 2" in error_in(cluster.output.read_text())
    assert len(cluster.jobs("preflight")) == 2
    (only,) = cluster.jobs("train")
    tasks = cluster.seen("train", "--as-node")
    assert {each["node"]: each["CUDA_VISIBLE_DEVICES"] for each in tasks} == {
        "first": "0,1",
        "second": "0,1",
    }
    job = cluster.call("scontrol", "show", "job", only).split()
    assert {"NumNodes=2", "NumTasks=2", "NumCPUs=12", "MinMemoryNode=8G"} <= set(job), job
    assert any(field.endswith("gpu:nvidia_a100-sxm4-80gb:2") for field in job), job

    # An edit leaves a job behind, which fills the submit limit.
    cluster.call("scontrol", "update", "partition=main", "state=down")
    with cluster.snakemake(*study) as process:
        wait_for(lambda: cluster.jobs("", "pending"), process, cluster.output)
    with cluster.snakemake(*study, "generation={max_tokens: 31}") as process:
        cluster.wait_to_say("one job at a time, please", process)
        # Slurm refreshes the list that the limit reads once a second, so two jobs may get in.
        (named,) = re.findall(r"to end them, run: scancel (.+)", cluster.output.read_text())
        pending = cluster.jobs("", "pending")
        assert pending[0] in named.split() and set(named.split()) <= set(pending)
        process.terminate()
        cluster.wait_to_say("Will exit after finishing currently running jobs", process)
        process.send_signal(signal.SIGINT)
        process.wait(600)
    assert cluster.jobs("", "cancelled") == pending
    cluster.call("scontrol", "update", "partition=main", "state=up")

    with (cluster.project / "Snakefile").open("a") as file:
        file.write(OWN_RULE)
    # Profiles of earlier releases have this option.
    cluster.run("--slurm-status-command", "squeue", "--slurm-keep-successful-logs", "mine")
    assert list(cluster.project.glob(".snakemake/slurm_logs/mine-*.log"))
    assert (cluster.project / "mine.txt").read_text().split() == cluster.jobs("mine", "completed")
