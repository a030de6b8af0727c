"""The audit of rollouts with tools, on problems that differ only in what `reset` hides."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from support.models import END, RuleGrader, read_letters, tiny_model
from support.tool_studies import ENVIRONMENT, write_rows
from support.tools import TokenEnvironment, ready

from pair.analysis.audit.efficiency import find
from pair.analysis.audit.frozen import FrozenPolicy, NotAuditable, ReplaySampler
from pair.analysis.audit.replay import Auditor
from pair.analysis.audit.selection import audit_selection, predict_and_finish
from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.engines.turns import ToolEngine
from pair.backends.models.policy import Policy
from pair.core.engine import Ending, TokenSequence
from pair.core.environment import Reply
from pair.core.keys import derive_key
from pair.core.problems import Episode, Problem, Prompt
from pair.core.rollouts import Rollout
from pair.core.storage.trees import read_tree, write_tree
from pair.core.transcripts import token_ids
from pair.methods import Sample
from pair.methods.pair.method import restore_heads
from pair.methods.registry import method_class
from pair.methods.rloo import Rloo
from pair.study.config.arms import audited_arms
from pair.study.config.load import load_without_training

POOL, CAP, AUDITED = 8, 12, 24
PROMPTS = [Prompt(Problem(str(index), "", ""), (1, 2)) for index in range(2 * AUDITED)]


class Secrets(TokenEnvironment):
    """A turn that begins with 1 or 3 makes that many calls, and learns the problem's secret.

    Beginning with 1 pays. Luck, which no token shows, pays a little too.
    """

    def __init__(self):
        self.states = {}

    def open(self, key, prompt):
        self.states[key] = 1 + int(prompt.id) % 3, [], []
        return ready((*prompt.tokens, *[3] * (key % 2)))

    def answer(self, key, turn, room):
        secret, messages, firsts = self.states[key]
        messages.append({"role": "assistant", "content": str(turn)})
        firsts.append(turn[0])
        calls = turn[0] * (turn[0] % 2) if room is not None else 0
        if calls and room > 2:
            messages += [{"role": "tool", "content": str(secret)}] * calls
            return ready(Reply([secret, END], calls))
        reward = 0.9 * (firsts[0] == 1) + 0.1 * (key % 3 == 0)
        return ready(Reply((), calls, 0, Episode(key, messages, reward), overflowed=bool(calls)))


class EpisodeGrader(RuleGrader):
    def __init__(self):
        super().__init__(lambda text: text.episode.reward)


def frozen_policy(environment):
    model = tiny_model(vocab_size=4, num_hidden_layers=1, hidden_size=16, initializer_range=0.1)
    live = ToolEngine(TransformersEngine(model, [END]), environment, CAP)
    sizes = {"pool_size": POOL, "max_tokens": CAP, "seed": 1, "has_tools": True}
    return FrozenPolicy(Policy(model), live, EpisodeGrader(), read_letters, **sizes)


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    path = tmp_path_factory.mktemp("frozen") / "population.safetensors"
    write_tree(path, frozen_policy(Secrets()).freeze(PROMPTS[:AUDITED]))
    return read_tree(path)


@pytest.fixture(scope="module")
def auditor(population):
    frozen = frozen_policy(Secrets())
    frozen.restore(population)
    return Auditor(frozen, PROMPTS[:AUDITED], PROMPTS[AUDITED:], warm_up_tokens=1500)


def same_rollouts(population):
    """A live sampler and a replaying one that cannot open an episode, each with its rollouts."""
    live, stored = frozen_policy(Secrets()), frozen_policy(Secrets())
    stored.restore(population)
    stored.engine.live.environment.open = None
    for sampler in live.live_sampler(PROMPTS, 1), ReplaySampler(stored, PROMPTS):
        keys = [(each, place) for each in PROMPTS[:6] for place in range(POOL)]
        yield sampler, [Rollout(e, derive_key(live.engine.seed, n, e.id)) for e, n in keys]


def facts(rollout):
    return rollout.exchange, rollout.ending, rollout.tool_calls, rollout.episode, rollout.grade


@pytest.mark.parametrize(
    "pause", [{}, {"tokens": 1}, {"tokens": 3}, {"turns": 1}, {"turns": 2, "tokens": 5}]
)
def test_replayed_rollouts_equal_live_ones_at_every_pause(population, pause):
    (live, made), (replaying, replayed) = both = list(same_rollouts(population))
    for asked in [{"tokens": 0}, {"turns": 0}] * bool(pause) + [pause] * CAP:
        for sampler, rollouts in both:
            sampler.extend(rollouts, **asked)
            sampler.grade(rollouts)
        for first, second in zip(made, replayed, strict=True):
            assert facts(first) == facts(second)
            assert first.logprobs == pytest.approx(second.logprobs, abs=1e-4)
            assert first.finished or first.state_H == pytest.approx(second.state_H, abs=1e-4)
    assert {each.ending for each in made} == {Ending.EOS, Ending.LENGTH}
    assert max(each.observation_tokens for each in made) >= 4
    for name in ("generated_tokens", "observation_tokens", "tool_calls", "flops"):
        assert getattr(live.ledger, name) == getattr(replaying.ledger, name)


def test_a_stop_rule_sees_what_it_would_live_and_an_aborted_episode_is_not_graded(population):
    found = []
    for sampler, rollouts in same_rollouts(population):
        seen = {each: [] for each in rollouts}

        def watch(rollout, seen=seen):
            def rule(tokens, top, second):
                seen[rollout] += [*tokens, top, second]
                return Ending.ABORTED if len(tokens) > 5 else None

            return rule

        sampler.extend(rollouts, 3, watch)
        sampler.extend(rollouts, stop_rule=watch)
        found.append([(e.exchange, e.ending, e.tool_calls, seen[e]) for e in rollouts])
    for (*live, live_views), (*replayed, views) in zip(*found, strict=True):
        assert live == replayed and live_views == pytest.approx(views, abs=1e-4)
    assert any(each.ending == Ending.ABORTED and each.tool_calls for each in rollouts)
    with pytest.raises(NotAuditable, match="aborts"):
        sampler.grade(rollouts)


def masked_sketch(scorer, prompt, response, advantage_T):
    weight_T = np.zeros(len(response))
    weight_T[np.array(response) >= 0] = advantage_T
    return scorer.sketches([TokenSequence(prompt, token_ids(response))], [weight_T])[0]


def test_a_gradient_is_cut_by_written_tokens(auditor):
    exchange = TokenSequence((1, 2), [1, 0, ~2, ~0, 3, 0, ~2, ~0, 2, 0])
    scorer, advantage_T = auditor.frozen.scorer, np.array([1, 1, -3, -3, 2, 0.0])
    (sketch_K,) = scorer.gradients([Sample(exchange, advantage_T, np.zeros(6))])
    np.testing.assert_allclose(sketch_K, masked_sketch(scorer, *exchange, advantage_T), atol=1e-3)


def test_each_problem_gets_its_own_rollouts_rewards_and_gradient(auditor):
    tally, frozen = auditor.tally(Rloo, Rloo.Settings(group_size=POOL)), auditor.frozen
    for prompt, mean_K in zip(auditor.audited[:6], tally.mean_PK, strict=False):
        pool = frozen.engine.pools[prompt.id,][:POOL]
        secrets = {~token for each in pool for token in each.tokens if token < ~END}
        assert secrets <= {1 + int(prompt.id) % 3}
        reward_R = np.array([each.episode.reward for each in pool])
        score_RK = [masked_sketch(frozen.scorer, each.prompt, each.tokens, 1) for each in pool]
        expected_K = (reward_R - reward_R.mean()) @ score_RK / (POOL - 1) / CAP
        np.testing.assert_allclose(mean_K, expected_K, atol=1e-4)


def test_copies_of_responses_that_several_problems_share_are_refused(auditor):
    class Copies(Rloo):
        def step(self, sampler):
            (minibatch,) = super().step(sampler)
            samples = [
                replace(each, exchange=TokenSequence(prompt, list(response)))
                for each in minibatch.samples
                for prompt, response in [each.exchange]
            ]
            return [replace(minibatch, samples=samples)]

    with pytest.raises(NotAuditable, match="several problems"):
        auditor.tally(Copies, Rloo.Settings(group_size=POOL))


class FavoursCalls(Rloo):
    def step(self, sampler):
        (minibatch,) = super().step(sampler)
        samples = [
            replace(each, advantage_T=each.advantage_T + 0.3 * (min(each.exchange.response) < 0))
            for each in minibatch.samples
        ]
        return [replace(minibatch, samples=samples)]


def test_pair_and_pair_plus_are_cleared_and_a_biased_method_is_not(auditor):
    kinds = {name: method_class(name) for name in ("rloo", "pair", "pair_plus")}
    kinds["bad"] = FavoursCalls
    settings = {name: kind.Settings(prompts=2, group_size=POOL) for name, kind in kinds.items()}
    tallies = {name: auditor.tally(kinds[name], each) for name, each in settings.items()}
    plain = {name: asdict(each) for name, each in settings.items()}
    rows = find(tallies, plain, tallies["rloo"], POOL).rows
    assert [row["biased"] for row in rows.values()] == [False, False, False, True]
    assert [rows[name]["gain"] for name in ("pair", "pair_plus")] == pytest.approx([1, 1], abs=0.15)
    assert rows["pair"]["tokens"] < 0.95 * rows["rloo"]["tokens"]


def test_the_papers_audit_chooses_after_a_turn(auditor):
    heads, frozen = restore_heads(auditor.fitted_heads(1, 1)), auditor.frozen
    sampler = ReplaySampler(frozen, auditor.audited)
    groups = predict_and_finish(sampler, heads, AUDITED, POOL, 1, 1)
    first_turns = [
        [[*each.tokens, END].index(END) + (END in each.tokens) for each in group.rollouts]
        for group in sampler.groups
    ]
    assert groups.prefix_tokens_PR.tolist() == first_turns
    rows = audit_selection(groups, fraction=0.5, floor=0.1, draws=1000, seed=0)
    floors = {row.estimator: row.bias / row.noise_floor for row in rows}
    assert floors["pair"] < 2 < floors["unweighted_fixed"] and floors["unweighted_finished"] > 2


@pytest.mark.parametrize(
    ("given", "swept", "base"),
    [
        ({}, {"pair.prefix_turns": [1, 2, 3]}, 1),
        ({"prefix_turns": 3}, {"pair.prefix_turns": [2, 3, 4, 5]}, 3),
        ({"prefix_tokens": 4}, {"pair.prefix_tokens": [2, 4, 8, 16]}, None),
    ],
)
def test_pairs_sweeps_pause_as_the_audit_does(given, swept, base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cupboard.py").write_text(ENVIRONMENT)
    write_rows(tmp_path / "own.jsonl", [{"prompt": "Go. ", "room": 1, "hidden_in": "top"}])
    audit = {"sweep": True, "problems": {"source": "own.jsonl"}} | given
    study = load_without_training(
        {"environment": {"factory": "cupboard.py:Cupboard"}, "audit": audit}
    )
    assert study.audit.problems.kind == "text"
    found = {}
    for each in audited_arms(study):
        if each.sweep == "pair.fraction":
            assert method_class("pair").head_turns(each.arm.settings) == base
        elif each.sweep and "prefix" in each.sweep:
            found.setdefault(each.sweep, []).append(each.value)
    assert found == swept
