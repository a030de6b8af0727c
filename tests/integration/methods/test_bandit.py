"""The slow part of every method's contract: it learns."""

from itertools import islice

import pytest
import torch
from support import arms
from support.models import Toy

start = arms.start


def chance_of_reward(toy):
    with torch.no_grad():
        logits = [toy.model(torch.tensor([each.tokens])).logits[0, -1] for each in toy.prompts]
    return torch.stack(logits).softmax(1)[:, 6:].sum(1).mean().item()


def test_it_learns_a_bandit_and_every_token_is_in_the_ledger(start):
    toy, sampled = Toy(max_tokens=3), []
    # The engine asks for one row of logits for each token that it samples.
    toy.model.lm_head.register_forward_hook(
        lambda _, inputs, logits: sampled.append(len(logits) * torch.is_inference_mode_enabled())
    )
    before = chance_of_reward(toy)
    for row in islice(start(toy)[2], 20):
        assert row["generated_tokens"] == sum(sampled)
        if chance_of_reward(toy) > before + 0.2:
            return
    pytest.fail("it has not learnt in 20 steps")
