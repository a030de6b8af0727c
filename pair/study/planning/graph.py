"""The graph to which each kind of job adds its jobs, with what they ask of a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from math import ceil
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pair.core import usercode
from pair.core.digests import text_digests
from pair.study.config.arms import Arm, resolve_arms
from pair.study.config.schema import Study
from pair.study.jobs.job import Job
from pair.study.planning.cache import Option, ResultCache
from pair.study.planning.earlier_defaults import Defaults

Arguments = ParamSpec("Arguments")
Planned = TypeVar("Planned")
Kind = TypeVar("Kind", bound=Job)
Wait = tuple[Path, ...]
"""Due jobs whose results decide what else is to run. Once all have finished, plan again."""


class JobGraph:
    def __init__(self, study: Study, cache: ResultCache) -> None:
        self.study = study
        self.cache = cache
        self.planned = cache.planned
        self.history = cache.disk.history
        """The defaults under which the study has run, the latest first."""
        self.waits: list[Wait] = []
        self.assumes_the_most = False
        """For a forecast: every search and every contrast goes on to its limit."""
        self.memory: dict[object, Any] = {}

    @cached_property
    def arms(self) -> dict[str, Arm]:
        return {arm.name: arm for arm in resolve_arms(self.study)}

    def emptied(self) -> "JobGraph":
        """A graph with no jobs yet, in which to try out what a job would need."""
        graph = JobGraph(self.study, self.cache.emptied())
        graph.assumes_the_most = self.assumes_the_most
        return graph

    def changed_since(self, defaults: Defaults) -> dict[str, Any]:
        """The study's unset keys that had other values under these defaults."""
        return _changed_since(self, self.history.index(defaults))

    def add(self, job: Job, earlier: Sequence[Option] = ()) -> Path:
        """Add a job, unless an equal one is there, and return its folder.

        `earlier` has the same job under defaults that have since changed.
        """
        filled = self.filled(job)
        distinct = {repr(each.defaults): each for each in earlier if each.defaults}
        options = [Option(self.filled(each.job), each.defaults) for each in distinct.values()]
        return self.cache.place([Option(filled, {}), *options])

    def filled(self, job: Kind) -> Kind:
        """The job with its machine's settings, its resources and the user's code that it names."""
        study, texts = self.study, dict[str, str]()
        for reference in usercode.references(job.stored_settings):
            texts |= _user_code(self, reference)
        return replace(
            job,
            resources=_resources(job, study),
            compute=study.compute,
            wandb=study.wandb,
            user_code={} if job.is_shared else texts,
            user_digests=text_digests(texts),
        )


def once(
    plan: Callable[Concatenate[JobGraph, Arguments], Planned],
) -> Callable[Concatenate[JobGraph, Arguments], Planned]:
    """Remember what a function gives for a graph, since many jobs ask for the same inputs."""

    @wraps(plan)
    def remembered(graph: JobGraph, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        key = (plan, args, tuple(kwargs.items()))
        if key not in graph.memory:
            graph.memory[key] = plan(graph, *args, **kwargs)
        return graph.memory[key]

    return remembered


@once
def _changed_since(graph: JobGraph, index: int) -> dict[str, Any]:
    return graph.history[index].of_study(graph.study)


@once
def _user_code(graph: JobGraph, reference: str) -> dict[str, str]:
    return usercode.sources(reference)


def _resources(job: Job, study: Study) -> dict[str, Any]:
    """Under the names that `pair.study.cluster.request` reads. They are in no cache key."""
    compute, cluster = study.compute, study.cluster
    nodes, ranks = (compute.nodes, compute.ranks_per_node) if job.is_sharded else (1, 1)
    resources: dict[str, Any] = {
        "nodes": nodes,
        "cpus_per_task": ranks * compute.threads,
        "mem_mb": ceil(1024 * (cluster.memory_gb.get(job.kind) or job.memory_gb(study))),
        "runtime": ceil(60 * (cluster.hours.get(job.kind) or job.hours(study))),
    }
    if compute.device == "cuda" and job.uses_gpu:
        name = "gpus_per_node" if nodes > 1 else "gpu"
        resources |= {name: ranks, "gpu_model": cluster.gpu_model}
    return resources
