"""The `Sampler` that runs on an engine and counts what it spends."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from pair.core.engine import (
    Continuation,
    Ending,
    Engine,
    Request,
    StopRule,
    Summarise,
    Summary,
    TokenSequence,
    TokenStats,
)
from pair.core.flops import ForwardCost
from pair.core.judging import Judging
from pair.core.keys import derive_key, stream
from pair.core.problems import Episode, Grader, Prompt, Response
from pair.core.retries import GradingError
from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Judge
from pair.core.transcripts import last_turn, token_ids, written
from pair.errors import require

Decode = Callable[[Sequence[Sequence[int]], Sequence[Sequence[int]]], Sequence[Response]]
"""Decodes responses. It takes their prompts too, since a prompt may open a thinking block."""


@dataclass
class Ledger:
    """Running totals of the compute that a run has used. Evaluation is not counted."""

    generated_tokens: int = 0
    """Every sampled token: kept, dropped, filtered or used as a probe."""
    prefill_tokens: int = 0
    """Tokens that the engine prefilled. The count depends on its cache and on the ranks."""
    scored_tokens: int = 0
    """Response tokens that a method passed through the policy again, outside an update."""
    trained_tokens: int = 0
    """Response tokens that went through the backward pass of an update."""
    judge_calls: int = 0
    observation_tokens: int = 0
    """Tokens that tools' results added to rollouts."""
    tool_calls: int = 0
    tool_errors: int = 0
    """Calls that were malformed, named no tool or raised an exception."""
    flops: float = 0.0
    """Estimated by `ForwardCost`. A backward pass costs two forward passes.

    The estimate follows the method's requests, not `prefill_tokens`. Each distinct prompt is
    prefilled once per step, and resuming a rollout that paused in the same step costs nothing.
    """
    seconds: float = 0.0
    """Wall-clock time in steps and head pretraining. Start-up and saving are not counted."""
    contended_seconds: float = 0.0
    """`seconds`, weighted by the share of the machine's processors that other processes used."""


PHASES = ("generation", "grading", "scoring", "update")


class Scorer(Protocol):
    @property
    def forward_cost(self) -> ForwardCost: ...

    def logprobs(self, sequences: Sequence[TokenSequence]) -> list[np.ndarray]: ...

    def summary(
        self,
        sequences: Sequence[TokenSequence],
        summarise: Summarise,
        known: Mapping[int, TokenStats],
    ) -> tuple[Summary, list[int]]:
        """Also gives the places that it had to read, since no rank knew their statistics."""

    def sketches(self, sequences: Sequence[TokenSequence]) -> np.ndarray: ...


def read_responses(
    decode: Decode, exchanges: Sequence[TokenSequence], episodes: Sequence[Episode | None]
) -> Sequence[Response]:
    """What graders read. With tools, that is each response's last turn."""
    if not any(episodes):
        return decode([each.response for each in exchanges], [each.prompt for each in exchanges])
    wholes = [tuple(token_ids(each.response)) for each in exchanges]
    starts = [last_turn(each.response) for each in exchanges]
    turns = [whole[start:] for whole, start in zip(wholes, starts, strict=True)]
    # An observation ends as a prompt does, and may open a thought in the same way.
    before = [
        whole[:start] or exchange.prompt
        for whole, start, exchange in zip(wholes, starts, exchanges, strict=True)
    ]
    return [
        Response.of(text, whole, text.after_thought, episode)
        for text, whole, episode in zip(decode(turns, before), wholes, episodes, strict=True)
    ]


def checked_sketches(sketch_RK: np.ndarray) -> np.ndarray:
    if not np.isfinite(sketch_RK).all():
        raise MemoryError("a response's gradient does not fit in memory, or is not finite")
    return sketch_RK


