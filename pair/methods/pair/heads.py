"""Two small heads on the policy's hidden state, which predict success and the tokens remaining.

They share one hidden layer. A flag among the inputs tells a prompt's own state from a prefix's.
They are fitted before training, on finished rollouts of the starting policy, and then online.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pair.core.metered import MeteredSampler
from pair.core.storage.tensors import to_arrays, to_tensors
from pair.methods.pair.candidates import generate_prefixes

HIDDEN_UNITS = 128
LEARNING_RATE = 1e-3
COST_SMOOTHING = 0.9
FIT_STEPS = 300
FIT_BATCH = 512

# Enough to compare prefixes of one prompt, while most of the tokens go to new prompts.
ROLLOUTS_PER_PROMPT = 4
PROMPTS_PER_ROUND = 256
HELD_OUT_EVERY = 5
# Rounds shrink as the budget runs out, and the last few would cost much time for few examples.
ENOUGH_PROGRESS = 0.98

Round = list[np.ndarray]
"""One round's examples, as columns: state, success, cost, prompt-only flag and prompt number."""


@dataclass(frozen=True)
class Examples:
    """Training examples for the heads: hidden states whose outcomes are known."""

    state_RH: np.ndarray
    reward_R: np.ndarray
    cost_R: np.ndarray
    weight_R: np.ndarray
    """1/π, which makes up for the rollouts that were not finished."""
    prompt_only_R: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(*(column[rows] for column in vars(self).values()))


def head_loss(
    correct_R: Tensor, log_cost_R: Tensor, examples: Examples, candidates: int
) -> tuple[Tensor, Tensor]:
    """The Brier loss and the squared error in log cost.

    `candidates` includes unfinished rollouts.
    """
    reward_R, cost_R, weight_R = (
        torch.as_tensor(column, dtype=correct_R.dtype)
        for column in (examples.reward_R, examples.cost_R, examples.weight_R)
    )
    return (
        weight_R @ (correct_R - reward_R) ** 2 / candidates,
        weight_R @ (log_cost_R - cost_R.log()) ** 2 / candidates,
    )


