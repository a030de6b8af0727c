"""Freezes a population of one checkpoint's rollouts with their gradients, in resumable shards."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from pair.core.keys import derive_key, stream
from pair.core.settings import Grading
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import require
from pair.methods.base import prefix_length
from pair.study.config.schema import Study
from pair.study.jobs.deadline import make_parts
from pair.study.jobs.job import MEMORY_GB
from pair.study.kinds._actor import ActorJob
from pair.study.kinds.data import plan_data, training_inputs
from pair.study.planning.graph import JobGraph

if TYPE_CHECKING:
    from pair.analysis.audit.replay import Auditor

PROMPTS_PER_SHARD = 16
SKETCH_BYTES = 2**14
# The whole population is in memory, as arrays and as Python's lists.
TOKEN_BYTES = 400
# A rollout's own score, its copies, and those of the prefixes that methods cut from it.
SKETCHES_PER_ROLLOUT = 8


@dataclass(frozen=True)
class Checkpoint:
    model: Path
    train: Path | None = None
    at: float | None = None
    """The fraction of the training job's budget."""


@dataclass(frozen=True)
class PopulationSize:
    prompts: int
    head_tokens: int
    group_size: int
    prefix_tokens: int | None
    prefix_turns: int | None = None


@dataclass(frozen=True, kw_only=True)
class FrozenPolicyJob(ActorJob):
    """A job that samples from one checkpoint, and never updates it."""

    saves_work = True

    seed: int
    at: float | None
    audit: PopulationSize
    grading: Grading

    def memory_gb(self, study: Study) -> float:
        rollout = self.generation.max_tokens * TOKEN_BYTES + SKETCHES_PER_ROLLOUT * SKETCH_BYTES
        return MEMORY_GB + round(self.audit.prompts * self.audit.group_size * rollout / 2**30)

    @contextmanager
    def load_auditor(self) -> Iterator["Auditor"]:
        from pair.analysis.audit.frozen import FrozenPolicy
        from pair.analysis.audit.replay import Auditor
        from pair.analysis.evaluation.responses import read_run_record
        from pair.backends.models.responses import ResponseReader
        from pair.core.judging import Judging
        from pair.tasks.grading import make_grader

        audit, seed = self.audit, derive_key(self.seed, "audit")
        pool = self.load_pool()
        # To the model, problems with the same tokens are one prompt, unless `reset` sets the task.
        if not (self.environment and self.environment.factory):
            pool = list({prompt.tokens: prompt for prompt in pool}.values())
        require(len(pool) >= 2, "the audit needs two different problems, and has one")
        pool = [pool[index] for index in stream(seed).permutation(len(pool))]
        # Heads never see an audited prompt, and get at least half of the pool.
        count = min(audit.prompts, len(pool) // 2)

        model = None
        if "train" in self.inputs:
            checkpoints = read_run_record(self.inputs["train"]).checkpoints
            model = next(each.model for each in checkpoints if self.at in each.fractions)
        actor = self.load_actor(pool, self.seed, model=model)
        with closing(make_grader(self.grading)) as grader:
            frozen = FrozenPolicy(
                actor.policy,
                actor.engine,
                grader,
                ResponseReader(actor.tokenizer),
                pool_size=audit.group_size,
                max_tokens=actor.generation.max_tokens,
                seed=seed,
                has_tools=bool(self.environment),
            )
            frozen.parts["judging"] = Judging(self.grading.concurrency)
            yield Auditor(frozen, pool[:count], pool[count:], audit.head_tokens)


@dataclass(frozen=True, kw_only=True)
class FreezeJob(FrozenPolicyJob):
    def run(self) -> None:
        from pair.analysis.audit.frozen import ReplaySampler
        from pair.analysis.audit.selection import predict_and_finish
        from pair.methods.pair.method import restore_heads

        audit = self.audit
        prefix, turns = prefix_length(audit.prefix_tokens, self.generation), audit.prefix_turns
        with (
            self.load_auditor() as auditor,
            tqdm(total=len(auditor.audited), desc="freezing", unit="prompt") as bar,
        ):
            frozen, prompts = auditor.frozen, auditor.audited

            def freeze_shard(start: int, path: Path) -> None:
                shard = prompts[start : start + PROMPTS_PER_SHARD]
                write_tree(path, frozen.freeze(shard))
                bar.update(start + len(shard) - bar.n)

            makers: dict[str, Callable[[Path], None]] = {
                "heads": lambda path: write_tree(path, auditor.fitted_heads(prefix, turns))
            }
            for start in range(0, len(prompts), PROMPTS_PER_SHARD):
                makers[f"prompts-{start}+{PROMPTS_PER_SHARD}"] = partial(freeze_shard, start)
            heads, *shards = map(read_tree, make_parts(self.folder / "resume", makers))
            rollouts = [rollout for shard in shards for rollout in shard]
            frozen.restore(rollouts)
            sampler = ReplaySampler(frozen, prompts)
            groups = predict_and_finish(
                sampler, restore_heads(heads), len(prompts), audit.group_size, prefix, turns
            )
        stored = {"rollouts": rollouts, "heads": heads, "prefix_tokens": prefix}
        write_tree(self.folder / "population.safetensors", stored)
        write_tree(self.folder / "groups.safetensors", asdict(groups))


def plan_freeze(graph: JobGraph, name: str, checkpoint: Checkpoint) -> Path:
    study, audit, usual = graph.study, graph.study.audit, training_inputs(graph)
    model, data = {"model": checkpoint.model}, usual["data"]
    if audit.problems or checkpoint.model != usual["model"]:
        data = plan_data(graph, "audited problems", audit.problems or study.data.train, model)
    turns = audit.turns(bool(study.environment))
    job = FreezeJob(
        title=Path(name).name or name,
        inputs=model | {"data": data} | ({"train": checkpoint.train} if checkpoint.train else {}),
        seed=study.seeds[0],
        at=checkpoint.at,
        audit=PopulationSize(
            audit.prompts, audit.head_tokens, audit.group_size, audit.prefix_tokens, turns
        ),
        generation=study.generation,
        environment=study.environment or None,
        grading=study.grading,
    )
    return graph.add(job)
