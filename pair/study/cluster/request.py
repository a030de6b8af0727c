"""What a job asks of `sbatch`, from its Snakemake resources and the profile's `slurm-` options."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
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
_GPUS = re.compile(r"gpu(?::(?P<model>(?!\d+$)[^:]+))?(?::(?P<count>\d+))?")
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
    devices = _devices(given)
    has_gpus = "--gpus" in devices or any(map(_GPUS.fullmatch, _items(devices.get("--gres"))))
    unit = "gpu" if has_gpus and given.get("cpus_per_gpu") else "task"
    # A negative number asks for none, for partitions that allot CPUs or memory by the GPU.
    if (cpus := given.get(f"cpus_per_{unit}") or threads) > 0:
        options[f"--cpus-per-{unit}"] = cpus
    if given.get("mem_mb_per_cpu"):
        options["--mem-per-cpu"] = given["mem_mb_per_cpu"]
    elif given.get("mem_mb", 0) > 0:
        options["--mem"] = given["mem_mb"]
    options |= devices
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


def _devices(given: Mapping[str, Any]) -> dict[str, Any]:
    """The job's GPUs and the profile's `gres`, which may choose their type but not take fewer."""
    items, model = _items(given.get("gres")), given.get("gpu_model")
    total, options = int(given.get("gpu") or 0), {}
    per_node = given.get("gpus_per_node") or ceil(total / given.get("nodes", 1))
    match list(filter(None, map(_GPUS.fullmatch, items))):
        case [named] if per_node:
            count = max(per_node, int(named["count"] or 1))
            items[items.index(named[0])] = _joined("gpu", named["model"] or model, count)
        case [] if given.get("gpus_per_node"):
            # `--gres` counts for each node, whereas Slurm may spread `--gpus` over them unevenly.
            items.append(_joined("gpu", model, per_node))
        case [] if total:
            options["--gpus"] = _joined(model, total)
    return ({"--gres": ",".join(items)} if items else {}) | options


def _items(gres: str | None) -> list[str]:
    return gres.split(",") if gres else []


def _joined(*parts: object) -> str:
    return ":".join(str(part) for part in parts if part)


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
