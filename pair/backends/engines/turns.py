"""An engine whose rollouts call tools: it alternates another engine's turns with their answers."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

from pair.backends.parallel.collective import Ranks
from pair.core.engine import Continuation, Ending, Engine, Request, StopRule
from pair.core.environment import Environment, Reply
from pair.core.problems import Prompt
from pair.core.retries import GradingError, described
from pair.core.transcripts import as_observed, last_turn, token_ids, written
from pair.errors import UserError

# Once a call has taken this long, the rollouts that are ready go on without the others. Quick tools
# thus give the same batches in every run, and so the same rounding.
PATIENCE_SECONDS = 0.25

Call = Callable[[], Future[Any]]
Course = Generator[Request | Call, Any, Continuation]
"""One rollout's way through its turns. It yields what it waits for, and is sent the result."""


class ToolEngine:
    """Every rank must make the same calls. A rollout's tools run on only one of them."""

    def __init__(
        self, inner: Engine, environment: Environment, max_tokens: int, ranks: Ranks | None = None
    ) -> None:
        """`max_tokens` caps a response together with its observations, as in TRL."""
        self.inner, self.environment, self.max_tokens = inner, environment, max_tokens
        self._ranks = ranks or Ranks()
        self.owners: dict[str, int] = {}
        """The rank on which each problem's tools run. A group stays whole, for its reward."""
        self._prompts: dict[int, tuple[int, ...]] = {}

    @property
    def prefill_tokens(self) -> int:
        return self.inner.prefill_tokens

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        for problem in (each.problem for each in requests if each.problem):
            self.owners.setdefault(problem.id, len(self.owners) % self._ranks.size)
        courses = [self._course(each) if each.problem else _plain(each) for each in requests]
        results: dict[int, Continuation] = {}
        due: dict[int, Request] = {}
        calls: dict[int, Future[Any]] = {}

        def advance(outcomes: Mapping[int, Any]) -> None:
            for place, outcome in outcomes.items():
                try:
                    wanted = courses[place].send(outcome)
                except StopIteration as end:
                    results[place] = end.value
                    continue
                if isinstance(wanted, Request):
                    due[place] = wanted
                elif self._owns(requests[place]):
                    calls[place] = wanted()

        advance(dict.fromkeys(range(len(courses))))
        late: set[int] = set()
        while len(results) < len(courses):
            if places := sorted(due):
                turns = self.inner.extend([due.pop(place) for place in places])
                advance(dict(zip(places, turns, strict=True)))
            # Those that were left behind once are not waited for again, unless nothing else is.
            self._settle({calls[place] for place in calls.keys() - late} or set(calls.values()))
            replies = self._replies(calls)
            late = set(calls)
            advance(replies)
        return [results[place] for place in range(len(courses))]

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self.inner.load_weights(weights)

    def release(self) -> None:
        self.inner.release()
        self.environment.release()
        self._prompts.clear()
        self.owners.clear()

    def _owns(self, request: Request) -> bool:
        return bool(request.problem and self.owners[request.problem.id] == self._ranks.rank)

    def _settle(self, calls: set[Future[Any]]) -> None:
        """Wait for as long as calls keep returning, and none of them is slow."""
        while calls:
            done, calls = wait(calls, PATIENCE_SECONDS)
            if not done or self.environment.longest_call() > PATIENCE_SECONDS / 2:
                return

    def _course(self, request: Request) -> Course:
        assert request.problem
        key, environment = request.key, self.environment
        if key not in self._prompts:
            asked = Prompt(request.problem, request.prompt)
            self._prompts[key] = yield partial(environment.open, key, asked)
        result = Continuation(prompt=self._prompts[key])
        response, quota, turns = list(request.response), request.new_tokens, request.turns
        while True:
            room = self.max_tokens - len(response)
            count = 0 if turns == 0 else min(quota, room)
            pause, turn = request.pause and count < room, Continuation()
            if count or pause:
                turn = yield Request(
                    key,
                    self._prompts[key],
                    count,
                    tuple(token_ids(response)),
                    pause,
                    request.stop_rule and _on_written(request.stop_rule, response),
                    request.wants_logprobs,
                    request.on_stats,
                    resumes=True,
                )
            response += turn.tokens
            result.logprobs += turn.logprobs
            quota, room = quota - len(turn.tokens), room - len(turn.tokens)
            if pause and turn.ending is None:
                result.state_H = turn.state_H
                break
            # As in TRL, the calls of a turn that the cap has cut are still run.
            left = room if turn.ending == Ending.EOS or not (room or turn.ending) else None
            reply: Reply = yield partial(
                environment.answer, key, response[last_turn(response) :], left
            )
            result.tool_calls += reply.calls
            result.tool_errors += reply.errors
            if reply.episode:
                result.episode = reply.episode
                result.ending = (None if reply.overflowed else turn.ending) or Ending.LENGTH
                break
            response += as_observed(reply.observation)
            turns = None if turns is None else turns - 1
        result.tokens = response[len(request.response) :]
        return result

    def _replies(self, calls: dict[int, Future[Any]]) -> dict[int, Any]:
        """Those of all ranks that are ready. A fault on one rank stops them all."""
        done = {place: calls.pop(place) for place in sorted(calls) if calls[place].done()}
        raised = filter(None, [each.exception() for each in done.values()])
        errors = (str(each) if isinstance(each, UserError) else described(each) for each in raised)
        own_fault = next(errors, "") or self.environment.overdue()
        own = {} if own_fault else {place: each.result() for place, each in done.items()}
        faults, shares = zip(*self._ranks.gather((own_fault, own)), strict=True)
        if any(faults):
            error = GradingError(next(filter(None, faults)))
            error.is_on_every_rank = True
            raise error
        return dict(sorted(each for share in shares for each in share.items()))


def with_tools(engine: Engine, environment: Environment | None, max_tokens: int) -> Engine:
    return ToolEngine(engine, environment, max_tokens) if environment else engine


def _plain(request: Request) -> Course:
    return (yield replace(request, response=tuple(token_ids(request.response))))


def _on_written(rule: StopRule, before: Sequence[int]) -> StopRule:
    """A stop rule sees the tokens that the model wrote, in all turns."""
    earlier, start = list(written(before)), len(before)
    return lambda tokens, top, second: rule([*earlier, *tokens[start:]], top, second)
