"""RAP-Walk takes advantages from a pairwise judge, and discounts preferences that form cycles.

Source: "When Pairwise Preferences Cycle", arXiv 2610.20089. We know of no official code. The paper
trains video models; its use on text, and the judge `rules`, are ours. `walk: false` is the paper's
win-rate comparison, Pairwise-GRPO, and is the fair control: with the shipped judge an all-correct
group becomes a full-strength length penalty, with or without the walk.

The paper's symbols are in brackets.

Departures and guesses:
- The paper gives no `min_entropy`, `min_trust` or `max_trust`. Ours come from a third party's code.
- The stationary distribution is solved for, where the paper iterates.
- Standardising uses the population deviation, and gives zeros if that is below 1e-6. With a judge
  that sees only right and wrong, the result is GRPO's advantage times √(G / (G − 1)).
- The audit counts cycles of any length. The logged `third` says in which third of the budget a step
  begins.
- There is no allocation to carry over to `loss: pair`. That option keeps the judge's advantages and
  takes the rest of PAIR's loss: tokens summed, a constant denominator, no clipping.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import signature
from math import comb
from statistics import fmean

import numpy as np

from pair.core import usercode
from pair.core.problems import Problem
from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Judge, Sampler
from pair.core.sections import Probability
from pair.errors import UserError, require
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import Credit, GroupSettings

EPSILON = 1e-8
NOISE = 1e-6

CYCLE_MARGINS = {"cycle_share": 0.0, "cycle_share_025": 0.025, "cycle_share_050": 0.05}
NEAR_TIE = 0.1
SLACK = 1e-9


@dataclass
class RapWalkSettings(GroupSettings):
    judge: str = "rules"
    """`rules`, or `file.py:function`: the chance that (problem, first, second) favours `first`."""
    walk: bool = True
    """`false` trains on standardised win rates alone."""
    min_entropy: Probability = 0.8
    """ξ. The walk's distribution is flattened until it has this share of the largest entropy."""
    min_trust: Probability = 0.1
    """The walk's lowest weight when mixed with the win rates. A clearer judge gets a higher one."""
    max_trust: Probability = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.advantage == "standardised",
            f"advantage must stay standardised, since the judge sets it, not {self.advantage}",
        )
        require(
            self.min_trust <= self.max_trust,
            f"min_trust must not exceed max_trust ({self.max_trust}), not {self.min_trust}",
        )
        load_judge(self.judge)


