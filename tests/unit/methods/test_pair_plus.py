"""PAIR+ against the exact gradient of a policy that is small enough to enumerate."""

from dataclasses import asdict, replace
from itertools import product
from math import exp, prod
from operator import methodcaller
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.models import (
    END,
    RuleGrader,
    Toy,
    flat_gradient,
    letters,
    reference_logprobs,
    tiny_model,
)

from pair.core.engine import Continuation, Ending, TokenStats
from pair.core.problems import Grade
from pair.core.sections import build_section
from pair.errors import UserError
from pair.methods.pair_plus import credit
from pair.methods.pair_plus import method as pair_plus
from pair.methods.pair_plus.regression import MEMORY, RIDGE, Regression

CAP = 3
RESPONSES = [
    tokens
    for length in range(1, CAP + 1)
    for tokens in product(range(3), repeat=length)
    if END not in tokens[:-1] and (tokens[-1] == END or length == CAP)
]


def reward(text):
    return (text.count("b") + 2 * text.endswith("c")) / 4


def wide_reward(text):
    return (-3.0, 0.5, 2.0, 7.5, -3.0)[round(4 * reward(text))]


class Enumerated:
    """Stands in for the engine, and knows each response's probability and its tokens' scores."""

    prefill_tokens = 0

    def __init__(self, reward=reward):
        self.reward = reward
        model = tiny_model(vocab_size=3, hidden_size=8, num_hidden_layers=1, initializer_range=0.4)
        self.toy = Toy(RuleGrader(reward), max_tokens=CAP, pool=1, model=model)
        prompt = self.toy.prompts[0]
        self.toy.prompts[0] = type(prompt)(prompt.problem, (1, 2))
        self.toy.sampler._engine = self
        self.logprobs, self.scores = {}, {}
        for response in RESPONSES:
            logprob_T = reference_logprobs(model, (1, 2), response)
            self.logprobs[response] = logprob_T.tolist()
            rows = [
                (each.backward(retain_graph=True), flat_gradient(model))[1] for each in logprob_T
            ]
            self.scores[response] = torch.stack(rows).double().numpy()

    def extend(self, requests):
        return [
            Continuation(list(each), self.logprobs[each], Ending.EOS if each[-1] == END else None)
            for each in self.script
        ]

    def release(self):
        pass

    def chance(self, response):
        return exp(sum(self.logprobs[response]))

    def true_gradient(self):
        rewards = map(self.reward, letters(RESPONSES))
        pairs = zip(RESPONSES, rewards, strict=True)
        return sum(self.chance(each) * value * self.scores[each].sum(0) for each, value in pairs)

    def mean_gradient(self, state, **settings):
        """Over every pair of responses, so that one leaking into the other's baseline shows."""
        settings = {"history": False, "candidates": 1, "thinning": False} | settings
        method, total = self.toy.method("pair_plus", prompts=1, group_size=2, **settings), 0
        for self.script in product(RESPONSES, repeat=2):
            method.load_state_dict(state)
            (minibatch,) = self.toy.step(method)
            step = sum(
                sample.advantage_T @ self.scores[tuple(sample.exchange.response)]
                for sample in minibatch.samples
            )
            total += prod(map(self.chance, self.script)) * step / minibatch.denominator
        return CAP * total


@pytest.fixture(scope="module")
def policy():
    return Enumerated()


def bad_heads(features):
    """Confident, and fitted to nothing that is true."""
    draws, state = np.random.default_rng(0), {}
    for name, level in zip(credit.REGRESSIONS, (0.7, 0.3, 0.6), strict=True):
        regression, slope_F = Regression(rollouts=1e6), draws.normal(0, 0.1, features)
        feature_NF = draws.normal(size=(50, 1, features))
        regression.add((each, np.ones(1), level + each @ slope_F) for each in feature_NF)
        state[name] = vars(regression)
    return state