class Heads:
    def __init__(self, hidden_size: int, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.output = nn.Linear(HIDDEN_UNITS, 2)
            self.network = nn.Sequential(
                nn.Linear(hidden_size + 1, HIDDEN_UNITS), nn.GELU(), self.output
            )
        # Untrained heads predict a constant, which makes π uniform.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.optimizer = torch.optim.Adam(self.network.parameters(), LEARNING_RATE, fused=True)
        self.hidden_size = hidden_size
        self.true_cost = self.raw_cost = 0.0
        """Running means of true and predicted cost.

        Fitting the log of the cost underestimates its mean. Their ratio corrects for that.
        """

    def forward(
        self, state_RH: np.ndarray, prompt_only: np.ndarray | bool
    ) -> tuple[Tensor, Tensor]:
        normal_RH = nn.functional.layer_norm(torch.tensor(state_RH).float(), [self.hidden_size])
        flag_R = torch.tensor(prompt_only).float().expand(len(state_RH))
        logit_R, log_cost_R = self.network(torch.column_stack([normal_RH, flag_R])).unbind(1)
        return logit_R.sigmoid(), log_cost_R

    @torch.no_grad()
    def predict(
        self, state_RH: np.ndarray, prompt_only: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        correct_R, log_cost_R = self.forward(state_RH, prompt_only)
        ratio = self.true_cost / self.raw_cost if self.raw_cost else 1.0
        return correct_R.double().numpy(), ratio * log_cost_R.double().exp().numpy()

    def update(self, examples: Examples, candidates: int) -> None:
        """One online step, taken after the predictions have been used."""
        if not len(examples.reward_R) or not np.isfinite(examples.state_RH).all():
            return
        if not self.raw_cost:
            self.start_at_means(examples)
        self.track_cost(examples, COST_SMOOTHING if self.raw_cost else 0.0)
        self.descend(examples, candidates)

    def fit(self, examples: Examples, held_out_R: np.ndarray) -> None:
        """Pretrain, and keep the weights that did best on the held-out examples."""
        self.start_at_means(examples)
        if held_out_R.any() and not held_out_R.all():
            train, check = examples[~held_out_R], examples[held_out_R]
            draws = np.random.default_rng(0)
            best, kept = np.inf, self.network.state_dict()
            for _ in range(FIT_STEPS):
                with torch.no_grad():
                    loss = self.loss(check, len(check.reward_R)).item()
                if loss < best:
                    best, kept = loss, copy.deepcopy(self.network.state_dict())
                batch = train[draws.permutation(len(train.reward_R))[:FIT_BATCH]]
                self.descend(batch, len(batch.reward_R))
            self.network.load_state_dict(kept)
        self.track_cost(examples, 0.0)

    def loss(self, examples: Examples, candidates: int) -> Tensor:
        predictions = self.forward(examples.state_RH, examples.prompt_only_R)
        return torch.add(*head_loss(*predictions, examples, candidates))

    @torch.enable_grad()
    def descend(self, examples: Examples, candidates: int) -> None:
        self.optimizer.zero_grad()
        self.loss(examples, candidates).backward()
        self.optimizer.step()

    @torch.no_grad()
    def start_at_means(self, examples: Examples) -> None:
        correct = np.average(examples.reward_R, weights=examples.weight_R).clip(0.01, 0.99)
        log_cost = np.average(np.log(examples.cost_R), weights=examples.weight_R)
        self.output.bias.copy_(torch.tensor([np.log(correct / (1 - correct)), log_cost]))

    @torch.no_grad()
    def track_cost(self, examples: Examples, smoothing: float) -> None:
        raw_R = self.forward(examples.state_RH, examples.prompt_only_R)[1].exp().numpy()
        true, raw = np.average([examples.cost_R, raw_R], axis=1, weights=examples.weight_R)
        self.true_cost += (1 - smoothing) * (float(true) - self.true_cost)
        self.raw_cost += (1 - smoothing) * (float(raw) - self.raw_cost)

    def state_dict(self) -> dict[str, Any]:
        return {
            "hidden_size": self.hidden_size,
            "network": to_arrays(self.network.state_dict()),
            "moments": to_arrays(list(self.optimizer.state.values())),
            "costs": [self.true_cost, self.raw_cost],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Heads":
        heads = cls(state["hidden_size"], seed=0)
        heads.network.load_state_dict(to_tensors(state["network"]))
        moments = dict(enumerate(to_tensors(state["moments"])))
        heads.optimizer.load_state_dict(heads.optimizer.state_dict() | {"state": moments})
        heads.true_cost, heads.raw_cost = state["costs"]
        return heads


def pretrain_heads(
    sampler: MeteredSampler, prefix_tokens: int, seed: int, prefix_turns: int | None = None
) -> Heads | None:
    """Spends at most the sampler's budget. Gives None if that does not cover one rollout."""
    rounds = []
    while rollouts_left(sampler):
        rounds.append(sample_round(sampler, prefix_tokens, prefix_turns))
    return fit_heads(rounds, seed)


def rollouts_left(sampler: MeteredSampler) -> int:
    """How many more rollouts fit in the budget if every one reaches the length cap."""
    room = (sampler.budget_tokens - sampler.ledger.generated_tokens) // sampler.max_tokens
    return room if room and sampler.progress < ENOUGH_PROGRESS else 0


def sample_round(
    sampler: MeteredSampler, prefix_tokens: int, prefix_turns: int | None = None
) -> Round:
    """Sample one round. Only the sampler's state links it to earlier ones, so a job can resume."""
    room = rollouts_left(sampler)
    sampler.begin_step()
    size = min(room, ROLLOUTS_PER_PROMPT)
    groups = sampler.take(min(room // size, PROMPTS_PER_ROUND))
    rollouts = sampler.start(groups, size)
    if sampler.has_tools:
        # An environment may give each rollout its own prompt. A turn's state is twice as wide.
        sampler.extend(rollouts, 0)
        start_RH = np.tile(np.array([each.state_H for each in rollouts]), 2 if prefix_turns else 1)
    else:
        start_RH = sampler.prompt_states(groups).repeat(size, axis=0)
    generate_prefixes(sampler, rollouts, prefix_tokens, prefix_turns)
    paused = {each: (each.state_H, len(each.tokens)) for each in rollouts if not each.finished}
    sampler.extend(rollouts)
    sampler.grade(rollouts)
    rows = []
    for place, (each, start_H) in enumerate(zip(rollouts, start_RH, strict=True)):
        number = 1 + place // size
        rows.append((start_H, each.success, len(each.tokens), True, number))
        if each in paused:
            state_H, length = paused[each]
            rows.append((state_H, each.success, len(each.tokens) - length, False, number))
    return [np.array(column) for column in zip(*rows, strict=True)]


def fit_heads(rounds: Sequence[Round], seed: int) -> Heads | None:
    if not rounds:
        return None
    *columns, turns = zip(*rounds, strict=True)
    state_RH, reward_R, cost_R, prompt_only_R = map(np.concatenate, columns)
    earlier = np.cumsum([0, *(turn_R[-1] for turn_R in turns[:-1])])
    prompt_R = np.concatenate([turn_R + n for turn_R, n in zip(turns, earlier, strict=True)])
    heads = Heads(state_RH.shape[1], seed)
    examples = Examples(state_RH, reward_R, cost_R, np.ones(len(cost_R)), prompt_only_R)
    heads.fit(examples, prompt_R % HELD_OUT_EVERY == 0)
    return heads
