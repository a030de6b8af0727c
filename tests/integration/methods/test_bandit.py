"""The slow part of every method's contract: it learns."""

import torch
from support import arms
from support.arms import steps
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
    rows = steps(start(toy)[2], 20)
    assert chance_of_reward(toy) > before + 0.2
    assert rows[-1]["generated_tokens"] == sum(sampled)
