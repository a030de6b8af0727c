"""The curve of PAIR's efficiency against its heads' quality, and the extended audit's sweeps."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest

from pair.analysis.audit.efficiency import Measure, Tally
from pair.analysis.audit.head_quality import head_quality_rows, posterior_mean
from pair.analysis.audit.selection import Population
from pair.estimator import continuation_probabilities, pair_advantages
from pair.study.config.arms import audited_arms
from pair.study.config.load import load_study


def simulated(prompts, size):
    """Pass rates differ widely between prompts. Gives the groups, their reference and scores."""
    draws, shape = np.random.default_rng(0), (prompts, size)
    rate_PR = draws.beta(0.3, 0.3, (prompts, 1)).repeat(size, axis=1)
    reward_PR, suffix_PR = (draws.random(shape) < rate_PR) * 1.0, draws.integers(20, 99, shape)
    score_PRK = draws.normal(size=(*shape, 12)) + 0.5 * reward_PR[..., None]
    gram_PRR = score_PRK @ score_PRK.transpose(0, 2, 1)
    cost_PR = suffix_PR * draws.lognormal(0, 0.2, shape)
    groups = Population(
        reward_PR, suffix_PR, np.full(shape, 8), rate_PR, cost_PR, gram_PRR, reward_PR == 1
    )
    advantage_PR = pair_advantages(reward_PR, np.ones(shape), np.ones(shape))
    mean_PK = np.einsum("pr,prk->pk", advantage_PR, score_PRK) / 777
    return groups, Measure(Tally(*[None] * 5, mean_PK, None, 0, 4, 0)), score_PRK


def curve(groups, reference, **changes):
    settings = {"batch": 16, "fraction": 0.5, "floor": 0.1, "seed": 0} | changes
    rows = head_quality_rows(groups, reference, **settings)
    return {(row["heads"], row["reliability"], row["budget"]): row for row in rows}


@pytest.mark.parametrize("heads", ["fitted", "oracle"])
def test_efficiency_matches_an_enumeration_of_every_selection(heads):
    groups, reference, score_PRK = simulated(30, 4)
    correct_PR, cost_PR = groups.predicted_correct_PR, groups.predicted_cost_PR
    if heads == "oracle":
        correct_PR, cost_PR = groups.reward_PR, groups.suffix_tokens_PR
    done_DR = np.array(list(product([False, True], repeat=4)))

    def work(probability_PR):
        means, squares = [], []
        for reward_R, pi_R, score_RK in zip(
            groups.reward_PR, probability_PR, score_PRK, strict=True
        ):
            chance_D = np.where(done_DR, pi_R, 1 - pi_R).prod(axis=1)
            gradient_DK = [pair_advantages(reward_R, pi_R, each) @ score_RK for each in done_DR]
            means.append(chance_D @ gradient_DK)
            squares.append(chance_D @ np.square(gradient_DK).sum(axis=1))
        signal = np.mean([first @ second for first, second in permutations(means, 2)])
        return (np.mean(squares) - signal) * (8 + probability_PR * groups.suffix_tokens_PR).sum()

    probability_PR = continuation_probabilities(correct_PR, cost_PR, cost_PR.sum(axis=1) / 2)
    row = curve(groups, reference)[heads, None, "prompt"]
    assert row["efficiency"] == pytest.approx(work(np.ones((30, 4))) / work(probability_PR))
    assert row["efficiency_low"] < row["efficiency"] < row["efficiency_high"]


@pytest.mark.parametrize("reliability", [0, 0.25, 0.75, 1])
def test_a_simulated_head_explains_as_much_of_a_normal_truth_as_it_is_reliable(reliability):
    truth_N, noise_N = np.random.default_rng(0).normal(size=(2, 2000))
    guess_N = posterior_mean(5 + 3 * truth_N, reliability, noise_N)
    error = np.mean((guess_N - 5 - 3 * truth_N) ** 2)
    assert 1 - error / np.var(3 * truth_N) == pytest.approx(reliability, abs=0.03)
    assert guess_N.var() / np.var(3 * truth_N) == pytest.approx(reliability, abs=0.03)


def test_skill_runs_from_nothing_to_all_and_pass_rates_pay_only_in_a_batch_budget():
    groups, reference, _ = simulated(96, 8)
    rows = curve(groups, reference)
    skills = [row["skill"] for key, row in rows.items() if key[1] is not None and "batch" in key]
    assert skills == sorted(skills)
    assert (skills[0], skills[-1]) == pytest.approx((0, 1))
    between = groups.reward_PR.mean(axis=1).var() / groups.reward_PR.var()
    assert rows["pass_rates", 1, "batch"]["skill"] == pytest.approx(between)

    def gain(budget):
        blind, knowing = (rows["pass_rates", each, budget]["efficiency"] for each in (0, 1))
        return knowing / blind

    assert gain("prompt") == pytest.approx(1)
    assert gain("batch") > 1.3


def test_finishing_everything_is_full_groups_and_equal_outcomes_give_no_curve():
    groups, reference, _ = simulated(20, 4)
    efficiencies = [row["efficiency"] for row in curve(groups, reference, fraction=1).values()]
    assert efficiencies == pytest.approx([1] * 22)
    assert not curve(
        replace(groups, reward_PR=groups.reward_PR - 5, correct_PR=groups.reward_PR > 1), reference
    )


def test_only_an_extended_audit_sweeps_the_batch_budget_and_the_cost_regulariser():
    def swept(**audit):
        arms = audited_arms(load_study({"arms": {"grpo": None}, "audit": audit}))
        return {each.arm.name: each for each in arms if each.sweep}

    plain, extended = swept(), swept(extended=True)
    assert {name: extended.pop(name) for name in plain} == plain
    found = {
        (each.sweep, each.arm.settings.budget, each.arm.settings.fraction, each.value)
        for each in extended.values()
        if getattr(each.arm.settings, each.sweep.partition(".")[2]) == each.value
    }
    assert found == {
        *(("pair_batch.fraction", "batch", each, each) for each in (0.25, 0.5, 0.75)),
        *(("pair.cost_weight", "prompt", 0.5, each) for each in (0, 4, 8, 16, 32)),
        *(("pair_batch.cost_weight", "batch", 0.5, each) for each in (0, 4, 8, 16, 32)),
    }
    assert not swept(extended=True, sweep=False)
