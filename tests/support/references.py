"""The policy and the engine against the model's own forward pass, on any device."""

import torch

from pair.core.engine import Request, TokenSequence
from support.engine_contract import resumed
from support.models import flat_gradient, reference_logprobs, toy_prompts, untouched_copy

# Twins, shared beginnings, a response that begins another, and a prompt that begins another.
SEQUENCES = [
    TokenSequence((1, 2, 3), [4, 5, 6, 0]),
    TokenSequence((1, 2, 3), [4, 5, 7, 8, 9, 10, 11, 0]),
    TokenSequence((1, 2, 3), [4, 5, 6, 0]),
    TokenSequence((1, 2, 3), [4, 5]),
    TokenSequence((1, 2, 3), [0]),
    TokenSequence((1, 2, 3, 4, 5), [7, 0]),
    TokenSequence((9,), [9, 9, 3, 1, 2, 0, 4]),
]


def assert_matches_reference(policy, sequences):
    model, plain = policy.model, untouched_copy(policy.model)
    expected_T = torch.cat([reference_logprobs(plain, *each, 0.7) for each in sequences])
    weight_T = torch.linspace(-1, 2, len(expected_T), device=model.device)
    (weight_T @ expected_T).backward()
    gradient = flat_gradient(plain)
    logprob_T = policy(sequences)
    (weight_T @ logprob_T).backward()
    torch.testing.assert_close(logprob_T, expected_T, atol=1e-4, rtol=0)
    assert (flat_gradient(model) - gradient).norm() <= 1e-4 * gradient.norm() + 1e-6


PROMPTS = [prompt.tokens for prompt in toy_prompts(5)]


def requests(new_tokens=14, **options):
    return [Request(key, PROMPTS[key % 5], new_tokens, **options) for key in range(15)]


def shaken(model):
    """A new model's norms are all ones and its biases zeros, which would hide a misplaced one."""
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.3 * torch.randn_like(weight)
    return model


def largest_gap(engine, model):
    first = requests(3, pause=True)
    second = resumed(first, engine.extend(first), 12)
    with torch.no_grad():
        return max(
            (
                reference_logprobs(model, each.sequence, made.tokens).cpu()
                - torch.tensor(made.logprobs)
            )
            .abs()
            .max()
            for each, made in zip(second, engine.extend(second), strict=True)
        )