class MeteredSampler:
    """Hands out prompts, generates, grades and scores, and writes all of it in the ledger.

    A trainer calls `begin_step`, then lets a method work. The policy must not change in between.
    """

    def __init__(
        self,
        *,
        prompts: Sequence[Prompt],
        engine: Engine,
        scorer: Scorer,
        grader: Grader,
        decode: Decode,
        max_tokens: int,
        budget_tokens: int,
        seed: int,
        budget_steps: int | None = None,
        has_tools: bool = False,
        judging: Judging | None = None,
    ) -> None:
        self.has_tools = has_tools
        self._prompts = prompts
        self._engine = engine
        self._scorer = scorer
        self._grader = grader
        self._judging = judging or Judging()
        self._decode = decode
        self._seed = seed
        self._taken = 0
        self._epoch, self._order = -1, np.empty(0, np.int64)
        self._started: Counter[str] = Counter()
        self._cached: set[TokenSequence] = set()
        self._stats: defaultdict[Rollout, list[TokenStats]] | None = None
        self.max_tokens = max_tokens
        self.budget_tokens = budget_tokens
        self.budget_steps = budget_steps
        """If set, it replaces `budget_tokens`, and the trainer must call `end_step`."""
        self._ended_steps = 0
        self.ledger = Ledger()
        self.flops_from = "attention"
        """How the ledger's FLOPs were counted. A stored ledger may say otherwise."""
        self.step = 0
        self.groups: list[Group] = []
        """Every group taken in this step."""
        self.metrics: dict[str, float] = {}
        """The metrics that the method logged in this step."""
        self.phase_seconds = dict.fromkeys(PHASES, 0.0)
        self.decoding_passes = 0
        """The passes that this step needed one after another, however wide the engine is."""

    def begin_step(self) -> None:
        self._engine.release()
        self._cached.clear()
        self._stats = None
        self.step += 1
        self.groups, self.metrics, self._started = [], {}, Counter()
        self.phase_seconds, self.decoding_passes = dict.fromkeys(PHASES, 0.0), 0

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.phase_seconds[phase] += time.perf_counter() - began

    def end_step(self) -> None:
        self._ended_steps = self.step

    @property
    def progress(self) -> float:
        if self.budget_steps:
            return self._ended_steps / self.budget_steps
        return self.ledger.generated_tokens / self.budget_tokens

    def random(self, purpose: str) -> np.random.Generator:
        return stream(self._seed, self.step, "method", purpose)

    def take(self, count: int) -> list[Group]:
        groups = []
        for turn in range(self._taken, self._taken + count):
            epoch, place = divmod(turn, len(self._prompts))
            if epoch != self._epoch:
                self._epoch, self._order = epoch, self._order_in(epoch)
            groups.append(Group(self._prompts[self._order[place]]))
        self._taken += count
        self.groups += groups
        return groups

    def start(
        self, groups: Sequence[Group], counts: int | Sequence[int] | np.ndarray
    ) -> list[Rollout]:
        started = []
        for group, count in zip(groups, np.broadcast_to(counts, len(groups)), strict=True):
            name = group.prompt.id
            for _ in range(count):
                key = derive_key(self._seed, self.step, name, self._started[name])
                self._started[name] += 1
                group.rollouts.append(Rollout(group.prompt, key))
                started.append(group.rollouts[-1])
        return started

    def extend(
        self,
        rollouts: Sequence[Rollout],
        tokens: int | None = None,
        stop_rule: Callable[[Rollout], StopRule] | None = None,
        turns: int | None = None,
    ) -> None:
        require(turns is None or self.has_tools, "only a rollout with tools can pause after a turn")
        rollouts = [rollout for rollout in rollouts if not rollout.finished]
        requests = []
        for rollout in rollouts:
            room = self.max_tokens - len(rollout.tokens)
            quota = room if tokens is None else min(tokens, room)
            requests.append(
                Request(
                    rollout.key,
                    rollout.prompt.tokens,
                    quota,
                    tuple(rollout.exchange.response),
                    pause=quota < room or turns is not None,
                    stop_rule=stop_rule(rollout) if stop_rule else None,
                    on_stats=None if self._stats is None else self._stats[rollout].append,
                    problem=rollout.prompt.problem,
                    turns=turns,
                )
            )
        for rollout, added in zip(rollouts, self._generate(requests), strict=True):
            rollout.add(added)
            if len(rollout.tokens) == self.max_tokens:
                rollout.ending = rollout.ending or Ending.LENGTH

    def grade(self, rollouts: Sequence[Rollout]) -> None:
        due = [rollout for rollout in rollouts if rollout.finished and rollout.grade is None]
        with self.timing("grading"):
            exchanges, episodes = [each.exchange for each in due], [each.episode for each in due]
            texts = read_responses(self._decode, exchanges, episodes)
            grades = self._grader.grade([rollout.prompt.problem for rollout in due], texts)
        for rollout, text, grade in zip(due, texts, grades, strict=True):
            if grade.fault:
                error = GradingError(grade.fault)
                error.is_on_every_rank = True
                raise error
            rollout.text, rollout.grade = str(text), grade

    def sample(self, groups: Sequence[Group], counts: int | Sequence[int] | np.ndarray) -> None:
        rollouts = self.start(groups, counts)
        self.extend(rollouts)
        self.grade(rollouts)

    def prompt_states(self, groups: Sequence[Group]) -> np.ndarray:
        requests = [Request(0, group.prompt.tokens, 0, pause=True) for group in groups]
        return np.array([result.state_H for result in self._generate(requests)])

    def has_answer(self, prompt: Prompt, tokens: Sequence[int], last: int | None = None) -> bool:
        def found(response: Sequence[int], before: Sequence[int]) -> bool:
            return self._grader.has_answer(prompt.problem, self._decode([response], [before])[0])

        # Checking the tail is cheap, but only the full text shows whether the marker is inside a
        # thinking block.
        return (last is None or found(tokens[-last:], ())) and found(tokens, prompt.tokens)

    def score(self, exchanges: Sequence[TokenSequence]) -> list[np.ndarray]:
        self.ledger.scored_tokens += _written_tokens(exchanges)
        self._charge(1, exchanges)
        with self.timing("scoring"):
            return self._scorer.logprobs(exchanges)

    def keep_token_stats(self) -> None:
        self._stats = self._stats or defaultdict(list)

    def read(self, exchanges: Sequence[TokenSequence]) -> list[TokenStats]:
        return self.summarise(exchanges, lambda _, stats: (stats, np.zeros(())))[0]

    def summarise(self, exchanges: Sequence[TokenSequence], summarise: Summarise) -> Summary:
        kept = {
            id(rollout.exchange.response): TokenStats(
                *map(np.concatenate, zip(*parts, strict=True))
            )
            for rollout, parts in (self._stats or {}).items()
            if 0 < len(rollout.tokens) == sum(len(each.chance_T) for each in parts)
        }
        ids = (id(response) for _, response in exchanges)
        known = {place: kept[each] for place, each in enumerate(ids) if each in kept}
        with self.timing("scoring"):
            summary, places = self._scorer.summary(exchanges, summarise, known)
        read = [exchanges[place] for place in places]
        self.ledger.scored_tokens += _written_tokens(read)
        self._charge(1, read)
        return summary

    def sketch(self, exchanges: Sequence[TokenSequence]) -> np.ndarray:
        self.ledger.scored_tokens += _written_tokens(exchanges)
        for exchange in exchanges:
            self._charge(3, [exchange])
        with self.timing("scoring"):
            return checked_sketches(self._scorer.sketches(exchanges))

    def judge(self, judge: Judge, group: Group) -> np.ndarray:
        return self.judge_groups(judge, [group])[0]

    def judge_groups(self, judge: Judge, groups: Sequence[Group]) -> list[np.ndarray]:
        with self.timing("grading"):
            tables = self._judging.verdicts(judge, groups)
        self.ledger.judge_calls += sum(each.size - len(each) for each in tables)
        return tables

    def record_training(
        self, exchanges: Sequence[TokenSequence], with_reference: bool = False
    ) -> None:
        """Count a backward pass over these sequences, and optionally a reference model's pass."""
        self.ledger.trained_tokens += _written_tokens(exchanges)
        self._charge(4 if with_reference else 3, exchanges)

    def log(self, **metrics: float) -> None:
        self.metrics |= {name: float(value) for name, value in metrics.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "taken": self._taken,
            "ledger": asdict(self.ledger),
            "flops_from": self.flops_from,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._taken = state["step"], state["taken"]
        self.end_step()
        self.load_ledger(state)

    def load_ledger(self, stored: dict[str, Any]) -> None:
        self.ledger = Ledger(**stored["ledger"])
        self.flops_from = stored.get("flops_from", self.flops_from)

    def _order_in(self, epoch: int) -> np.ndarray:
        return stream(self._seed, "epoch", epoch).permutation(len(self._prompts))

    def _generate(self, requests: Sequence[Request]) -> list[Continuation]:
        before = self._engine.prefill_tokens
        with self.timing("generation"):
            results = self._engine.extend(requests)
        self.ledger.prefill_tokens += self._engine.prefill_tokens - before
        generated = [len(written(result.tokens)) for result in results]
        self.decoding_passes += max(generated, default=0)
        self.ledger.generated_tokens += sum(generated)
        self.ledger.observation_tokens += sum(len(each.tokens) for each in results) - sum(generated)
        self.ledger.tool_calls += sum(result.tool_calls for result in results)
        self.ledger.tool_errors += sum(result.tool_errors for result in results)
        self.ledger.flops += sum(map(self._sampling_flops, requests, results))
        return results

    def _sampling_flops(self, request: Request, result: Continuation) -> int:
        """What one engine with an unlimited cache would spend on this.

        The real engine's prefill depends on its cache and on the ranks, which no method chooses.
        """
        cost, begun = self._scorer.forward_cost, request.response
        prompt = result.prompt or request.prompt
        flops = cost(len(result.tokens), len(prompt) + len(begun))
        for response, tokens, after in (((), prompt, 0), (begun, begun, len(prompt))):
            if (sequence := TokenSequence(prompt, response)) not in self._cached:
                self._cached.add(sequence)
                flops += cost(len(tokens), after)
        if request.pause:
            self._cached.add(TokenSequence(prompt, (*begun, *result.tokens)))
        return flops

    def _charge(self, passes: int, exchanges: Sequence[TokenSequence]) -> None:
        cost = self._scorer.forward_cost
        prompts = sum(cost(len(prompt)) for prompt in {prompt for prompt, _ in exchanges})
        responses = sum(cost(len(response), len(prompt)) for prompt, response in exchanges)
        self.ledger.flops += passes * (prompts + responses)


def _written_tokens(exchanges: Sequence[TokenSequence]) -> int:
    return sum(len(written(response)) for _, response in exchanges)
