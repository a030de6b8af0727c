"""The audit of methods' own code, on a tiny real model, against full gradients."""

from dataclasses import asdict, replace
from itertools import combinations, permutations

import numpy as np
import pytest
from support.models import (
    END,
    VOCABULARY,
    RuleGrader,
    flat_gradient,
    letters,
    read_letters,
    reference_logprobs,
    tiny_model,
)

from pair.analysis.audit.efficiency import Measure, find
from pair.analysis.audit.frozen import FrozenPolicy, NotAuditable, ReplaySampler
from pair.analysis.audit.head_quality import head_quality_rows
from pair.analysis.audit.replay import Auditor
from pair.analysis.audit.selection import predict_and_finish
from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.models.policy import Policy
from pair.core.engine import TokenSequence
from pair.core.problems import Problem, Prompt
from pair.methods import Sample
from pair.methods.pair.method import restore_heads
from pair.methods.registry import METHODS, method_class
from pair.methods.rloo import Rloo

POOL, CAP = 8, 4


def make_auditor(prompts=48, grader=None):
    model, draws = tiny_model(num_hidden_layers=1, initializer_range=0.05), np.random.default_rng(0)
    pool = [
        Prompt(
            Problem(str(index), "", "", features=(index % 5, index % 3)),
            (1 + index // 10, 1 + index % 10, int(draws.integers(1, VOCABULARY)), 1),
        )
        for index in range(2 * prompts)
    ]
    live = TransformersEngine(model, [END])
    frozen = FrozenPolicy(
        Policy(model),
        live,
        grader or RuleGrader(),
        read_letters,
        pool_size=POOL,
        max_tokens=CAP,
        seed=1,
    )
    frozen.restore(frozen.freeze(pool[:prompts]))
    return Auditor(frozen, pool[:prompts], pool[prompts:], warm_up_tokens=400)


def audit(auditor, **arms):
    """Each arm is a method and its settings."""
    arms = {"full": (Rloo, {})} | arms
    settings = {
        name: kind.Settings(**{"group_size": POOL} | own) for name, (kind, own) in arms.items()
    }
    tallies = {name: auditor.tally(arms[name][0], each) for name, each in settings.items()}
    plain = {name: asdict(each) for name, each in settings.items()}
    return find(tallies, plain, tallies["full"], POOL)


@pytest.fixture(scope="module")
def auditor():
    return make_auditor()


class Rescaled(Rloo):
    def step(self, sampler):
        return [replace(each, denominator=each.denominator / 37) for each in super().step(sampler)]


class FavoursOneToken(Rloo):
    def step(self, sampler):
        (minibatch,) = super().step(sampler)
        samples = [
            replace(each, advantage_T=each.advantage_T + 0.1 * (each.exchange.response[0] == 3))
            for each in minibatch.samples
        ]
        return [replace(minibatch, samples=samples)]


def test_it_flags_bias_clears_rloo_and_ignores_scale(auditor):
    small = {"group_size": 4}
    findings = audit(
        auditor, rloo=(Rloo, small), scaled=(Rescaled, small), bad=(FavoursOneToken, small)
    )
    full, rloo, scaled, bad = findings.rows.values()
    assert [row["biased"] for row in (full, rloo, scaled, bad)] == [False, False, False, True]
    assert bad["bias"] > 2 * bad["noise_floor"]
    assert bad["cosine"] < 0.97 < rloo["cosine"]
    assert (full["efficiency"], full["gain"]) == pytest.approx((1, 1))
    assert scaled["gain"] == pytest.approx(37 * rloo["gain"])
    for column in rloo.keys() - {"gain", "note"}:
        assert scaled[column] == pytest.approx(rloo[column], rel=1e-4), column


def test_rloos_efficiencies_agree_with_full_gradients(auditor):
    model, grader = auditor.frozen.scorer.policy.model, RuleGrader()
    pools = []
    for prompt in auditor.audited:
        responses = [each.tokens for each in auditor.frozen.engine.pools[prompt.tokens][:POOL]]
        scores = []
        for response in responses:
            reference_logprobs(model, prompt.tokens, response).sum().backward()
            scores.append(flat_gradient(model).double().numpy())
        rewards = [each.reward for each in grader.grade(responses, letters(responses))]
        pools.append((np.array(scores), np.array(rewards), np.array(list(map(len, responses)))))

    def moments(groups):
        """Each prompt's mean gradient, and the means of ‖ĝ‖² and of the tokens."""
        means, squares, tokens = [], [], []
        for scores, rewards, lengths in pools:
            mixes = np.zeros((len(groups), POOL))
            for mix, group in zip(mixes, map(list, groups), strict=True):
                mix[group] = (rewards[group] - rewards[group].mean()) / (len(group) - 1)
                tokens.append(lengths[group].sum())
            means.append(mixes.mean(axis=0) @ scores)
            squares.append(((mixes @ scores) ** 2).sum(axis=1).mean())
        return means, np.mean(squares), np.mean(tokens)

    def apart(first, second):
        return np.mean([first[p] @ second[q] for p, q in permutations(range(len(pools)), 2)])

    truth = moments([range(POOL)])[0]

    def work(groups):
        means, square, tokens = moments(groups)
        gain = apart(means, truth) / apart(truth, truth)
        return (square - apart(means, means)) * tokens / gain**2

    sizes = (2, 4)
    arms = {f"alone{size}": (Rloo, {"group_size": size, "prompts": 1}) for size in sizes}
    arms |= {f"batch{size}": (Rloo, {"group_size": size, "prompts": 7}) for size in sizes}
    rows = audit(auditor, full=(Rloo, {"prompts": 1}), **arms).rows
    for size in sizes:
        dealt = [(start + np.arange(size)) % POOL for start in range(POOL)]
        same_groups = work([range(POOL)]) / work(dealt)
        assert rows[f"alone{size}"]["efficiency"] == pytest.approx(same_groups, rel=0.02)
        every_group = work([range(POOL)]) / work(list(combinations(range(POOL), size)))
        for row in rows[f"alone{size}"], rows[f"batch{size}"]:
            assert row["efficiency_low"] < every_group < row["efficiency_high"] < 1.6 * every_group


@pytest.mark.parametrize("tokens_weighted", [[2, 2, 2, 2, 2, 2], [1, 1, -3, -3, 0, 0], range(6)])
def test_any_advantages_give_their_own_gradient(auditor, tokens_weighted):
    scorer, advantage_T = auditor.frozen.scorer, np.array(tokens_weighted, dtype=float)
    exchange = TokenSequence((1, 2), [3, 4, 5, 6, 7, 8])
    by_token = [scorer.sketches([exchange], [row])[0] for row in np.eye(6)]
    (sketch_K,) = scorer.gradients([Sample(exchange, advantage_T, np.zeros(6))])
    np.testing.assert_allclose(sketch_K, advantage_T @ by_token, atol=1e-3)


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"headroom_drift"}))
def test_every_method_is_audited_and_the_unbiased_ones_are_cleared(auditor, name):
    row = audit(auditor, arm=(method_class(name), {})).rows["arm"]
    assert row["efficiency_low"] <= row["efficiency"] <= row["efficiency_high"]
    assert row["cosine"] > 0.8
    if name in ("pair", "pair_plus", "rloo", "dr_grpo"):
        assert not row["biased"]
        assert row["gain"] == pytest.approx(7 / 8 if name == "dr_grpo" else 1, abs=0.15)