def bad_history():
    """Bad heads, and records that make the prompt `toy-0` look far more doubtful than `other`."""
    regression = Regression(rollouts=1e6)
    feature_NF = np.random.default_rng(1).random((50, 1, 4))
    regression.add((each, np.ones(1), each[0, 0]) for each in feature_NF)
    records = {"toy-0": [[2, 1], [5, 2]], "other": [[2, 0.2], [5, 1]]}
    return bad_heads(15) | {"history": {"records": records, "regression": vars(regression)}}


def relative_error(policy, state, **settings):
    truth = policy.true_gradient()
    return np.linalg.norm(policy.mean_gradient(state, **settings) - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("state", "settings"),
    [
        ({name: {} for name in credit.REGRESSIONS}, {}),
        (bad_heads(12), {}),
        (bad_heads(12), {"rollouts_per_prompt": 2}),
        (bad_heads(0), {"baseline": "constant"}),
        (bad_history(), {"history": True}),
        (bad_history(), {"history": True, "rollouts_per_prompt": 2}),
    ],
    ids=["untrained", "bad", "bad, two a prompt", "bad constant", "history", "history, two"],
)
def test_its_mean_is_the_true_gradient(policy, state, settings):
    assert sum(map(policy.chance, RESPONSES)) == pytest.approx(1)
    assert relative_error(policy, state, **settings) < 1e-5


@pytest.fixture(scope="module")
def wide_policy():
    return Enumerated(wide_reward)


UNTRAINED = {name: {} for name in credit.REGRESSIONS}
WIDE = {"recent_rewards": [-3.0, 2.0]}


@pytest.mark.parametrize(
    ("state", "settings"),
    [
        (UNTRAINED | {"history": {}}, {"history": True}),
        (UNTRAINED, {"baseline": "constant"}),
        (bad_heads(12), {"rollouts_per_prompt": 2}),
        (bad_heads(12) | WIDE, {"rollouts_per_prompt": 2}),
        (bad_history() | WIDE, {"history": True, "rollouts_per_prompt": 2}),
        (bad_history() | {"recent_rewards": [2.0]}, {"history": True}),
    ],
    ids=["first", "first constant", "range unseen", "part seen", "history", "flat so far"],
)
def test_its_mean_is_the_true_gradient_for_rewards_of_any_range(wide_policy, state, settings):
    assert {-3, 2, 7.5} < set(map(wide_reward, letters(RESPONSES)))
    assert relative_error(wide_policy, state, **settings) < 1e-5


def test_the_enumeration_sees_a_first_baseline_that_reads_its_own_reward(wide_policy, monkeypatch):
    monkeypatch.setattr(pair_plus, "first_baselines", lambda each: [each.mean()] * len(each))
    assert relative_error(wide_policy, UNTRAINED) > 0.01


def noise_by_step(slope, shift):
    """Σ (advantage × score)² in each step, in the unit of the reward before it was changed."""
    toy = Toy(RuleGrader(lambda text: shift + slope * (text[:1] >= "g")), max_tokens=4, pool=16)
    method, found = toy.method("pair_plus", prompts=4, group_size=16, thinning=False), []
    for _ in range(6):
        (minibatch,) = toy.step(method)
        terms = [each.advantage_T * np.expm1(each.logprob_T) for each in minibatch.samples]
        found.append(np.square(np.concatenate(terms) / slope).sum())
    return np.array(found)


@pytest.mark.parametrize(("slope", "shift"), [(10.5, -3), (1, 1000), (500, -500), (0.01, -7)])
def test_an_affine_change_of_the_reward_adds_no_noise_from_the_first_step_on(slope, shift):
    assert (noise_by_step(slope, shift) < 1.15 * noise_by_step(1, 0)).all()


