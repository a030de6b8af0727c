"""Pretrains PAIR's heads for one model, prefix length and seed."""

import logging
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from pair.core.keys import derive_key
from pair.core.metered import MeteredSampler
from pair.core.settings import Grading
from pair.core.storage.trees import read_tree, write_tree
from pair.study.jobs import lease
from pair.study.jobs.deadline import OutOfTime, Pace
from pair.study.kinds._actor import ActorJob
from pair.study.kinds.data import training_inputs
from pair.study.planning.graph import JobGraph, once

if TYPE_CHECKING:
    from pair.methods.pair.heads import Round

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class HeadsJob(ActorJob):
    saves_work = True

    seed: int
    prefix_tokens: int
    budget_tokens: int
    grading: Grading
    prefix_turns: int | None = None
    """With tools, it replaces `prefix_tokens`."""

    def run(self) -> None:
        from pair.backends.training.records import timed
        from pair.methods.pair.heads import fit_heads
        from pair.tasks.grading import make_grader

        prompts, budget = self.load_pool(), self.budget_tokens
        actor = self.load_actor(prompts, self.seed)
        # A seed of its own, or the first training steps would repeat these very rollouts.
        seed = derive_key(self.seed, "heads")
        with closing(make_grader(self.grading)) as grader:
            sampler = actor.sampler(prompts, grader, budget, seed)
            rounds = _rounds(sampler, self.prefix_tokens, self.prefix_turns, self.folder / "resume")
        ledger = sampler.ledger
        with timed(ledger):
            heads = fit_heads(rounds, seed)
        if heads is None:
            log.warning(
                "heads.budget_share does not cover one rollout, so the heads start untrained."
            )
        stored: dict[str, Any] = {"heads": heads and heads.state_dict(), "ledger": asdict(ledger)}
        stored["flops_from"] = sampler.flops_from
        write_tree(self.folder / "heads.safetensors", stored)


@once
def plan_heads(
    graph: JobGraph, prefix_tokens: int, budget_tokens: int, seed: int, turns: int | None = None
) -> Path:
    prefix = f"turn {turns}" if turns else f"prefix {prefix_tokens}"
    job = HeadsJob(
        title=f"{prefix}, seed {seed}",
        inputs=training_inputs(graph),
        seed=seed,
        prefix_tokens=prefix_tokens,
        prefix_turns=turns,
        budget_tokens=budget_tokens,
        generation=graph.study.generation,
        environment=graph.study.environment or None,
        grading=graph.study.grading,
    )
    return graph.add(job)


def _rounds(
    sampler: MeteredSampler, prefix_tokens: int, prefix_turns: int | None, folder: Path
) -> list["Round"]:
    """Each is saved with the sampler's state, and those of an earlier attempt are read back."""
    from pair.backends.training.records import timed
    from pair.methods.pair.heads import rollouts_left, sample_round

    folder.mkdir(exist_ok=True)
    rounds, pace, stop = [], Pace(), False
    with tqdm(total=sampler.budget_tokens, desc="heads", unit="token") as bar:
        while rollouts_left(sampler):
            path = folder / f"round-{sampler.step + 1}.safetensors"
            if not path.exists():
                if stop:
                    raise OutOfTime
                with timed(sampler.ledger):
                    examples = sample_round(sampler, prefix_tokens, prefix_turns)
                lease.confirm()
                write_tree(path, {"examples": examples, "sampler": sampler.state_dict()})
                stop = pace.out_of_time()
            saved = read_tree(path)
            sampler.load_state_dict(saved["sampler"])
            rounds.append(saved["examples"])
            bar.update(sampler.ledger.generated_tokens - bar.n)
    return rounds
