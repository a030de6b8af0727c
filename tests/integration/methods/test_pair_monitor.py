"""PAIR's own step on a simulated policy whose chances and lengths are known.

A prefix's hidden state holds the truth, and each test's heads distort it in their own way.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, logit
from support.models import make_method, toy_prompts

from pair.core.engine import Ending
from pair.core.problems import Grade
from pair.core.rollouts import Group, Rollout
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import UserError
from pair.estimator import pair_advantages
from pair.estimator.variance import exact_variance
from pair.methods.base import Context
from pair.methods.pair.settings import PairSettings

PREFIX, CAP, STEPS = 12, 600, 80
(PROMPT,) = toy_prompts(1)
BUDGETS = ["prompt", "batch"]


class Simulation:
    """A sampler. Most of an outcome lies in its prompt, and accuracy and length drift upwards."""

    max_tokens, has_tools = CAP, False

    def __init__(self, seed, spread=2.5):
        self.draws, self.seed, self.spread, self.step = np.random.default_rng(seed), seed, spread, 0

    def begin_step(self):
        self.step += 1
        self.metrics, self.fates = {}, {}

    def take(self, count):
        self.groups = [Group(PROMPT) for _ in range(count)]
        return self.groups

    def start(self, groups, size):
        normal, progress = self.draws.normal, self.step / STEPS
        for group in groups:
            logit_R = 2 * progress - 1 + self.spread * (normal() + 0.3 * normal(size=size))
            log_cost_R = 4.2 + 0.4 * progress + 0.3 * normal() + 0.3 * normal(size=size)
            reward_R = self.draws.random(size) < expit(logit_R)
            suffix_R = np.ceil(self.draws.gamma(16, np.exp(log_cost_R) / 16)).clip(1, CAP - PREFIX)
            state_RH = np.column_stack([logit_R, log_cost_R, normal(size=(size, 2))])
            group.rollouts = [Rollout(PROMPT, 0, state_H=state_H) for state_H in state_RH]
            fates = zip(reward_R * 1.0, suffix_R.astype(int), strict=True)
            self.fates.update(zip(group.rollouts, fates, strict=True))
        return list(self.fates)

    def extend(self, rollouts, tokens=None):
        for each in rollouts:
            each.tokens += [1] * (tokens or self.fates[each][1])
            each.ending = None if tokens else Ending.EOS

    def grade(self, rollouts):
        for each in filter(lambda each: each.finished, rollouts):
            reward = self.fates[each][0]
            each.grade = Grade(reward, "correct" if reward else "wrong", reward)

    def random(self, purpose):
        return np.random.default_rng([self.seed, self.step])

    def log(self, **metrics):
        self.metrics |= metrics

    def table(self, read):
        return np.array([[read(each) for each in group.rollouts] for group in self.groups])


def true(truth_R, noise_R):
    return truth_R


def pair_with(success=true, cost=true, **settings):
    """`success` gives a head's logit, and `cost` its log cost, from the truth and normal noise."""
    settings = {"prompts": 8, "prefix_tokens": PREFIX} | settings
    method = make_method("pair", Context(0, CAP, []), warmup_steps=0, monitor_every=0, **settings)
    method.heads = SimpleNamespace(
        predict=lambda RH: (expit(success(RH[:, 0], RH[:, 2])), np.exp(cost(RH[:, 1], RH[:, 3]))),
        update=lambda examples, candidates: None,
        state_dict=lambda: None,
    )
    return method


def run(method, sampler, steps=STEPS):
    """Each step's metrics and arrays, by name."""
    rows = []
    for _ in range(steps):
        sampler.begin_step()
        method.step(sampler)
        readers = {
            "probability": lambda each: each.inclusion_probability,
            "predicted_correct": lambda each: each.notes["predicted_correct"],
            "predicted_cost": lambda each: each.notes["predicted_cost"],
            "chance": lambda each: expit(each.state_H[0]),
            "tokens": lambda each: len(each.tokens),
            "reward": lambda each: sampler.fates[each][0],
            "suffix": lambda each: sampler.fates[each][1],
        }
        rows.append(sampler.metrics | {name: sampler.table(read) for name, read in readers.items()})
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in rows[-1]}


