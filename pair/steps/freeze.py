"""Freezes a population of rollouts from the starting model, for the audit."""

from contextlib import closing
from dataclasses import asdict

from tqdm import trange

from pair.audit.freezing import freeze, joined
from pair.config.schema import Audit, Grading
from pair.errors import require
from pair.methods.base import prefix_length
from pair.methods.pair.pretraining import pretrain_heads
from pair.sampling.keys import derive_key, stream
from pair.steps.rig import load_rig
from pair.storage.trees import write_tree
from pair.tasks.grading import make_grader
from pair.tasks.store import load_prompts
from pair.workflow.job import Job

PROMPTS_PER_PART = 8


def run(job: Job) -> None:
    audit, seed = job.section("audit", Audit), derive_key(job.settings["seed"], "audit")
    pool = load_prompts(job.inputs["data"])
    require(len(pool) >= 2, "the audit needs two training problems: set audit.enabled to false")
    pool = [pool[index] for index in stream(seed).permutation(len(pool))]
    # The heads never see an audited prompt, and get at least half of the pool.
    count = min(audit.prompts, len(pool) // 2)
    rig = load_rig(job)
    prefix = prefix_length(audit.prefix_tokens, rig.generation)
    with closing(make_grader(job.section("grading", Grading))) as grader:
        heads = pretrain_heads(
            rig.sampler(pool[count:], grader, audit.head_tokens, seed), prefix, seed
        )
        sampler = rig.sampler(pool[:count], grader, audit.head_tokens, seed)
        parts = []
        for start in trange(0, count, PROMPTS_PER_PART, desc="freezing"):
            prompts = min(PROMPTS_PER_PART, count - start)
            parts.append(freeze(sampler, heads, prompts, audit.group_size, prefix))
    write_tree(job.folder / "population.safetensors", asdict(joined(parts)))
