"""Pretrains PAIR's heads for one model, prefix length and seed."""

import logging
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pair.backends.training.records import timed
from pair.core.keys import derive_key
from pair.core.metered import MeteredSampler
from pair.core.settings import Grading
from pair.core.storage.trees import read_tree, write_tree
from pair.methods.pair.heads import Round, fit_heads, rollouts_left, sample_round
from pair.study.jobs import lease
from pair.study.jobs.deadline import OutOfTime, Pace
from pair.study.jobs.job import Job
from pair.study.steps.actor import load_actor
from pair.tasks.grading import make_grader
from pair.tasks.store import load_prompts

log = logging.getLogger(__name__)


def run(job: Job) -> None:
    prompts, budget = load_prompts(job.inputs["data"]), job.settings["budget_tokens"]
    actor = load_actor(job, prompts)
    # A seed of its own, or the first training steps would repeat these very rollouts.
    seed = derive_key(job.settings["seed"], "heads")
    with closing(make_grader(job.section("grading", Grading))) as grader:
        sampler = actor.sampler(prompts, grader, budget, seed)
        rounds = _rounds(sampler, job.settings["prefix_tokens"], job.folder / "resume")
    ledger = sampler.ledger
    with timed(ledger):
        heads = fit_heads(rounds, seed)
    if heads is None:
        log.warning("heads.budget_share does not cover one rollout, so the heads start untrained.")
    stored: dict[str, Any] = {"heads": heads and heads.state_dict(), "ledger": asdict(ledger)}
    stored["flops_from"] = sampler.flops_from
    write_tree(job.folder / "heads.safetensors", stored)


def _rounds(sampler: MeteredSampler, prefix_tokens: int, folder: Path) -> list[Round]:
    """Each is saved with the sampler's state, and those of an earlier attempt are read back."""
    folder.mkdir(exist_ok=True)
    rounds, pace, stop = [], Pace(), False
    with tqdm(total=sampler.budget_tokens, desc="heads", unit="token") as bar:
        while rollouts_left(sampler):
            path = folder / f"round-{sampler.step + 1}.safetensors"
            if not path.exists():
                if stop:
                    raise OutOfTime
                with timed(sampler.ledger):
                    examples = sample_round(sampler, prefix_tokens)
                lease.confirm()
                write_tree(path, {"examples": examples, "sampler": sampler.state_dict()})
                stop = pace.out_of_time()
            saved = read_tree(path)
            sampler.load_state_dict(saved["sampler"])
            rounds.append(saved["examples"])
            bar.update(sampler.ledger.generated_tokens - bar.n)
    return rounds