def test_choosing_between_two_prompts_gives_the_mean_of_their_true_gradients():
    policy = Enumerated()
    toy, first = policy.toy, policy.toy.prompts[0]
    toy.prompts.append(replace(first, problem=replace(first.problem, id="other")))
    # The second prompt pays half as much, so its gradient is half of the first's.
    toy.sampler._grader.grade = lambda problems, texts: [
        Grade(reward(text) / (1 + (problem.id == "other")), "wrong", 0)
        for problem, text in zip(problems, texts, strict=True)
    ]
    method = toy.method(
        "pair_plus", prompts=1, group_size=1, history=True, candidates=2, thinning=False
    )
    total, logged = 0, {}
    for offset, response in product((0.0, 0.999), RESPONSES):
        toy.sampler._taken, policy.script = 0, [response]
        toy.sampler.random = lambda purpose, at=offset: SimpleNamespace(random=lambda: at)
        method.load_state_dict(bad_history())
        (minibatch,) = toy.step(method)
        (rollout,) = (each for group in toy.sampler.groups for each in group.rollouts)
        logged[rollout.prompt.id] = rollout.inclusion_probability
        step = minibatch.samples[0].advantage_T @ policy.scores[response] / minibatch.denominator
        total += rollout.inclusion_probability * policy.chance(response) * step

    assert logged["toy-0"] > 0.6
    assert sum(logged.values()) == pytest.approx(1)
    np.testing.assert_allclose(CAP * total, 0.75 * policy.true_gradient(), atol=1e-6)


def test_the_enumeration_sees_a_baseline_that_reads_its_own_token(policy, monkeypatch):
    honest = credit.token_features
    monkeypatch.setattr(credit, "token_features", lambda *each: np.roll(honest(*each), -1, 0))
    assert relative_error(policy, bad_heads(12)) > 0.01


def test_the_enumeration_sees_a_control_variate_whose_mean_is_not_zero(policy, monkeypatch):
    scorer = policy.toy.sampler._scorer
    honest = scorer.token_stats

    def overconfident(exchanges):
        return [each._replace(chance_T=each.chance_T**0.5) for each in honest(exchanges)]

    monkeypatch.setattr(scorer, "token_stats", overconfident)
    assert relative_error(policy, bad_heads(12)) > 0.01


def test_credit_for_a_slip_between_two_greedy_tokens_worked_by_hand(monkeypatch):
    monkeypatch.setattr(credit, "SMALLEST_FORECAST", 0)
    rollout = SimpleNamespace(reward=1.0, logprobs=np.log([0.5, 0.1, 0.6]))
    reading = TokenStats(None, np.array([0.5, 0.8, 0.6]), np.array([True, False, True]))
    forecasts = np.array([[0.6, 0.8, 0.9], [0.4, 0.2, 0.4], [0.3, 0.3, 0.2]])
    advantage_T, examples = credit.credit(rollout, reading, None, *forecasts)

    # intact is 1, 1, 0.25; control 0.1, −0.48, 0.05; the mixture 0.5, 0.32, 0.6.
    np.testing.assert_allclose(advantage_T, [1 + 0.43 - 0.5, 1 - 0.05 - 0.32, 1 - 0.15 - 0.15])
    weights = [[0.5, 0, 0.4 / 16], [0, 1, 0], [0, 0, (0.75 * 0.4) ** 2]]
    np.testing.assert_allclose([each[1] for each in examples], weights)
    np.testing.assert_allclose([each[2][2] for each in examples], [4, 4, 0.85 / 0.75])


def learned_noise(draw, steps):
    """Σ (advantage × score)² in a last batch, over that of the best constant in hindsight."""
    draws = np.random.default_rng(0)
    regressions = {name: Regression() for name in credit.REGRESSIONS}
    for _ in range(steps):
        rollouts, readings = [], []
        for _ in range(128):
            chance_T, took_T, value = draw(draws)
            logprob_T = np.log(np.where(took_T, chance_T, 1 - chance_T))
            rollouts.append(SimpleNamespace(logprobs=logprob_T, reward=value))
            readings.append(TokenStats(draws.normal(size=(len(took_T), 4)), chance_T, took_T))
        advantages = credit.advantages_then_learn(
            regressions, rollouts, methodcaller("__call__", range(128), readings), np.zeros(128)
        )
    square_RT = np.expm1([each.logprobs for each in rollouts]) ** 2
    reward_R, square_R = np.array([each.reward for each in rollouts]), square_RT.sum(1)
    constant = np.average(reward_R, weights=square_R)
    return (np.square(advantages) * square_RT).sum() / (square_R @ (reward_R - constant) ** 2)


