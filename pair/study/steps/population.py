"""What the jobs of an audit have in common: a frozen policy, and the prompts on either side."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pair.analysis.audit.frozen import FrozenPolicy
from pair.analysis.audit.replay import Auditor
from pair.analysis.evaluation.responses import read_run_record
from pair.backends.models.responses import ResponseReader
from pair.core.keys import derive_key, stream
from pair.core.settings import Grading
from pair.errors import require
from pair.study.config.schema import Audit
from pair.study.jobs.job import Job
from pair.study.steps.actor import load_actor, load_pool
from pair.tasks.grading import make_grader


@contextmanager
def load_auditor(job: Job) -> Iterator[Auditor]:
    audit, seed = job.section("audit", Audit), derive_key(job.settings["seed"], "audit")
    pool = load_pool(job)
    # To the model, problems with the same tokens are one prompt.
    pool = list({prompt.tokens: prompt for prompt in pool}.values())
    require(len(pool) >= 2, "the audit needs two different problems, and has one")
    pool = [pool[index] for index in stream(seed).permutation(len(pool))]
    # Heads never see an audited prompt, and get at least half of the pool.
    count = min(audit.prompts, len(pool) // 2)

    model = None
    if "train" in job.inputs:
        checkpoints = read_run_record(job.inputs["train"]).checkpoints
        model = next(each.model for each in checkpoints if job.settings["at"] in each.fractions)
    actor = load_actor(job, pool, model)
    with closing(make_grader(job.section("grading", Grading))) as grader:
        frozen = FrozenPolicy(
            actor.policy,
            actor.engine,
            grader,
            ResponseReader(actor.tokenizer),
            pool_size=audit.group_size,
            max_tokens=actor.generation.max_tokens,
            seed=seed,
        )
        yield Auditor(frozen, pool[:count], pool[count:], audit.head_tokens)
