"""FLOPs follow what a method asks for. `test_sharding.py` compares them across ranks."""

from inspect import signature

import pytest
import torch
from support.models import Toy, tiny_model, untouched_copy
from support.samples import samples
from torch.utils.flop_counter import FlopCounterMode

from pair.core.engine import TokenSequence
from pair.core.flops import ForwardCost
from pair.core.storage.trees import read_tree


@pytest.mark.parametrize("architecture", ["qwen3", "llama", "gpt2", "gemma2", "bloom"])
@torch.no_grad()
def test_attention_costs_what_torch_counts_token_by_token(architecture):
    model = untouched_copy(tiny_model(architecture))
    cost, cache, counted = ForwardCost.of(model.config, weights=0), None, []
    name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
    for _ in range(8):
        with FlopCounterMode(display=False) as counter:
            cache = model(torch.tensor([[3]]), **{name: cache}).past_key_values
        counted.append(counter.get_total_flops())
    # All else costs the same at every position.
    assert [each - counted[0] for each in counted] == [cost(1, at) - cost(1) for at in range(8)]
    assert cost(1) == counted[1] - counted[0] > 0
    assert cost(6, after=2) == sum(cost(1, at) for at in range(2, 8))


def test_a_model_without_attention_pays_for_its_weights_alone():
    assert ForwardCost.of(tiny_model("mamba").config, weights=7)(10, after=100) == 2 * 7 * 10


@pytest.mark.parametrize("architecture", ["qwen3", "bloom"])
def test_a_prompt_is_read_once_in_a_step_and_a_pause_is_free(architecture):
    toy = Toy(model=tiny_model(architecture))
    sampler, weights = toy.sampler, sum(weight.numel() for weight in toy.model.parameters())
    # Two layers of four heads, with a product for the keys and one for the values.
    per_attended = 2 * 4 * 2 * 2 * {"qwen3": 16, "bloom": 8}[architecture]

    def forward(prompt, responses):
        places = [*range(len(prompt))]
        places += [len(prompt) + at for each in responses for at in range(len(each))]
        return sum(2 * weights + per_attended * (place + 1) for place in places)

    sampler.begin_step()
    first, _ = groups = sampler.take(2)
    sampler.prompt_states(groups)
    rollouts = sampler.start(groups, 4)
    sampler.extend(rollouts, 1)
    sampler.extend(rollouts, 2)
    sampler.sample(groups, 2)
    once = sum(
        forward(each.prompt.tokens, [one.tokens for one in each.rollouts]) for each in groups
    )
    assert sampler.ledger.flops == once

    every = [each for group in groups for each in group.rollouts]
    sequences = [TokenSequence(each.prompt.tokens, tuple(each.tokens)) for each in every]
    sampler.score(sequences)
    sampler.record_training(sequences)
    assert sampler.ledger.flops == (1 + 1 + 3) * once

    # New weights have read nothing, so a rollout that waited for them is read again.
    waiting = next(rollout for rollout in first.rollouts if not rollout.finished)
    sampler.begin_step()
    sampler.extend([waiting])
    assert sampler.ledger.flops == 5 * once + forward(first.prompt.tokens, [waiting.tokens])


def test_a_ledger_that_an_earlier_release_began_stays_marked():
    sampler = Toy().sampler
    for version, expected in ((2, "partly_attention"), (1, "both")):
        stored = next(samples(version).rglob("state.safetensors"))
        sampler.load_state_dict(read_tree(stored)["sampler"])
        assert sampler.state_dict()["flops_from"] == expected