class RapWalk(Method):
    title = "RAP-Walk"
    grades_whole_groups = True
    Settings = RapWalkSettings
    settings: RapWalkSettings

    def __init__(self, settings: RapWalkSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.judge = load_judge(settings.judge)

    @classmethod
    def needs_correctness(cls, settings: RapWalkSettings) -> bool:
        return settings.judge == "rules"

    @classmethod
    def describe_arm(cls, settings: RapWalkSettings, summary: str) -> str:
        return summary + " Here it uses plain win rates, and ignores cycles." * (not settings.walk)

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings = self.settings
        third = min(3, 1 + int(3 * sampler.progress))
        groups = sampler.take(settings.prompts)
        sampler.sample(groups, settings.group_size)

        judged = map(with_rewards_as_credit, groups) if settings.judge == "rules" else groups
        tables = list(map(preferences, sampler.judge_groups(self.judge, list(judged))))
        credits = []
        for group, win_RR in zip(groups, tables, strict=True):
            advantage_R = anchor_R = anchor(win_RR)
            if settings.walk:
                trust_range = settings.min_trust, settings.max_trust
                advantage_R = walk_advantages(win_RR, settings.min_entropy, trust_range)
            credits.append(Credit(group.rollouts, advantage_R, len(group.rollouts)))
            for rollout, base, final in zip(group.rollouts, anchor_R, advantage_R, strict=True):
                rollout.notes |= {"win_advantage": float(base), "advantage": float(final)}
        sampler.log(third=third, **audit(tables))
        return settings.make_loss().of_credits(credits, sampler.max_tokens)


def with_rewards_as_credit(group: Group) -> Group:
    """Credit stops at 0 and 1. Where rewards go further, their place in the group is the credit."""
    low, high = group.reward_R.min(), group.reward_R.max()
    if low == high or (low >= 0 and high <= 1):
        return group
    rollouts = [
        replace(each, grade=replace(each.grade, credit=(each.reward - low) / (high - low)))
        for each in group.rollouts
        if each.grade
    ]
    return Group(group.prompt, rollouts)


def rules(problem: Problem, first: Rollout, second: Rollout) -> float:
    """Prefers the correct answer, then more partial credit, then the shorter correct answer.

    Length never decides between wrong answers, since that would reward giving up.
    """
    assert first.grade and second.grade
    right = first.grade.status == "correct"
    if right != (second.grade.status == "correct"):
        return 0.95 if right else 0.05
    # Rounded, or 0.4 − 0.3 would count as more than 0.1.
    lead = round(first.grade.credit - second.grade.credit, 9)
    if abs(lead) > 0.1:
        return 0.75 if lead > 0 else 0.25
    saved = len(second.tokens) - len(first.tokens)
    if right and 10 * abs(saved) > max(len(first.tokens), len(second.tokens)):
        return 0.6 if saved > 0 else 0.4
    return 0.5


def load_judge(name: str) -> Judge:
    if name == "rules":
        return rules
    require(usercode.is_reference(name), f"judge must be rules or file.py:function, not {name!r}")
    try:
        judge = usercode.load(name)
    except UserError as error:
        raise UserError(f"judge cannot be loaded: {error}") from error
    try:
        signature(judge).bind("problem", "first", "second")
    except (TypeError, ValueError) as error:
        raise UserError(f"judge {name} must be a function of (problem, first, second)") from error
    return judge


def off_diagonal(table_RR: np.ndarray) -> np.ndarray:
    return table_RR[~np.eye(len(table_RR), dtype=bool)]


def standardise(value_R: np.ndarray) -> np.ndarray:
    """[z] Standardise, or return zeros if the spread is small enough to be rounding noise."""
    spread = value_R.std()
    if spread < NOISE:
        return np.zeros(len(value_R))
    return (value_R - value_R.mean()) / (spread + EPSILON)


def preferences(verdict_RR: np.ndarray) -> np.ndarray:
    """[W] The chance that i beats j, averaged over both orders of showing them."""
    win_RR = ((verdict_RR + 1 - verdict_RR.T) / 2).clip(NOISE, 1 - NOISE)
    np.fill_diagonal(win_RR, 0)
    return win_RR


def anchor(win_RR: np.ndarray) -> np.ndarray:
    """[A] Standardised win rates."""
    return standardise(win_RR.sum(1) / max(1, len(win_RR) - 1))


def clarity(win_RR: np.ndarray) -> np.ndarray:
    """[c] One minus each comparison's entropy in bits. The diagonal means nothing."""
    win_RR = win_RR.clip(NOISE, 1 - NOISE)
    return (1 + win_RR * np.log2(win_RR) + (1 - win_RR) * np.log2(1 - win_RR)).clip(0)


def inconsistency(win_RR: np.ndarray) -> np.ndarray:
    """[Lraw] The mean size of the log-odds summed round each triangle through a rollout."""
    size = len(win_RR)
    log_RR = np.log(win_RR + np.eye(size))
    odds_RR = log_RR - log_RR.T
    # A triple that repeats a rollout sums to zero, so it needs no mask.
    total_R = np.array([np.abs(row[:, None] + odds_RR - row).sum() for row in odds_RR])
    return total_R / max(1, (size - 1) * (size - 2))


def transitions(win_RR: np.ndarray) -> np.ndarray:
    """[T] The walk's transition matrix, which moves from loser to winner.

    It favours strong, consistent rollouts and clear verdicts.
    """
    pull_R = np.exp(anchor(win_RR) - standardise(inconsistency(win_RR)))
    move_RR = win_RR.T * pull_R * (clarity(win_RR) + EPSILON) ** 0.25
    return move_RR / move_RR.sum(1, keepdims=True)


def stationary(move_RR: np.ndarray) -> np.ndarray:
    """[π] The walk's stationary distribution.

    It is solved directly, since with one clear winner the walk nearly alternates and mixes slowly.
    """
    identity_RR = np.eye(len(move_RR))
    system_RR = move_RR.T - identity_RR
    system_RR[-1] = 1
    return np.linalg.solve(system_RR, identity_RR[-1]).clip(1e-300)


def tempered(visit_R: np.ndarray, power: float) -> np.ndarray:
    """[q] The distribution raised to `power`, and normalised."""
    return visit_R**power / (visit_R**power).sum()


def tempering_power(visit_R: np.ndarray, min_entropy: float) -> float:
    """[a] The largest power in [0, 1] that leaves enough entropy."""

    def passes(power: float) -> bool:
        share_R = tempered(visit_R, power)
        return bool(-share_R @ np.log(share_R) >= min_entropy * np.log(len(visit_R)))

    if passes(1.0):
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low


def proposal(win_RR: np.ndarray, min_entropy: float) -> np.ndarray:
    """[g] The walk's advantages: the tempered stationary distribution, scaled and centred."""
    visit_R = stationary(transitions(win_RR))
    return len(win_RR) * tempered(visit_R, tempering_power(visit_R, min_entropy)) - 1


def walk_advantages(
    win_RR: np.ndarray, min_entropy: float, trust_range: tuple[float, float]
) -> np.ndarray:
    if len(win_RR) < 3:
        return anchor(win_RR)
    trust = np.clip(off_diagonal(clarity(win_RR)).mean(), *trust_range)
    return standardise((1 - trust) * anchor(win_RR) + trust * proposal(win_RR, min_entropy))


def edges(win_RR: np.ndarray, margin: float) -> np.ndarray:
    return win_RR > 0.5 + margin + SLACK


def has_cycle(win_RR: np.ndarray, margin: float) -> bool:
    """Remove unbeaten rollouts repeatedly. Some remain only if there is a cycle."""
    edge_RR = edges(win_RR, margin)
    while not (beaten_R := edge_RR.any(0)).all():
        edge_RR = edge_RR[np.ix_(beaten_R, beaten_R)]
    return len(edge_RR) > 0


def triangle_density(win_RR: np.ndarray) -> float:
    edge_RR = edges(win_RR, 0.0).astype(float)
    return float(np.trace(edge_RR @ edge_RR @ edge_RR)) / 3 / max(1, comb(len(win_RR), 3))


def audit(tables: Sequence[np.ndarray]) -> dict[str, float]:
    """Means over groups.

    `inconsistency_peak` covers only inconsistent groups, and may be absent.
    """
    columns = {
        name: fmean(has_cycle(win_RR, margin) for win_RR in tables)
        for name, margin in CYCLE_MARGINS.items()
    }
    columns["triangle_density"] = fmean(map(triangle_density, tables))
    columns["clarity"] = fmean(off_diagonal(clarity(win_RR)).mean() for win_RR in tables)
    columns["near_ties"] = fmean(
        np.mean(np.abs(off_diagonal(win_RR) - 0.5) <= NEAR_TIE + SLACK) for win_RR in tables
    )
    peaks = [row.max() / row.mean() for row in map(inconsistency, tables) if row.mean() >= NOISE]
    return columns | ({"inconsistency_peak": fmean(peaks)} if peaks else {})
