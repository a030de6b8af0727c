"""Rehearses a training run on its real ranks, before the study's jobs queue only to fail."""

import logging
import resource
import shutil
import socket
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pair.backends.models.embedding import with_features
from pair.backends.training.preflight import LEARNING_RATE, PROMPTS, Preflight
from pair.core.problems import Prompt
from pair.core.sections import build_section
from pair.core.settings import Grading, Training
from pair.core.storage.documents import write_document
from pair.errors import DamagedFile, UserError, first_line
from pair.methods.base import Context, Method
from pair.methods.pair.heads import Heads
from pair.methods.registry import method_class
from pair.study.jobs.job import Job
from pair.study.steps.actor import load_actor, load_pool
from pair.study.steps.node import check_node
from pair.tasks.grading import make_grader

log = logging.getLogger(__name__)

GIB = 2**30
STAND_IN_FEATURES = 8


def run(job: Job) -> None:
    arms, stages, scratch = job.settings["arms"], Stages(), job.folder / ".rehearsal"
    with stages.stage("checking the node"):
        check_node(job)
    with stages.stage("starting the model"):
        # A KL penalty in any arm puts a reference model beside the policy.
        weights = [arm["training"]["kl_weight"] for arm in arms.values()]
        job.settings["training"]["kl_weight"] = max(weights, default=0.0)
        prompts = load_pool(job)
        actor = load_actor(job, prompts)
    try:
        with closing(make_grader(job.section("grading", Grading), lambda: (0, 0.0))) as grader:
            preflight = Preflight(actor, prompts, grader, scratch)
            with stages.stage("generating, pausing and grading"):
                preflight.generate()
            if arms:
                _train(preflight, arms, stages)
        ranks = actor.ranks.gather(stages.peaks())
    finally:
        if actor.ranks.leads:
            shutil.rmtree(scratch, ignore_errors=True)
    if actor.ranks.leads:
        summary = _summary(ranks, job.resources.get("mem_mb"))
        write_document(job.folder / "preflight.json", {"ranks": ranks, "seconds": stages.seconds})
        (job.folder / "summary.txt").write_text(summary + "\n", encoding="utf-8")
        log.info("%s", summary)


def _train(preflight: Preflight, arms: dict[str, dict[str, Any]], stages: "Stages") -> None:
    with stages.stage("updating on the longest responses"):
        preflight.update_on_longest()
    with stages.stage("loading new weights into the engine"):
        preflight.load_new_weights()
    for name, arm in arms.items():
        with stages.stage(f"trying the arm {name}"):
            # A search may not have chosen the rate yet.
            given = arm["training"] | {"learning_rate": LEARNING_RATE}
            training = build_section(Training, given, name)
            preflight.step(_method(arm, preflight), training)
    with stages.stage("saving and restoring a checkpoint"):
        preflight.checkpoint()


def _method(arm: dict[str, Any], preflight: Preflight) -> Method:
    """Build the arm's method with a small batch, untrained heads and random embeddings."""
    kind, generation = method_class(arm["method"]), preflight.actor.generation
    settings = build_section(kind.Settings, arm["method_settings"], "method_settings")
    prompts: Sequence[Prompt] = preflight.prompts
    if kind.embedder(settings) and not all(each.problem.features for each in prompts):
        feature_PF = np.random.default_rng(0).normal(size=(len(prompts), STAND_IN_FEATURES))
        prompts = with_features(prompts, feature_PF)
    heads = None
    if kind.head_prefix(settings, generation) is not None:
        heads = Heads(preflight.state_width, seed=0).state_dict()
    context = Context(0, generation.max_tokens, prompts, heads)
    try:
        return kind(replace(settings, prompts=min(settings.prompts, PROMPTS)), context)
    except ValueError:
        # Its other settings need the whole batch.
        return kind(settings, context)


class Stages:
    """Times each stage, notes its memory, and says where a fault lay."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._device_bytes = self._capacity = 0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        log.info("%s", name)
        began, place = time.monotonic(), f"on the node {socket.gethostname()}, while {name}"
        try:
            yield
        except DamagedFile:
            raise
        except UserError as error:
            raise UserError(f"{place}: {error}") from error
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"{place}: the GPU ran out of memory. Add ranks, lower compute.micro_batch_tokens "
                "or compute.engine_memory, or set compute.activation_checkpointing "
                f"({first_line(error)})"
            ) from error
        self.seconds[name] = round(time.monotonic() - began, 2)
        if torch.cuda.is_initialized():
            # Ask the device, since torch's own peak counts a sleeping vLLM's memory. Torch's cache
            # still holds all that the stage allocated.
            free, self._capacity = torch.cuda.mem_get_info()
            self._device_bytes = max(self._device_bytes, self._capacity - free)

    def peaks(self) -> dict[str, Any]:
        return {
            "node": socket.gethostname(),
            "host_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "device_bytes": self._device_bytes,
            "device_capacity_bytes": self._capacity,
        }


def _summary(ranks: Sequence[dict[str, Any]], asked_mb: int | None) -> str:
    by_node: Counter[str] = Counter()
    for rank in ranks:
        by_node[rank["node"]] += rank["host_bytes"]
    host = f"{max(by_node.values()) / GIB:.1f} GiB of a node's main memory"
    if asked_mb:
        host += f" ({asked_mb / 1024:.1f} GiB requested)"
    fullest = max(ranks, key=lambda rank: rank["device_bytes"])
    used, capacity = fullest["device_bytes"] / GIB, fullest["device_capacity_bytes"] / GIB
    device = f"{used:.1f} of a GPU's {capacity:.1f} GiB" if capacity else "no GPU"
    count = "1 rank" if len(ranks) == 1 else f"{len(ranks)} ranks"
    return f"The preflight passed on {count}. At its peak it used {device} and {host}."
