from itertools import combinations, permutations

import numpy as np
import pytest
from support.models import Toy, builtin_actor, make_method, toy_prompts

from pair.core.problems import Grade
from pair.core.rollouts import Rollout
from pair.errors import UserError
from pair.methods import rap_walk
from pair.methods.rap_walk import RapWalkSettings, audit, has_cycle, rules

TRUST = (0.1, 0.5)


def table(size, upper):
    verdicts = np.zeros((size, size))
    for (i, j), chance in zip(combinations(range(size), 2), upper, strict=True):
        verdicts[i, j], verdicts[j, i] = chance, 1 - chance
    return rap_walk.preferences(verdicts)


def near(expected):
    return pytest.approx(expected, abs=1e-4)


def rollout(right, credit, length):
    grade = Grade(float(right), "correct" if right else "wrong", credit)
    return Rollout(toy_prompts(1)[0], 0, [1] * length, grade=grade)


WINS = table(4, [0.8, 0.3, 0.9, 0.7, 0.6, 0.85])


def test_every_stage_of_the_walk():
    visits = rap_walk.stationary(rap_walk.transitions(WINS))
    assert rap_walk.anchor(WINS) == near([0.9556, 0, 0.6689, -1.6246])
    assert rap_walk.inconsistency(WINS) == near([1.5988, 1.8876, 2.1891, 1.2973])
    assert visits == near([0.4400, 0.1841, 0.2670, 0.1089])
    assert rap_walk.proposal(WINS, 0.8) == near([0.7601, -0.2636, 0.0680, -0.5645])
    assert [rap_walk.tempering_power(visits, floor) for floor in (0.8, 0.95)] == near([1, 0.7479])
    assert rap_walk.walk_advantages(WINS, 0.8, TRUST) == near([1.0543, -0.0748, 0.6064, -1.5859])
    assert rap_walk.walk_advantages(WINS, 0.95, TRUST) == near([1.0263, -0.0543, 0.6256, -1.5976])


def test_audit():
    assert has_cycle(WINS, 0.05) and not has_cycle(WINS, 0.25)
    shares = {"cycle_share": 1, "cycle_share_025": 1, "cycle_share_050": 1}
    others = {"triangle_density": 1 / 4, "near_ties": 1 / 6, "clarity": 0.2443}
    assert audit([WINS]) == near(shares | others | {"inconsistency_peak": 2.1891 / 1.7432})


def test_cycles_of_any_length_match_enumeration():
    draws = np.random.default_rng(0)
    loops = [loop for size in (3, 4, 5) for loop in permutations(range(5), size)]
    for _ in range(60):
        wins = table(5, draws.choice([0.2, 0.5, 0.8], 10))
        found = any(all(wins[at[k - 1], at[k]] > 0.6 for k in range(len(at))) for at in loops)
        assert has_cycle(wins, 0.05) == found


def test_degenerate_groups():
    assert rap_walk.walk_advantages(table(3, [0.8, 0.2, 0.8]), 0.8, TRUST).tolist() == [0, 0, 0]
    assert rap_walk.walk_advantages(table(4, [0.5] * 6), 0.8, TRUST).tolist() == [0] * 4
    assert rap_walk.walk_advantages(table(1, []), 0.8, TRUST).tolist() == [0]
    assert rap_walk.walk_advantages(table(2, [0.7]), 0.8, TRUST) == near([1, -1])


@pytest.mark.parametrize("size", [3, 4, 5, 8, 12, 16])
@pytest.mark.parametrize("margin", [0.45, 0.5])
def test_binary_rewards_give_grpo(size, margin):
    for right in range(1, size):
        rewards = (np.arange(size) < right).astype(float)
        wins = rap_walk.preferences(0.5 + margin * (rewards[:, None] - rewards))
        expected = (rewards - rewards.mean()) / rewards.std()
        assert rap_walk.walk_advantages(wins, 0.8, TRUST) == pytest.approx(expected, abs=1e-6)


def test_a_judge_with_one_scale_is_consistent():
    skill = np.random.default_rng(0).normal(size=6)
    wins = rap_walk.preferences(1 / (1 + np.exp(skill - skill[:, None])))
    assert rap_walk.inconsistency(wins).max() < 1e-12
    assert "inconsistency_peak" not in audit([wins])


