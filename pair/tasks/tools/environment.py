"""Runs a user's tools and environments for many rollouts at once."""

import time
from asyncio import AbstractEventLoop
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter, signature
from math import isfinite
from typing import Any, SupportsFloat

from pair.core.environment import Reply
from pair.core.problems import Episode, Problem, Prompt
from pair.core.redaction import without_keys
from pair.core.retries import described
from pair.core.settings import EnvironmentSettings
from pair.errors import UserError, require
from pair.tasks.tools.attributes import copied
from pair.tasks.tools.chat import MalformedCall, Message, Result, ToolChat
from pair.tasks.tools.threads import (
    THREAD_ERROR,
    Lane,
    ThreadLane,
    WrongThread,
    awaited,
    needing_no_thread,
)
from pair.tasks.tools.toolset import Row, Toolset

# No token is longer, so a longer result is known not to fit without being tokenised.
CHARACTERS_PER_TOKEN = 128
# By how many a tool's results that hold an error about threads may outnumber its others.
THREAD_ERRORS = 4


@dataclass
class Dialogue:
    """One rollout's state. Only its lane changes it."""

    problem: Problem
    lane: int
    name: str | None = None
    instance: Any = None
    opening: str = ""
    context: Sequence[int] = ()
    """The prompt, or the last observation."""
    messages: list[Message] = field(default_factory=list)
    answered: int = 0
    busy: tuple[str, float] | None = None
    """The user's code that is running, and since when."""


