"""Reads the calls in a model's turn, and writes the tools' results as its chat template does."""

import json
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from threading import RLock
from typing import Any

from jinja2 import TemplateError

from pair.errors import UserError, first_line, require

Message = dict[str, Any]
Result = tuple[str, str]
"""A tool's name, and the text that it gave."""

# Rollouts of a group often make the same call, and get the same result.
REMEMBERED = 1024


class MalformedCall(Exception):
    pass


class ToolChat:
    """Any thread may call it. The tokenizer must be its own."""

    def __init__(
        self, tokenizer: Any, end_tokens: Collection[int], options: Mapping[str, Any] | None = None
    ) -> None:
        """`options` go to the chat template."""
        self.tokenizer, self._ends, self._options = tokenizer, end_tokens, dict(options or {})
        self.lock = RLock()
        self._size = len(tokenizer)
        self._parsed = lru_cache(REMEMBERED)(self._parse)
        self.observation = lru_cache(REMEMBERED)(self._observation)

    def check_template(self) -> None:
        require(
            self.observation((("tool", "1"),)) != self.observation((("tool", "2"),)),
            "the model's chat template leaves out the results of tools; choose another model",
        )

    def message(
        self, turn: Sequence[int], before: Sequence[int], schemas: Sequence[Mapping[str, Any]]
    ) -> Message:
        """`before` is the prompt or the last observation, which may have opened a thought."""
        return deepcopy(self._parsed(self._known(turn), tuple(before), json.dumps(schemas)))

    def plain_message(self, turn: Sequence[int]) -> Message:
        with self.lock:
            text = self.tokenizer.decode(self._known(turn), skip_special_tokens=True)
        return {"role": "assistant", "content": text}

    def _known(self, turn: Sequence[int]) -> tuple[int, ...]:
        # Some models have more logits than tokens, and can sample a spare id.
        return tuple(token for token in turn if token < self._size)

    def _parse(self, turn: tuple[int, ...], before: tuple[int, ...], schemas: str) -> Message:
        if not turn:
            return self.plain_message(turn)
        try:
            with self.lock:
                message = self.tokenizer.parse_response(
                    list(turn), prefix=list(before), tools=json.loads(schemas)
                )
            # JSON lets a model write half of a surrogate pair, which no file or tokenizer takes.
            json.dumps(message, ensure_ascii=False).encode()
        except (ValueError, TypeError, RecursionError) as error:
            raise MalformedCall(first_line(error)) from error
        content = message.get("content") or ""
        message["content"] = content.removesuffix(self.tokenizer.eos_token or "")
        for call in message.get("tool_calls") or ():
            function = call.get("function", call) if isinstance(call, dict) else None
            if not isinstance(function, dict) or not isinstance(function.get("name"), str):
                raise MalformedCall("it names no tool")
            function["arguments"] = function.get("arguments") or {}
        return message

    def _observation(self, results: tuple[Result, ...]) -> list[int]:
        """What the template adds after a turn that called tools. No turn is tokenised again."""
        call = {"type": "function", "function": {"name": results[0][0], "arguments": {}}}
        called = [_asked("dummy"), {"role": "assistant", "content": "", "tool_calls": [call]}]
        answers = [{"role": "tool", "name": name, "content": text} for name, text in results]
        with self.lock:
            before, whole = self._tokens(called), self._tokens(called + answers, True)
            # The model stops at the end of its turn, before any line break that follows it.
            while before and not self.tokenizer.decode(before[-1:]).strip():
                before.pop()
        require(
            whole[: len(before)] == before,
            "the model's chat template rewrites earlier turns when a tool answers, so a rollout "
            "cannot be one list of tokens; give the model a template that only appends",
        )
        added = whole[len(before) :]
        # Some templates open a result with the token on which the model has stopped.
        return added[1:] if added and added[0] in self._ends else added

    def _tokens(self, chat: list[Message], awaits_reply: bool = False) -> list[int]:
        try:
            text = self.tokenizer.apply_chat_template(
                chat, tokenize=False, add_generation_prompt=awaits_reply, **self._options
            )
        except (TemplateError, TypeError) as error:
            raise UserError(
                f"the model's chat template refuses a tool's result: {first_line(error)}"
            ) from error
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]


def prepare_for_tools(tokenizer: Any) -> Any:
    """Give the tokenizer a parser of calls, and a template that only appends, as TRL does."""
    require(bool(tokenizer.chat_template), "tools need a model that has a chat template")
    if getattr(tokenizer, "response_template", None):
        return tokenizer
    try:
        from trl import chat_template_utils as known
    except ImportError:
        raise UserError(
            "the model's tokenizer does not say how it writes tool calls, and TRL knows that for "
            'many models: pip install "pair-rlvr[trl]"'
        ) from None
    try:
        known.add_response_schema(tokenizer)
        if not known.is_chat_template_prefix_preserving(tokenizer):
            tokenizer.chat_template = known.get_training_chat_template(tokenizer)
    except ValueError as error:
        raise UserError(
            "it is not known how this model writes tool calls; choose a model for tool use, or add "
            "a response_template to its tokenizer_config.json"
        ) from error
    return tokenizer


def _asked(text: str) -> Message:
    return {"role": "user", "content": text}