def test_a_method_that_keeps_to_its_budget_has_no_overrun(auditor):
    uniform = (method_class("pair"), {"design": "uniform", "prefix_tokens": 2})
    row = audit(auditor, arm=uniform).rows["arm"]
    assert row["overrun"] == pytest.approx(0, abs=0.02)
    assert row["overrun_p95"] > 0.03


def test_the_overrun_of_a_token_share_is_measured_against_that_share(auditor):
    shared = (method_class("pair"), {"prefix_tokens": 1, "token_share": 0.7})
    full, row = audit(auditor, arm=shared).rows.values()
    assert row["tokens"] / full["tokens"] == pytest.approx(0.7, abs=0.02)
    assert row["overrun"] == pytest.approx(row["tokens"] / full["tokens"] / 0.7 - 1)


@pytest.mark.parametrize("budget", ["prompt", "batch"])
def test_the_curve_of_head_quality_agrees_with_a_replay_of_pair(auditor, budget, monkeypatch):
    monkeypatch.setattr("pair.analysis.audit.replay.PASSES", 20)
    heads, prompts = restore_heads(auditor.fitted_heads(1)), auditor.audited
    groups = predict_and_finish(ReplaySampler(auditor.frozen, prompts), heads, 48, POOL, 1)
    reference = Measure(auditor.tally(Rloo, Rloo.Settings(group_size=POOL)))
    rows = head_quality_rows(groups, reference, batch=4, fraction=0.5, floor=0.1, seed=0)
    (fitted,) = (row for row in rows if (row["heads"], row["budget"]) == ("fitted", budget))
    arm = (method_class("pair"), {"prefix_tokens": 1, "budget": budget})
    replayed = audit(auditor, arm=arm).rows["arm"]
    assert fitted["tokens"] == pytest.approx(replayed["tokens"], rel=0.02)
    assert fitted["efficiency"] == pytest.approx(replayed["efficiency"], rel=0.12)


