"""Freezes a population of one checkpoint's rollouts with their scores, in resumable shards."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tqdm import tqdm

from pair.analysis.audit.frozen import ReplaySampler
from pair.analysis.audit.selection import predict_and_finish
from pair.core.settings import Generation
from pair.core.storage.trees import read_tree, write_tree
from pair.methods.base import prefix_length
from pair.methods.pair.method import restore_heads
from pair.study.config.schema import Audit
from pair.study.jobs.deadline import make_parts
from pair.study.jobs.job import Job
from pair.study.steps.population import load_auditor

PROMPTS_PER_SHARD = 16


def run(job: Job) -> None:
    audit = job.section("audit", Audit)
    prefix = prefix_length(audit.prefix_tokens, job.section("generation", Generation))
    with (
        load_auditor(job) as auditor,
        tqdm(total=len(auditor.audited), desc="freezing", unit="prompt") as bar,
    ):
        frozen, prompts = auditor.frozen, auditor.audited

        def freeze_shard(start: int, path: Path) -> None:
            shard = prompts[start : start + PROMPTS_PER_SHARD]
            write_tree(path, frozen.freeze(shard))
            bar.update(start + len(shard) - bar.n)

        makers: dict[str, Callable[[Path], None]] = {
            "heads": lambda path: write_tree(path, auditor.fitted_heads(prefix))
        }
        for start in range(0, len(prompts), PROMPTS_PER_SHARD):
            makers[f"prompts-{start}+{PROMPTS_PER_SHARD}"] = partial(freeze_shard, start)
        heads, *shards = map(read_tree, make_parts(job.folder / "resume", makers))
        rollouts = [rollout for shard in shards for rollout in shard]
        frozen.restore(rollouts)
        sampler = ReplaySampler(frozen, prompts)
        groups = predict_and_finish(
            sampler, restore_heads(heads), len(prompts), audit.group_size, prefix
        )
    stored = {"rollouts": rollouts, "heads": heads, "prefix_tokens": prefix}
    write_tree(job.folder / "population.safetensors", stored)
    write_tree(job.folder / "groups.safetensors", asdict(groups))