def test_a_slip_is_not_held_against_the_tokens_before_it():
    def only_the_last_choice_counts(draws):
        chance_T = np.array([0.6] * 9 + [0.7])
        took_T = draws.random(10) < chance_T
        return chance_T, took_T, float(took_T[-1])

    # No baseline could get below 0.9 here, since nothing before the last token tells of it.
    assert learned_noise(only_the_last_choice_counts, steps=12) < 0.6


@pytest.mark.parametrize("steps", [2, 4])
def test_long_responses_whose_tokens_tell_nothing_are_no_noisier_than_with_a_constant(steps):
    def coin_flips(draws):
        chance_T = draws.uniform(0.5, 1, 1000)
        return chance_T, draws.random(1000) < chance_T, float(draws.random() < 0.6)

    assert learned_noise(coin_flips, steps) < 1.1


def test_the_regression_is_a_weighted_ridge_that_forgets():
    draws, regression = np.random.default_rng(1), Regression()
    feature_NF, weight_N = draws.normal(2, [1, 50], (400, 2)), draws.random(400)
    reward_N = feature_NF[:, 0] + draws.normal(size=400)
    for part in (slice(300), slice(300, None)):
        regression.add(
            zip(feature_NF[part, None], weight_N[part, None], reward_N[part], strict=True)
        )

    kept = np.exp(-100 / MEMORY)
    weight_N[:300] *= kept
    spread_F = np.cov(feature_NF.T, aweights=weight_N, ddof=0).diagonal()
    penalty_FF = np.diag(np.sqrt(RIDGE / (300 * kept + 100) * spread_F))
    root_N = np.sqrt(weight_N / weight_N.sum())
    design = np.block(
        [[root_N[:, None], root_N[:, None] * feature_NF], [np.zeros((2, 1)), penalty_FF]]
    )
    expected = np.linalg.lstsq(design, np.r_[root_N * reward_N, 0, 0])[0]
    np.testing.assert_allclose(np.r_[regression.coefficients(2)], expected, rtol=1e-6)


def test_the_constant_is_the_reward_weighted_by_the_squared_score():
    toy = Toy(max_tokens=4)
    method = toy.method("pair_plus", prompts=4, group_size=8, baseline="constant")
    toy.step(method)
    measured = [group.rollouts[0] for group in toy.sampler.groups[:: pair_plus.MEASURE_EVERY]]
    squares = []
    for rollout in measured:
        reference_logprobs(toy.model, *rollout.exchange).sum().backward()
        squares.append(flat_gradient(toy.model).square().sum().item())
    toy.step(method)
    expected = np.average([rollout.reward for rollout in measured], weights=squares)
    assert 0 < expected < 1
    assert toy.sampler.metrics["baseline"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"prompts": 1, "group_size": 5, "rollouts_per_prompt": 2}, "rollouts_per_prompt"),
        ({"history": True, "baseline": "constant"}, "history has no effect"),
        ({"history": False, "candidates": 2}, "candidates needs"),
        ({"baseline": "constant", "candidates": 2}, "candidates needs"),
        ({"history": True, "candidates": 0}, "candidates"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        Toy().method("pair_plus", **settings)


@pytest.mark.parametrize(
    ("given", "history", "candidates"),
    [
        ({}, True, 2),
        ({"history": True}, True, 2),
        ({"rollouts_per_prompt": 4}, True, 2),
        ({"candidates": 1}, True, 1),
        ({"history": False}, False, 1),
        ({"baseline": "constant"}, False, 1),
    ],
)
def test_history_and_candidates_are_on_wherever_they_can_act(given, history, candidates):
    settings = build_section(pair_plus.PairPlusSettings, given)
    stored = asdict(settings)
    assert (stored["history"], stored["candidates"]) == (history, candidates)
    assert build_section(pair_plus.PairPlusSettings, stored) == settings
    assert asdict(replace(settings, prompts=2)) == stored | {"prompts": 2}


def test_a_state_saved_without_history_names_the_setting_that_resumes_it():
    toy = Toy()
    state = toy.method("pair_plus", history=False).state_dict()
    with pytest.raises(UserError, match="saved with history=False"):
        toy.method("pair_plus").load_state_dict(state)