def test_advantages_are_standardised_and_ignore_the_order_of_rollouts():
    draws = np.random.default_rng(1)
    for size in draws.integers(3, 13, 40):
        wins, order = rap_walk.preferences(draws.random((size, size))), draws.permutation(size)
        result = rap_walk.walk_advantages(wins, 0.8, TRUST)
        assert [result.mean(), result.std()] == near([0, 1])
        assert rap_walk.walk_advantages(wins[np.ix_(order, order)], 0.8, TRUST) == near(
            result[order]
        )


@pytest.mark.parametrize(
    ("better", "worse", "chance"),
    [
        ((True, 1, 50), (False, 0.9, 5), 0.95),
        ((False, 0.5, 50), (False, 0.3, 5), 0.75),
        ((False, 0.4, 5), (False, 0.3, 50), 0.5),
        ((True, 1, 44), (True, 1, 50), 0.6),
        ((True, 1, 45), (True, 1, 50), 0.5),
    ],
)
def test_rules(better, worse, chance):
    assert rules(None, rollout(*better), rollout(*worse)) == chance
    assert rules(None, rollout(*worse), rollout(*better)) == pytest.approx(1 - chance)


@pytest.fixture
def judges(tmp_path):
    path = tmp_path / "judges.py"
    path.write_text(
        "def longer(problem, a, b): return float(len(a.tokens) > len(b.tokens))\n"
        "def broken(problem, a, b): return float('nan')\n"
        "def unary(a): return 0.5\n"
        "number = 3\n"
    )
    return path


def test_a_judge_from_a_file(judges):
    toy = Toy()
    toy.step(toy.method("rap_walk", prompts=1, group_size=8, judge=f"{judges}:longer", walk=False))
    rollouts = toy.sampler.groups[0].rollouts
    lengths = np.array([len(each.tokens) for each in rollouts])
    net_wins = np.sign(lengths[:, None] - lengths).sum(1)
    assert [each.notes["advantage"] for each in rollouts] == near(net_wins / net_wins.std())
    assert toy.sampler.ledger.judge_calls == 8 * 7
    with pytest.raises(UserError, match="judge must return"):
        toy.step(toy.method("rap_walk", prompts=1, judge=f"{judges}:broken"))


@pytest.mark.parametrize("name", ["rule", "{}.py:longer", "{}:absent", "{}:unary", "{}:number"])
def test_rejected_judges(judges, name):
    with pytest.raises(UserError, match=r"^judge"):
        RapWalkSettings(judge=name.format(judges))


@pytest.mark.parametrize(
    "bad", [{"min_entropy": 2}, {"min_trust": 0.6}, {"max_trust": -1}, {"advantage": "rloo"}]
)
def test_rejected_settings(bad):
    with pytest.raises(UserError, match=f"^{next(iter(bad))}"):
        RapWalkSettings(**bad)


def test_each_step_logs_its_third():
    toy = Toy(max_tokens=1, budget=24)
    method, thirds = toy.method("rap_walk", prompts=1, group_size=4), []
    while toy.sampler.progress < 1:
        toy.step(method)
        thirds.append(toy.sampler.metrics["third"])
    assert thirds == [1, 1, 2, 2, 3, 3]


def test_a_real_run_tells_apart_rollouts_with_equal_rewards():
    _, sampler, context = builtin_actor(pool=4)
    sampler.begin_step()
    (batch,) = make_method("rap_walk", context).step(sampler)
    notes = [each.notes for group in sampler.groups for each in group.rollouts]
    trained = [16 * sample.advantage_T.sum() for sample in batch.samples]
    assert trained == pytest.approx([each["advantage"] for each in notes])
    assert max(abs(each["advantage"] - each["win_advantage"]) for each in notes) > 0.01
    assert any(
        a.reward == b.reward and abs(a.notes["advantage"] - b.notes["advantage"]) > 0.1
        for group in sampler.groups
        for a, b in combinations(group.rollouts, 2)
    )
    assert sampler.metrics["cycle_share"] == 0 < sampler.metrics["clarity"]


@pytest.mark.parametrize("verdict", [None, "yes"])
def test_a_judge_that_returns_no_number_is_one_line(verdict):
    sampler = Toy(max_tokens=2).sampler
    sampler.sample(groups := sampler.take(1), 2)
    with pytest.raises(UserError, match="must return a number"):
        sampler.judge(lambda *_: verdict, groups[0])