def selection_noise(log):
    """The exact variance that selection adds if scores are orthonormal, times the tokens spent."""
    reward_PR, probability_PR = (log[name].reshape(-1, 16) for name in ("reward", "probability"))
    noise = sum(map(exact_variance, reward_PR, probability_PR, [np.eye(16)] * len(reward_PR)))
    return noise * (log["probability"] * log["suffix"]).sum()


HARMLESS = {
    "calibrated": {},
    "stale intercept": {"success": lambda truth, _: truth - 2.5},
    "stale lengths": {"cost": lambda truth, _: truth - 0.7},
    "overconfident": {"success": lambda truth, _: 2.5 * truth},
    "constant": {"success": lambda truth, _: 0 * truth - 1, "cost": lambda truth, _: 0 * truth + 4},
    "uninformative": {
        "success": lambda _, noise: 0.4 * noise - 1,
        "cost": lambda _, noise: 0.2 * noise + 4,
    },
}


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("heads", HARMLESS)
def test_harmless_heads_are_set_aside_on_under_a_twentieth_of_steps(heads, budget):
    for seed, prompts in enumerate((4, 8)):
        log = run(pair_with(**HARMLESS[heads], budget=budget, prompts=prompts), Simulation(seed))
        assert log["fallback"].mean() < 0.05


def test_without_the_monitor_a_stale_head_is_used_as_it_is_and_adds_noise():
    stale = HARMLESS["stale intercept"] | {"budget": "batch"}
    watched = run(pair_with(**stale), Simulation(0))
    raw = run(pair_with(**stale, monitor="none"), Simulation(0))
    assert raw["predicted_correct"] == pytest.approx(expit(logit(raw["chance"]) - 2.5))
    assert selection_noise(watched) < 0.85 * selection_noise(raw)


def test_recalibration_recovers_the_true_chances_and_lengths_from_an_uneven_sample():
    stale = {"success": lambda truth, _: 2 * truth - 2, "cost": lambda truth, _: 2 * truth - 5}
    log = run(pair_with(**stale, budget="batch", prompts=16), Simulation(0, spread=1.5))
    assert np.ptp(log["probability"][20:]) > 0.8
    assert np.abs(log["predicted_correct"] - log["chance"])[0].mean() > 0.15
    assert np.abs(log["predicted_correct"] - log["chance"])[20:].mean() < 0.04
    assert log["predicted_cost"][20:].sum() == pytest.approx(log["suffix"][20:].sum(), rel=0.06)


def surest_where_in_doubt(truth_R, noise_R):
    return -8 * np.sign(truth_R) * np.exp(-np.abs(truth_R) / 1.5)


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_confidently_wrong_head_is_caught_and_the_cost_head_is_kept(budget):
    wrong = {"success": surest_where_in_doubt, "budget": budget}
    watched = run(pair_with(**wrong), Simulation(0))
    unwatched = run(pair_with(**wrong, monitor="none"), Simulation(0))
    uniform = run(pair_with(design="uniform"), Simulation(0))
    assert watched["outcome_fallback"].mean() > 0.8
    assert not watched["cost_fallback"].any()
    assert selection_noise(watched) < selection_noise(uniform) < selection_noise(unwatched)
    aside = watched["outcome_fallback"]
    logs = (np.log(watched[name][aside]) for name in ("probability", "predicted_cost"))
    within = [(each - each.mean(axis=2, keepdims=True)).ravel() for each in logs]
    assert np.corrcoef(*within)[0, 1] < -0.95


def test_a_backward_cost_head_is_caught_and_the_other_is_kept():
    backward = {"cost": lambda truth, _: 13 - 2 * truth, "budget": "batch"}
    watched = run(pair_with(**backward), Simulation(0))
    unwatched = run(pair_with(**backward, fallback=False), Simulation(0))
    assert watched["cost_fallback"][3:].mean() > 0.9
    assert not watched["outcome_fallback"].any() and not unwatched["fallback"].any()
    uniform = run(pair_with(design="uniform"), Simulation(0))
    assert selection_noise(watched) < min(selection_noise(uniform), selection_noise(unwatched))


