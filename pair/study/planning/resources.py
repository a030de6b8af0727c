"""What each job asks of the machine that runs it. Changing it invalidates no result."""

import os
from math import ceil
from pathlib import Path
from typing import Any

from pair.core.settings import Compute
from pair.study.config.schema import Study
from pair.study.jobs.job import ON_GPU, SHARDED
from pair.study.planning import durations

_MEMORY_GB = 8
_GRADER_GB = 2
_HOURS = 1
_PREFLIGHT_HOURS = 0.5
_TIME_MARGIN = 2
# Stands for a benchmark's size where the study does not give it, since every plan asks for this.
_ASSUMED_PROBLEMS = 1500


def job_resources(kind: str, study: Study) -> dict[str, Any]:
    """Under the names that Snakemake's Slurm plugin reads."""
    compute, cluster = study.compute, study.cluster
    nodes, ranks = (compute.nodes, compute.ranks_per_node) if kind in SHARDED else (1, 1)
    hours = cluster.hours.get(kind) or _default_hours(kind, study)
    resources: dict[str, Any] = {
        "nodes": nodes,
        "cpus_per_task": ranks * compute.threads,
        "mem_mb": ceil(1024 * (cluster.memory_gb.get(kind) or _default_memory_gb(kind, study))),
        "runtime": ceil(60 * hours),
    }
    if nodes > 1:
        # With `mpi`, the plugin leaves it to the job to call srun.
        resources |= {"mpi": "srun", "tasks": nodes}
    if compute.device == "cuda" and kind in ON_GPU:
        # Unless told 0, the plugin before 2.8 starts a copy of the job for each GPU.
        resources["tasks_per_gpu"] = 0
        if nodes > 1:
            # `gres` counts for each node, whereas Slurm may spread `gpu` over them unevenly.
            resources["gres"] = ":".join(filter(None, ["gpu", cluster.gpu_model, str(ranks)]))
        else:
            resources |= {"gpu": ranks, "gpu_model": cluster.gpu_model}
    return resources


def _default_hours(kind: str, study: Study) -> float:
    if kind == "preflight":
        return _PREFLIGHT_HOURS
    if kind == "grade":
        return max(_HOURS, _TIME_MARGIN * _grade_job_seconds(study) / 3600)
    if kind in ON_GPU and study.generation.engine == "vllm":
        return _HOURS + durations.start_seconds(study, compiles=True) / 3600
    return _HOURS


def _grade_job_seconds(study: Study) -> float:
    responses = []
    for name, problems in study.data.benchmarks.items():
        size = durations.declared_size(problems)
        count = size.problems or _ASSUMED_PROBLEMS
        responses.append((size, count * study.evaluation.samples_of(name, count)))
    seconds = durations.snapshots_per_run(study) * durations.grading_seconds(study, responses)
    return durations.grade_job_seconds(study, seconds)


def _default_memory_gb(kind: str, study: Study) -> float:
    if kind == "preflight":
        # The preflight is a valid test only with the same memory as training.
        return study.cluster.memory_gb.get("train", _MEMORY_GB)
    sizes = map(durations.declared_size, study.data.benchmarks.values())
    if kind == "grade" and any(size.kind == "code" for size in sizes):
        memory_mb = float(study.evaluation.grading.get("memory_mb", study.grading.memory_mb))
        programs = durations.grading_workers(study) * memory_mb / 1024
        return max(_MEMORY_GB, _GRADER_GB + programs)
    return _MEMORY_GB


def takes_local_gpu(kind: str, compute: Compute) -> bool:
    """`auto` is judged by the driver's device file, since asking torch takes seconds."""
    present = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    return kind in ON_GPU and {"cuda": True, "cpu": False, "auto": present}[compute.device]
