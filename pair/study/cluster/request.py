"""What a job asks of `sbatch`, from its Snakemake resources and the profile's `slurm-` options."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pair.errors import UserError, require

PROFILE = "slurm/config.yaml"

# Resources and options have the names that Snakemake's own Slurm plugin gives them.
_RESOURCES = {
    "slurm_account": "--account",
    "slurm_partition": "--partition",
    "qos": "--qos",
    "constraint": "--constraint",
    "runtime": "--time",
    "nodes": "--nodes",
}
_OPTIONS = {"qos": "--qos", "reservation": "--reservation", "exclude_failed_nodes": "--exclude"}
_SWITCHES = {"requeue": "--requeue", "no_requeue": "--no-requeue"}
_UNSUPPORTED = ("array_jobs", "efficiency_report", "jobname_prefix", "logdir", "partition_config")
# With another value of one of these, a job could not be followed, or would not save in time.
_RESERVED = re.compile(
    r"--(array|chdir|clusters?|error|job-name|output|time|wait)(=|$)|-[aDMeJotW]"
)


@dataclass(frozen=True)
class Request:
    options: tuple[str, ...]
    clusters: tuple[str, ...] = ("",)
    """Those to which it may go. The empty name is the cluster that Snakemake runs on."""


def request_for(resources: Mapping[str, Any], threads: int, profile: Mapping[str, Any]) -> Request:
    given = {name: value for name, value in resources.items() if value is not None}
    options = {flag: given[name] for name, flag in _RESOURCES.items() if given.get(name)}
    options |= {flag: profile[name] for name, flag in _OPTIONS.items() if profile.get(name)}
    nodes = given.get("nodes", 1)
    if given.get("tasks_per_node"):
        options["--ntasks-per-node"] = given["tasks_per_node"]
    else:
        options["--ntasks"] = given.get("tasks") or nodes
    # A negative number asks for none, for partitions that allot CPUs or memory by the GPU.
    if (cpus := given.get("cpus_per_task") or threads) > 0:
        options["--cpus-per-task"] = cpus
    if given.get("mem_mb_per_cpu"):
        options["--mem-per-cpu"] = given["mem_mb_per_cpu"]
    elif given.get("mem_mb", 0) > 0:
        options["--mem"] = given["mem_mb"]
    if given.get("gres"):
        options["--gres"] = given["gres"]
    if given.get("gpu") and not re.search(r"\bgpu\b", given.get("gres", "")):
        model = given.get("gpu_model")
        options["--gpus"] = f"{model}:{given['gpu']}" if model else given["gpu"]
    clusters = given.get("cluster") or given.get("clusters") or given.get("slurm_cluster") or ""
    if clusters:
        options["--clusters"] = clusters

    words = [f"{flag}={value}" for flag, value in options.items()]
    words += [flag for name, flag in _SWITCHES.items() if profile.get(name)]
    return Request((*words, *_extra(given.get("slurm_extra", ""))), tuple(clusters.split(",")))


def check_profile(profile: Mapping[str, Any]) -> None:
    for name in _UNSUPPORTED:
        option = f"slurm-{name.replace('_', '-')}"
        require(not profile.get(name), f"a study cannot use {option}; remove it from {PROFILE}")


def _extra(text: str) -> list[str]:
    try:
        words = shlex.split(text)
        # Snakemake's manual has the whole value in a second pair of quotes.
        if len(words) == 1 and text.lstrip()[0] in "'\"":
            words = shlex.split(words[0])
    except ValueError as error:
        raise UserError(f"slurm_extra in {PROFILE} cannot be read: {error}") from None
    for word in filter(_RESERVED.match, words):
        raise UserError(
            f"slurm_extra in {PROFILE} may not hold {word}, which the study decides; "
            "for a time limit set cluster.hours, and for another cluster the resource slurm_cluster"
        )
    return words