def test_a_head_that_goes_bad_is_set_aside_and_returns_once_it_is_mended():
    method, sampler = pair_with(budget="batch"), Simulation(0)
    sound = method.heads
    assert not run(method, sampler, 20)["fallback"].any()
    method.heads = pair_with(success=lambda truth, _: -truth).heads
    steps = run(method, sampler, 20)["outcome_fallback"]
    assert steps[12:].all()
    rows = [{"fallback": each, "outcome_fallback": each} for each in steps]
    assert method.health_warnings(rows) == [
        f"{steps.sum()} of 20 steps set aside the head that predicts success."
    ]
    method.heads = sound
    assert not run(method, sampler, 25)["fallback"][15:].any()


def test_a_step_is_designed_before_any_of_its_outcomes_and_weighted_by_that_design():
    """These two facts make the estimator unbiased, whatever the monitor has learnt."""

    class OtherFates(Simulation):
        def start(self, groups, size):
            rollouts = super().start(groups, size)
            if self.step == 10:
                self.fates = {each: (1 - reward, 7) for each, (reward, _) in self.fates.items()}
            return rollouts

    settings = HARMLESS["stale intercept"] | {"budget": "batch", "token_share": 0.49}
    first, second = (run(pair_with(**settings), kind(0), 11) for kind in (Simulation, OtherFates))
    np.testing.assert_array_equal(first["probability"][:10], second["probability"][:10])
    assert (first["probability"][10] != second["probability"][10]).any()

    method, sampler = pair_with(**settings), Simulation(0)
    run(method, sampler, 9)
    sampler.begin_step()
    (minibatch,) = method.step(sampler)
    done_PR = sampler.table(lambda each: each.finished)
    expected_PR = pair_advantages(first["reward"][9], first["probability"][9], done_PR) / 16
    assert [each.advantage_T[0] for each in minibatch.samples] == pytest.approx(
        expected_PR[done_PR]
    )


def test_recalibration_and_evidence_survive_a_save_and_load(tmp_path):
    settings = {"success": surest_where_in_doubt, "cost": lambda truth, _: truth - 0.7}
    expected = run(pair_with(**settings), Simulation(0), 40)
    first, second, sampler = pair_with(**settings), pair_with(**settings), Simulation(0)
    run(first, sampler, 35)
    write_tree(tmp_path / "state", first.state_dict())
    second.load_state_dict(read_tree(tmp_path / "state"))
    second.heads = first.heads
    resumed = run(second, sampler, 5)
    assert resumed["outcome_fallback"][0]
    np.testing.assert_equal(resumed, {name: each[35:] for name, each in expected.items()})


def test_predictions_that_are_not_finite_give_a_uniform_step_and_leave_no_trace():
    method, sampler = pair_with(token_share=0.49), Simulation(0)
    sound = method.heads
    run(method, sampler, 3)
    method.heads = pair_with(lambda truth, _: truth * np.nan, lambda truth, _: truth * np.nan).heads
    broken = run(method, sampler, 1)
    assert broken["design_failed"].all() and (broken["probability"] == 0.49).all()
    method.heads = sound
    assert not run(method, sampler, 3)["design_failed"].any()


@pytest.mark.parametrize("share", [0.3, 0.49])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"budget": "batch"},
        {"design": "uniform"},
        {"budget": "batch", "cost": lambda truth, noise: truth - 0.7 + 0.3 * noise},
    ],
)
def test_the_realised_share_of_full_groups_tokens_is_the_setting(settings, share):
    log = run(pair_with(**settings, token_share=share), Simulation(0))
    assert log["tokens"].sum() / (PREFIX + log["suffix"]).sum() == pytest.approx(share, abs=0.015)
    assert log["token_share"].mean() == pytest.approx(share, abs=0.015)


def test_a_share_that_the_prefixes_use_up_gives_the_floor_and_a_warning():
    method, sampler = pair_with(token_share=0.12), Simulation(0)
    assert run(method, sampler, 1)["probability"] == pytest.approx(0.1)
    assert method.health_warnings([sampler.metrics]) == [
        "1 of 1 steps could not keep to token_share; lower prefix_tokens or floor."
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"token_share": each}, "^token_share must") for each in (0, 0.05, 1.5, np.nan)),
        ({"token_share": 0.49, "fraction": 0.4}, "^fraction has no effect"),
        ({"monitor": "thresholds"}, "^monitor must be one of evidence, none"),
    ],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        PairSettings(**settings)
