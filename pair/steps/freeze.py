"""Freezes a population of rollouts from the starting model, for the audit, in resumable shards."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tqdm import tqdm

from pair.audit.freezing import freeze, joined
from pair.audit.selection import Population
from pair.config.schema import Audit, Grading
from pair.errors import require
from pair.methods.base import prefix_length
from pair.methods.pair.heads import Heads
from pair.methods.pair.pretraining import pretrain_heads
from pair.sampling.keys import derive_key, stream
from pair.steps.rig import load_rig
from pair.storage.trees import read_tree, write_tree
from pair.tasks.grading import make_grader
from pair.tasks.store import load_prompts
from pair.workflow.deadline import make_parts
from pair.workflow.job import Job

PROMPTS_PER_SHARD = 8


def run(job: Job) -> None:
    audit, seed = job.section("audit", Audit), derive_key(job.settings["seed"], "audit")
    pool = load_prompts(job.inputs["data"])
    require(len(pool) >= 2, "the audit needs two training problems: set audit.enabled to false")
    pool = [pool[index] for index in stream(seed).permutation(len(pool))]
    # The heads never see an audited prompt, and get at least half of the pool.
    count = min(audit.prompts, len(pool) // 2)
    rig = load_rig(job, pool)
    prefix = prefix_length(audit.prefix_tokens, rig.generation)
    grader = make_grader(job.section("grading", Grading))
    bar = tqdm(total=count, desc="freezing", unit="prompt")

    def fit_heads(path: Path) -> None:
        sampler = rig.sampler(pool[count:], grader, audit.head_tokens, seed)
        heads = pretrain_heads(sampler, prefix, seed)
        write_tree(path, heads and heads.state_dict())

    def freeze_shard(start: int, path: Path) -> None:
        state = read_tree(path.with_name("heads"))
        prompts = pool[start : min(start + PROMPTS_PER_SHARD, count)]
        sampler = rig.sampler(prompts, grader, audit.head_tokens, seed)
        heads = Heads.from_state(state) if state else None
        write_tree(path, asdict(freeze(sampler, heads, len(prompts), audit.group_size, prefix)))
        bar.update(start + len(prompts) - bar.n)

    makers: dict[str, Callable[[Path], None]] = {"heads": fit_heads}
    for start in range(0, count, PROMPTS_PER_SHARD):
        makers[f"prompts-{start}+{PROMPTS_PER_SHARD}"] = partial(freeze_shard, start)
    with closing(grader), bar:
        _, *shards = make_parts(job.folder / "resume", makers)
    population = joined([Population(**read_tree(path)) for path in shards])
    write_tree(job.folder / "population.safetensors", asdict(population))
