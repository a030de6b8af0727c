"""FLOPs follow what a method asks for. `test_sharding.py` compares them across ranks."""

import pytest
from support.models import Toy, tiny_model
from support.samples import samples

from pair.core.storage.trees import read_tree


@pytest.mark.parametrize("architecture", ["qwen3", "bloom"])
def test_a_prompt_is_read_once_in_a_step_and_a_pause_is_free(architecture):
    toy = Toy(model=tiny_model(architecture))
    sampler, weights = toy.sampler, sum(weight.numel() for weight in toy.model.parameters())

    def tokens_read():
        return sampler.ledger.flops / (2 * weights) - sampler.ledger.generated_tokens

    sampler.begin_step()
    first, second = groups = sampler.take(2)
    prompts = len(first.prompt.tokens) + len(second.prompt.tokens)
    sampler.prompt_states(groups)
    rollouts = sampler.start(groups, 4)
    sampler.extend(rollouts, 1)
    sampler.extend(rollouts, 2)
    sampler.sample(groups, 2)
    assert tokens_read() == prompts

    # New weights have read nothing, so a rollout that waited for them is read again.
    waiting = next(rollout for rollout in first.rollouts if not rollout.finished)
    sampler.begin_step()
    sampler.extend([waiting])
    assert tokens_read() == prompts + len(first.prompt.tokens) + 3


def test_a_ledger_that_the_first_release_began_stays_marked():
    sampler = Toy().sampler
    for version, expected in ((2, "requests"), (1, "both")):
        stored = next(samples(version).rglob("state.safetensors"))
        sampler.load_state_dict(read_tree(stored)["sampler"])
        assert sampler.state_dict()["flops_from"] == expected