class ToolEnvironment:
    def __init__(
        self,
        toolset: Toolset,
        chat: ToolChat,
        settings: EnvironmentSettings,
        row_of: Callable[[Problem], Row],
        extended: Callable[[Problem, str], tuple[int, ...]],
        *,
        key_prefix: str = "environment.",
        scores: bool = True,
        loop: AbstractEventLoop | None = None,
    ) -> None:
        """`extended` tokenises a prompt with text added to its last message.

        Without `scores`, the caller asks for the `rewards`. `loop` is the one on
        which it runs its own coroutines, if any.
        """
        self._toolset, self._chat, self._settings = toolset, chat, settings
        self._row_of, self._extended = row_of, extended
        self._key_prefix, self._scores, self._loop = key_prefix, scores, loop
        self._lanes: defaultdict[int, Lane] = defaultdict(
            Lane if settings.concurrency == 1 else ThreadLane
        )
        self._idle: defaultdict[tuple[int, str | None], list[Any]] = defaultdict(list)
        self._thread_errors: dict[str, int] = {}
        self.dialogues: dict[int, Dialogue] = {}

    def open(self, key: int, prompt: Prompt) -> Future[tuple[int, ...]]:
        lane, row = len(self.dialogues) % self._settings.concurrency, self._row_of(prompt.problem)
        self.dialogues[key] = dialogue = Dialogue(prompt.problem, lane, self._toolset.name_for(row))
        return self._lanes[lane].submit(partial(self._open, dialogue, row, prompt.tokens))

    def answer(self, key: int, turn: Sequence[int], room: int | None) -> Future[Reply]:
        dialogue = self.dialogues[key]
        return self._lanes[dialogue.lane].submit(partial(self._answer, key, dialogue, turn, room))

    def rewards(self, keys: Collection[int]) -> dict[int, float | None]:
        """What `get_reward` gives for rollouts that have ended, each on its own thread."""
        asked = {}
        for key in keys:
            dialogue = self.dialogues[key]
            asked[key] = self._lanes[dialogue.lane].submit(partial(self._reward, dialogue))
        while wait(asked.values(), timeout=1).not_done:
            require(not (overdue := self.overdue()), overdue)
        return {key: each.result() for key, each in asked.items()}

    def longest_call(self) -> float:
        now = time.monotonic()
        calls = filter(None, [each.busy for each in self.dialogues.values()])
        return max((now - began for _, began in calls), default=0.0)

    def overdue(self) -> str:
        limit, now = self._settings.seconds, time.monotonic()
        for dialogue in self.dialogues.values():
            if (busy := dialogue.busy) and now - busy[1] > limit:
                return (
                    f"{busy[0]} has not returned after {limit:g} s, on problem "
                    f"{dialogue.problem.id}; give it a time limit of its own, or raise "
                    f"{self._key_prefix}seconds"
                )
        return ""

    def release(self) -> None:
        """Instances are built once and reset often, as in TRL. Each stays with its thread."""
        for dialogue in self.dialogues.values():
            if dialogue.busy:
                self._lanes.pop(dialogue.lane, None)
            elif dialogue.instance is not None:
                self._idle[dialogue.lane, dialogue.name].append(dialogue.instance)
        for place in [place for place in self._idle if place[0] not in self._lanes]:
            del self._idle[place]
        self.dialogues = {}

    def _open(self, dialogue: Dialogue, row: Row, tokens: tuple[int, ...]) -> tuple[int, ...]:
        if self._toolset.factories:
            idle = self._idle[dialogue.lane, dialogue.name]
            build = partial(self._toolset.build, dialogue.name)
            dialogue.instance = idle.pop() if idle else self._run(dialogue, "its factory", build)
            reset = dialogue.instance.reset
            given = _accepted(reset, deepcopy(self._toolset.for_reset(row)))
            text = self._required(dialogue, "reset", partial(reset, **given))
            require(
                text is None or isinstance(text, str),
                f"the environment's reset returned {text!r:.80}; it must return text or None",
            )
            if text:
                dialogue.opening = text
                with self._chat.lock:
                    tokens = self._extended(dialogue.problem, text)
        dialogue.context = tokens
        return tokens

    def _answer(self, key: int, dialogue: Dialogue, turn: Sequence[int], room: int | None) -> Reply:
        message, fault = None, None
        try:
            if self._toolset.has_tools:
                schemas = self._toolset.schemas(dialogue.name)
                message = self._chat.message(turn, dialogue.context, schemas)
        except MalformedCall as error:
            # The cap may have cut a call that would have been sound.
            fault = f"Malformed tool call: {error}" if room else None
        message = message or self._chat.plain_message(turn)
        dialogue.messages.append(message)
        calls = message.get("tool_calls") or []
        if room is None or not (calls or fault) or dialogue.answered >= self._settings.max_turns:
            return Reply(episode=self._episode(key, dialogue))

        outcomes = [self._call(dialogue, each.get("function", each)) for each in calls]
        results, failed = zip(*outcomes or [(("unknown", _error(fault)), True)], strict=True)
        observation = None
        if sum(len(text) for _, text in results) < room * CHARACTERS_PER_TOKEN:
            observation = self._chat.observation(results)
        if observation is None or len(observation) >= room:
            return Reply((), len(results), sum(failed), self._episode(key, dialogue), True)
        dialogue.messages += [{"role": "tool", "name": n, "content": text} for n, text in results]
        dialogue.context, dialogue.answered = observation, dialogue.answered + 1
        return Reply(observation, len(results), sum(failed))

    def _call(self, dialogue: Dialogue, function: dict[str, Any]) -> tuple[Result, bool]:
        """A call's result, and whether it failed."""
        name, tools = function["name"], self._toolset.by_name(dialogue.instance)
        if name not in tools:
            return (name, _error(f"Tool {name} not found.")), True
        try:
            arguments = deepcopy(function["arguments"])
            result = self._run(dialogue, f"the tool {name}", lambda: tools[name](**arguments))
            text = _encodable(_as_text(result))
        except (WrongThread, KeyboardInterrupt):
            raise
        except BaseException as error:
            return (name, _error(error)), True
        self._watch_for_threads(name, text)
        return (name, text), False

    def _watch_for_threads(self, name: str, text: str) -> None:
        """A tool may catch such an error and return it. One that only quotes it does so seldom."""
        if self._settings.concurrency > 1:
            found = THREAD_ERROR.search(text)
            self._thread_errors[name] = self._thread_errors.get(name, 0) + (1 if found else -1)
            if found and self._thread_errors[name] >= THREAD_ERRORS:
                raise WrongThread(f"the tool {name}", found[0], self._key_prefix)

    def _episode(self, key: int, dialogue: Dialogue) -> Episode:
        instance = dialogue.instance
        if not self._scores or instance is None:
            return Episode(key, dialogue.messages, opening=dialogue.opening)
        reward = self._reward(dialogue)
        return Episode(key, dialogue.messages, reward, copied(instance), dialogue.opening)

    def _reward(self, dialogue: Dialogue) -> float | None:
        if not hasattr(dialogue.instance, "get_reward"):
            return None
        reward = self._required(dialogue, "get_reward", dialogue.instance.get_reward)
        require(
            reward is None or (isinstance(reward, SupportsFloat) and isfinite(reward)),
            f"the environment's get_reward returned {reward!r:.80} on problem "
            f"{dialogue.problem.id}, and not a finite number",
        )
        return None if reward is None else float(reward)

    def _required(self, dialogue: Dialogue, method: str, call: Callable[[], Any]) -> Any:
        try:
            return self._run(dialogue, f"the environment's {method}", call)
        except (WrongThread, KeyboardInterrupt):
            raise
        except BaseException as error:
            raise UserError(
                f"the environment's {method} failed on problem {dialogue.problem.id}: "
                f"{' '.join(described(error).split()):.300}"
            ) from error

    def _run(self, dialogue: Dialogue, what: str, call: Callable[[], Any]) -> Any:
        dialogue.busy = what, time.monotonic()
        try:
            with needing_no_thread(what, self._key_prefix):
                return awaited(call(), self._loop)
        finally:
            dialogue.busy = None


def _accepted(function: Callable[..., Any], row: Row) -> Row:
    declared = signature(function).parameters
    takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in declared.values())
    return row if takes_any else {key: row[key] for key in row if key in declared}


def _as_text(result: Any) -> str:
    """TRL also takes a list of content blocks."""
    blocks = result if isinstance(result, list) else []
    if blocks and all(isinstance(each, dict) and each.get("type") == "text" for each in blocks):
        return "".join(str(each.get("text", "")) for each in blocks)
    return str(result)


def _encodable(text: str) -> str:
    """No tokenizer takes half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def _error(cause: object) -> str:
    """Observations are stored and published, and an exception may quote a URL with its key."""
    return str({"error": without_keys(str(cause))})
