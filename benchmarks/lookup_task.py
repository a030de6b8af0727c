"""How much do a lookup's first turns tell of its outcome? `python benchmarks/lookup_task.py`."""

import re
import sys
from pathlib import Path

import numpy as np

from pair.backends.models.loading import end_tokens
from pair.backends.training.actor import Actor
from pair.core.metered import MeteredSampler
from pair.core.rollouts import Rollout
from pair.core.settings import Compute, EnvironmentSettings, Generation, Model, Prompting
from pair.methods.pair.candidates import forecast, generate_prefixes, lengths
from pair.methods.pair.heads import pretrain_heads
from pair.study.input_files import local_folder
from pair.tasks.chains.problems import Chain, ChainGrader, generate
from pair.tasks.tools.prompting import ToolPrompter

PROMPTS, GROUP_SIZE, PROBE_TOKENS, RESAMPLES = 128, 16, 200_000, 1000
RECORDS = f"{Path(__file__).parents[1]}/config/tools/records.py:Records"


def between_prompts(reward_PR: np.ndarray) -> float:
    """The prompt's share of the outcome's variance, without the noise of a group's mean."""
    within = reward_PR.var(1, ddof=1).mean()
    between = reward_PR.mean(1).var(ddof=1) - within / reward_PR.shape[1]
    return between / (between + within)


def auroc_within(reward_PR: np.ndarray, guess_PR: np.ndarray, open_PR: np.ndarray) -> str:
    """Over the pairs of a right and a wrong open rollout of one prompt, with a 95% interval."""
    pair_PRR = (open_PR & (reward_PR == 1))[:, :, None] & (open_PR & (reward_PR == 0))[:, None]
    # Equal prefixes differ by rounding alone, which must count as a tie.
    lead_PRR = np.sign((guess_PR[:, :, None] - guess_PR[:, None]).round(4))
    wins_P, pairs_P = (pair_PRR * (1 + lead_PRR) / 2).sum((1, 2)), pair_PRR.sum((1, 2))
    draws = np.random.default_rng(0).integers(len(wins_P), size=(RESAMPLES, len(wins_P)))
    low, high = np.quantile(wins_P[draws].sum(1) / pairs_P[draws].sum(1), [0.025, 0.975])
    return f"{wins_P.sum() / pairs_P.sum():.2f} ({low:.2f} to {high:.2f})"


def has_no_slip(rollout: Rollout, text: str) -> bool:
    """What a checker of the working would know: whether each result so far is the true one."""
    values = Chain.parse(rollout.prompt.problem.columns["records"]).values()
    claimed = [int(digit) for digit in re.findall(r"=([0-9])", text)]
    return claimed == values[: len(claimed)]


def main(folder: Path) -> None:
    settings = EnvironmentSettings(factory=RECORDS, concurrency=1)
    prompter = ToolPrompter(folder, settings, Prompting(), end_tokens(folder))
    actor = Actor(folder, Generation(), Compute(), environment=prompter.environment(32))

    def sampler_for(split: str, count: int) -> MeteredSampler:
        actor.engine.release()
        prompts = prompter.encode(generate(f"lookup/{split}", count))
        return actor.sampler(prompts, ChainGrader(), PROBE_TOKENS, seed=1000)

    for turns in range(1, 5):
        heads = pretrain_heads(sampler_for("train", 2048), 0, seed=1000, prefix_turns=turns)
        sampler = sampler_for("validation", PROMPTS)
        groups = sampler.take(PROMPTS)
        rollouts = sampler.start(groups, GROUP_SIZE)
        generate_prefixes(sampler, rollouts, 0, turns)
        sampler.grade(rollouts)
        guess = forecast(groups, heads, sampler.max_tokens)
        texts = actor.tokenizer.decode([list(each.tokens) for each in rollouts])
        checked_PR = np.reshape(list(map(has_no_slip, rollouts, texts)), (PROMPTS, -1)) * 1.0
        sampler.extend(rollouts)
        sampler.grade(rollouts)

        reward_PR, length_PR = np.array([group.reward_R for group in groups]), lengths(groups)
        if turns == 1:
            calls = sampler.ledger.tool_calls / len(rollouts)
            observed = sampler.ledger.observation_tokens / len(rollouts)
            print(f"accuracy {reward_PR.mean():.3f}")
            print(f"a response: {calls:.1f} calls, {length_PR.mean():.1f} + {observed:.1f} tokens")
            print(f"mixed groups: {np.mean([group.mixed for group in groups]):.3f}")
            print(f"the prompt's share of the outcome's variance: {between_prompts(reward_PR):.3f}")
        open_PR = guess.open_PR
        error = np.mean((reward_PR - guess.correct_PR)[open_PR] ** 2)
        print(
            f"after turn {turns}: open {open_PR.mean():.2f}, "
            f"tokens spent {guess.prefix_tokens_PR.sum() / length_PR.sum():.2f}, "
            f"Brier skill {1 - error / reward_PR[open_PR].var():.3f}, "
            f"AUROC within a prompt {auroc_within(reward_PR, guess.correct_PR, open_PR)}, "
            f"and of a checker {auroc_within(reward_PR, checked_PR, open_PR)}",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else local_folder(Model("builtin-lookup")))