def test_a_method_may_train_on_the_start_of_a_rollout(auditor):
    class FirstToken(Rloo):
        def step(self, sampler):
            (minibatch,) = super().step(sampler)
            samples = [
                Sample(
                    TokenSequence(prompt, response[:1]), each.advantage_T[:1], each.logprob_T[:1]
                )
                for each in minibatch.samples
                for prompt, response in [each.exchange]
            ]
            return [replace(minibatch, samples=samples)]

    # The reward depends on the first token alone, so the others add nothing but noise.
    assert audit(auditor, arm=(FirstToken, {})).rows["arm"]["efficiency_low"] > 1.5


def test_replay_from_older_policies_cannot_be_audited(auditor):
    with pytest.raises(NotAuditable, match="earlier steps"):
        audit(auditor, arm=(method_class("headroom_drift"), {}))


def test_history_is_made_on_other_rollouts_and_restored_before_each_draw(auditor):
    seen = []

    class Counts(Rloo):
        steps = 0

        def step(self, sampler):
            minibatches = super().step(sampler)
            seen.append((isinstance(sampler, ReplaySampler), self.steps, sampler.groups[0].prompt))
            self.steps += 1
            return minibatches

        def state_dict(self):
            return {"steps": self.steps}

        def load_state_dict(self, state):
            self.steps = state["steps"]

    audit(auditor, arm=(Counts, {}))
    warm_up = [prompt for replayed, _, prompt in seen if not replayed]
    assert warm_up
    assert set(warm_up) <= set(auditor.others)
    assert {steps for replayed, steps, _ in seen if replayed} == {len(warm_up)}


def test_a_step_never_holds_a_prompt_twice_and_all_get_their_turn(auditor):
    sampler, taken = ReplaySampler(auditor.frozen, auditor.audited[:10]), []
    for _ in range(30):
        sampler.begin_step()
        step = [group.prompt.id for count in (3, 4) for group in sampler.take(count)]
        assert len(set(step)) == 7
        taken += step
    assert np.ptp(np.unique(taken, return_counts=True)[1]) <= 1


def test_a_step_that_is_larger_than_the_population_is_cut_down(auditor):
    assert auditor.tally(Rloo, Rloo.Settings(prompts=100, group_size=2)).prompts == 25
    kind = method_class("pair_plus")
    with pytest.raises(NotAuditable, match="more than the 48"):
        auditor.tally(kind, kind.Settings(prompts=21, group_size=8, rollouts_per_prompt=3))


@pytest.mark.parametrize(
    ("prompts", "rule", "cause"),
    [
        (16, lambda text: 0, "no gradient"),
        (4, lambda text: text[0] >= "g", "4 prompts are too few"),
        (16, lambda text: sum(map(ord, text)) % 2 if len(text) == CAP else 0.5, "from zero"),
    ],
)
def test_a_population_that_shows_nothing_gives_no_ranking(prompts, rule, cause):
    findings = audit(make_auditor(prompts, RuleGrader(rule)), small=(Rloo, {"group_size": 2}))
    assert cause in findings.inconclusive
    assert not any("efficiency" in row for row in findings.rows.values())
